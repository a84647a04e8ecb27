//! Reading the headers of a shared library's file.

const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
pub const PT_TLS: u32 = 7;

const DT_STRTAB: usize = 5;
const DT_SONAME: usize = 14;

/// A program header.
pub struct Segment {
    pub kind: u32,
    offset: usize,
    pub address: usize,
    pub size: usize,
    pub alignment: usize,
}

/// The `N` bytes at `offset`.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    field(bytes, offset).map(usize::from_ne_bytes)
}

/// The string at `offset`, without its zero.
pub fn string(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    bytes.get(offset..)?.split(|&byte| byte == 0).next()
}

/// The program headers, if `file` begins a 64-bit ELF file and holds them all.
pub fn segments(file: &[u8]) -> Option<impl Iterator<Item = Segment>> {
    const SIZE: usize = 56;
    file.starts_with(b"\x7fELF\x02").then_some(())?;
    let count = usize::from(u16::from_ne_bytes(field(file, 56)?));
    let headers = file.get(word(file, 32)?..)?.get(..count * SIZE)?;
    Some(headers.as_chunks::<SIZE>().0.iter().filter_map(|header| {
        Some(Segment {
            kind: u32::from_ne_bytes(field(header, 0)?),
            offset: word(header, 8)?,
            address: word(header, 16)?,
            size: word(header, 40)?,
            alignment: word(header, 48)?,
        })
    }))
}

/// The name that the library gives itself.
pub fn soname(file: &[u8]) -> Option<&[u8]> {
    let dynamic = file.get(segments(file)?.find(|segment| segment.kind == PT_DYNAMIC)?.offset..)?;
    let value = |tag| {
        let entries = (0..).map_while(|index| word(dynamic, index * 16).zip(word(dynamic, index * 16 + 8)));
        entries.take_while(|entry| entry.0 != 0).find(|entry| entry.0 == tag).map(|entry| entry.1)
    };
    let address = value(DT_STRTAB)?.checked_add(value(DT_SONAME)?)?;
    let holds = |it: &Segment| it.kind == PT_LOAD && address.wrapping_sub(it.address) < it.size;
    let segment = segments(file)?.find(holds)?;
    string(file, (address - segment.address).checked_add(segment.offset)?)
}
