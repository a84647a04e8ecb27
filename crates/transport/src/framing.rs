//! Frames in a stream of bytes: a prefix of 32 bytes, then the payload. Numbers are little-endian.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..4 | the payload's length, at most [`LONGEST`] |
//! | 4 | 1 for a frame; 2 for a farewell, which has no payload and says that the sender may now exit; 3 for padding, which has none either |
//! | 5, 6 | the header's kind and barrier |
//! | 8..32 | its source, tag and context |

use crate::{Header, Part, PeerId, Sink};

pub const PREFIX: usize = 32;
/// The longest payload.
pub const LONGEST: usize = 1 << 20;
/// A frame no longer than this is not worth handing over in parts.
const SHORT: usize = 1 << 10;

const FRAME: u8 = 1;
pub const FAREWELL: [u8; PREFIX] = {
    let mut prefix = [0; PREFIX];
    prefix[4] = 2;
    prefix
};

/// What may go before a frame, to move it along the stream.
pub const PADDING: [[u8; PREFIX]; 2] = {
    let mut prefix = [0; PREFIX];
    prefix[4] = 3;
    [prefix; 2]
};

/// What goes before a payload of `len` bytes.
#[inline]
pub fn prefix(header: &Header, len: usize) -> [u8; PREFIX] {
    let first =
        len as u64 | u64::from(FRAME) << 32 | u64::from(header.kind) << 40 | u64::from(header.barrier) << 48;
    let words =
        [first, u64::from(header.source) | u64::from(header.tag) << 32, header.context[0], header.context[1]];
    let mut prefix = [0; PREFIX];
    prefix.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    prefix
}

/// The stream holds something that is no frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Reads what [`prefix`] wrote.
#[inline]
pub fn parse(prefix: &[u8; PREFIX]) -> Result<Part, Malformed> {
    let [first, names, low, high] = std::array::from_fn(|i| u64::from_le_bytes(prefix.as_chunks().0[i]));
    let (source, tag) = (names as u32, (names >> 32) as u32);
    let header = Header { context: [low, high], source, tag, kind: prefix[5], barrier: prefix[6] };
    let len = first as u32 as usize;
    (prefix[4] == FRAME && len <= LONGEST).then_some(Part { header, len, offset: 0 }).ok_or(Malformed)
}

/// Cuts one connection's bytes into frames.
#[derive(Default)]
pub struct Decoder {
    /// The start of a frame that will be delivered whole.
    kept: Vec<u8>,
    /// The frame that is being handed over in parts.
    pub open: Option<Part>,
    /// Whether a farewell was the last thing to come.
    pub has_left: bool,
}

impl Decoder {
    /// Moves past `len` bytes of the open frame.
    pub fn advance(&mut self, len: usize) {
        self.open =
            self.open.map(|part| Part { offset: part.offset + len, ..part }).filter(|part| part.rest() > 0);
    }

    /// Takes the next bytes of the stream.
    pub fn feed(&mut self, mut bytes: &[u8], from: PeerId, sink: &mut dyn Sink) -> Result<(), Malformed> {
        while !bytes.is_empty() {
            let taken = if let Some(part) = self.open {
                let len = part.rest().min(bytes.len());
                sink.deliver_part(from, &part, &bytes[..len]);
                self.advance(len);
                len
            } else if self.kept.is_empty() && self.begin(&mut bytes, from, sink)? {
                0
            } else {
                self.gather(bytes, from, sink)?
            };
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    /// Takes the frame at the start of `bytes`, whole or as a first part. Returns false if more must come first.
    #[inline]
    fn begin(&mut self, bytes: &mut &[u8], from: PeerId, sink: &mut dyn Sink) -> Result<bool, Malformed> {
        let Some((prefix, rest)) = bytes.split_first_chunk() else { return Ok(false) };
        self.has_left = *prefix == FAREWELL;
        if self.has_left || *prefix == PADDING[0] {
            *bytes = rest;
            return Ok(true);
        }
        let part = parse(prefix)?;
        if let Some((payload, rest)) = rest.split_at_checked(part.len) {
            sink.deliver(from, &part.header, payload);
            *bytes = rest;
        } else if part.len > SHORT && !rest.is_empty() && sink.deliver_part(from, &part, rest) {
            (self.open, *bytes) = (Some(Part { offset: rest.len(), ..part }), &[]);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Adds to what is kept, up to the end of the prefix or else of the frame. Returns how much it took.
    fn gather(&mut self, bytes: &[u8], from: PeerId, sink: &mut dyn Sink) -> Result<usize, Malformed> {
        let mut kept = std::mem::take(&mut self.kept);
        let wanted =
            PREFIX + kept.first_chunk().map_or(Ok(0), |prefix| parse(prefix).map(|part| part.len))?;
        let (had, taken) = (kept.len(), bytes.len().min(wanted - kept.len()));
        kept.extend_from_slice(&bytes[..taken]);
        if (kept.len() == wanted || had == PREFIX) && self.begin(&mut &kept[..], from, sink)? {
            kept.clear();
        }
        self.kept = kept;
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Rng;

    /// Takes frames of an odd kind in parts.
    #[derive(Default)]
    struct Frames(Vec<(Header, Vec<u8>)>);

    impl Sink for Frames {
        fn deliver(&mut self, _: PeerId, header: &Header, payload: &[u8]) {
            self.0.push((*header, payload.to_vec()));
        }

        fn deliver_part(&mut self, from: PeerId, part: &Part, bytes: &[u8]) -> bool {
            assert!(part.len <= LONGEST && bytes.len() <= part.rest());
            let divisible = part.header.kind % 2 == 1;
            match self.0.last_mut() {
                Some((_, so_far)) if part.offset > 0 => so_far.extend(bytes),
                _ if divisible => self.deliver(from, &part.header, bytes),
                _ => {}
            }
            divisible
        }
    }

    fn stream(rng: &mut Rng) -> (Vec<(Header, Vec<u8>)>, Vec<u8>) {
        let frame = |tag: u32| {
            let (kind, barrier) = (rng.below(256) as u8, rng.below(256) as u8);
            let header = Header { context: [rng.0, !rng.0], source: !tag, tag, kind, barrier };
            let longest = 1 << rng.below(13);
            (header, (0..rng.below(longest)).map(|i| (i as u32 ^ tag) as u8).collect::<Vec<_>>())
        };
        let frames: Vec<_> = (0..12).map(frame).collect();
        let encoded: Vec<_> = frames
            .iter()
            .map(|(header, payload)| {
                [PADDING[..rng.below(3)].as_flattened(), &prefix(header, payload.len()), payload].concat()
            })
            .collect();
        (frames, [&encoded.concat()[..], &FAREWELL].concat())
    }

    fn decode(mut bytes: &[u8], rng: &mut Rng) -> Result<(Frames, Decoder), Malformed> {
        let (mut frames, mut decoder) = (Frames::default(), Decoder::default());
        while !bytes.is_empty() {
            let longest = bytes.len().min(1 << rng.below(12));
            decoder.feed(bytes.split_off(..=rng.below(longest)).unwrap(), PeerId(0), &mut frames)?;
            assert!(decoder.kept.len() < PREFIX + LONGEST);
        }
        Ok((frames, decoder))
    }

    #[test]
    fn frames_survive_any_cutting_of_the_stream() {
        for seed in 0..300 {
            let rng = &mut Rng(seed);
            let (sent, bytes) = stream(rng);
            let (frames, decoder) = decode(&bytes, rng).unwrap();
            assert!(frames.0 == sent && decoder.has_left, "seed {seed}");
        }
    }

    #[test]
    fn fuzzed_streams_are_refused_or_stay_within_limits() {
        let is_refused = |&seed: &u64| {
            let rng = &mut Rng(seed);
            let mut bytes = stream(rng).1;
            for _ in 0..20 {
                let at = rng.below(bytes.len());
                bytes[at] = rng.below(256) as u8;
            }
            decode(&bytes, rng).is_err()
        };
        assert!((0..1000).filter(is_refused).count() > 50);
        assert!(decode(&prefix(&Header::default(), LONGEST + 1), &mut Rng(0)).is_err());
    }

    #[test]
    fn fuzzed_streams_take_little_memory() {
        let samples = (0..4).map(|seed| stream(&mut Rng(seed)).1);
        tutti_fuzz::Fuzzer::new(samples).run(|bytes| decode(bytes, &mut Rng(bytes.len() as u64)).is_ok());
    }
}
