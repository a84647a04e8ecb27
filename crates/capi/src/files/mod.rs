//! Files: opening them, and their sizes, views and pointers.

pub mod access;
pub mod representations;

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tutti_datatype::Datatype;
use tutti_engine::{RequestId, Result, error};
use tutti_io::{Direction, Mode};
use tutti_os::sync::lock;

use crate::abi::constants::{AccessMode, DISPLACEMENT_CURRENT, MAX_DATAREP_STRING, Whence};
use crate::arguments::{Flags, Ptr, TextOut};
use crate::communicators::Communicator;
use crate::datatypes::{Committed, Type};
use crate::groups::{Group, Origin};
use crate::handle::Handle;
use crate::holder::{Common, Holder, holder};
use crate::info::{Hints, MEMORY_KINDS, memory_kinds};

/// What an `MPI_File` names.
pub struct File {
    pub(crate) file: Arc<tutti_io::File>,
    /// The split collective call that has begun and not ended.
    split: Mutex<Option<(Direction, RequestId)>>,
    /// That of the communicator, for the file's group.
    session: Option<Origin>,
    /// What the file has in common with other objects.
    pub common: Common,
}

holder!(File, File);

impl File {
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.file.comm().engine().block_on(future)
    }
}

const MODES: [(AccessMode, Mode); 9] = [
    (AccessMode::Rdonly, Mode::READ_ONLY),
    (AccessMode::Wronly, Mode::WRITE_ONLY),
    (AccessMode::Rdwr, Mode::READ_WRITE),
    (AccessMode::Create, Mode::CREATE),
    (AccessMode::Excl, Mode::EXCLUSIVE),
    (AccessMode::DeleteOnClose, Mode::DELETE_ON_CLOSE),
    (AccessMode::UniqueOpen, Mode::UNIQUE_OPEN),
    (AccessMode::Sequential, Mode::SEQUENTIAL),
    (AccessMode::Append, Mode::APPEND),
];

fn path(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

fn pairs(info: &Hints) -> Vec<(String, String)> {
    info.iter().map(|(key, value)| (key.into(), value.into())).collect()
}

fn origin(whence: Whence) -> tutti_io::Whence {
    match whence {
        Whence::Set => tutti_io::Whence::Start,
        Whence::Cur => tutti_io::Whence::Current,
        Whence::End => tutti_io::Whence::End,
    }
}

/// `MPI_File_open`.
pub fn file_open(
    comm: &Communicator,
    filename: &CStr,
    amode: Flags<AccessMode>,
    info: Hints,
) -> Result<Handle<File>> {
    let mode =
        MODES.iter().filter(|each| amode.contains(each.0)).fold(Mode::default(), |all, each| all | each.1);
    let file = comm.engine().block_on(tutti_io::File::open(comm, path(filename), mode, &pairs(&info)))?;
    let handle = Handle::new(File {
        file,
        split: Mutex::new(None),
        session: comm.session.clone(),
        common: Common::for_file(),
    });
    handle.file.comm().set_label(Holder::from(handle).label());
    Ok(handle)
}

/// `MPI_File_close`.
pub fn file_close(fh: Ptr<Handle<File>>) -> Result<()> {
    let file = fh.get_freeable()?;
    if lock(&file.split).is_some() {
        return Err(error!(Io, "a split collective call has begun on this file and not ended"));
    }
    let closed = file.block_on(file.file.close());
    fh.free().and(closed)
}

/// `MPI_File_delete`.
pub fn file_delete(filename: &CStr, _info: Hints) -> Result<()> {
    tutti_io::delete(path(filename))
}

/// `MPI_File_get_amode`.
pub fn file_get_amode(fh: &File) -> Result<Flags<AccessMode>> {
    Ok(MODES.iter().filter(|each| fh.file.mode().has(each.1)).map(|each| each.0).collect())
}

/// `MPI_File_get_group`.
pub fn file_get_group(fh: &File) -> Result<Handle<Group>> {
    Group { members: fh.file.comm().group().clone(), session: fh.session.clone() }.handle()
}

/// `MPI_File_get_info`.
pub fn file_get_info(fh: &File) -> Result<Hints> {
    Ok(fh
        .file
        .info()
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .chain([(MEMORY_KINDS, &*memory_kinds(None))])
        .collect())
}

/// `MPI_File_set_info`.
pub fn file_set_info(fh: &File, info: Hints) -> Result<()> {
    fh.block_on(fh.file.set_info(&pairs(&info)))
}

/// `MPI_File_get_size`.
pub fn file_get_size(fh: &File) -> Result<u64> {
    fh.file.size()
}

/// `MPI_File_set_size`.
pub fn file_set_size(fh: &File, size: i64) -> Result<()> {
    fh.block_on(fh.file.set_size(size))
}

/// `MPI_File_preallocate`.
pub fn file_preallocate(fh: &File, size: i64) -> Result<()> {
    fh.block_on(fh.file.preallocate(size))
}

/// `MPI_File_sync`.
pub fn file_sync(fh: &File) -> Result<()> {
    fh.block_on(fh.file.sync())
}

/// `MPI_File_get_atomicity`.
pub fn file_get_atomicity(fh: &File) -> Result<bool> {
    Ok(fh.file.is_atomic())
}

/// `MPI_File_set_atomicity`.
pub fn file_set_atomicity(fh: &File, flag: bool) -> Result<()> {
    fh.block_on(fh.file.set_atomic(flag))
}

/// `MPI_File_get_view`.
pub fn file_get_view(fh: &File, datarep: TextOut) -> Result<(u64, Handle<Type>, Handle<Type>)> {
    let view = fh.file.view();
    datarep.write_within(view.representation.name(), MAX_DATAREP_STRING)?;
    Ok((view.displacement, Type::handle(view.etype, true)?, Type::handle(view.filetype, true)?))
}

/// `MPI_File_set_view`.
pub fn file_set_view(
    fh: &File,
    disp: i64,
    etype: Committed,
    filetype: Committed,
    datarep: String,
    info: Hints,
) -> Result<()> {
    let displacement = Some(disp).filter(|&disp| disp != DISPLACEMENT_CURRENT.get());
    fh.block_on(fh.file.set_view(
        displacement,
        (&etype, &filetype),
        representations::find(&datarep),
        &pairs(&info),
    ))
}

/// `MPI_File_get_type_extent`.
pub fn file_get_type_extent(fh: &File, datatype: Datatype) -> Result<isize> {
    Ok(fh.file.view().representation.in_file(&datatype)?.extent())
}

/// `MPI_File_get_byte_offset`.
pub fn file_get_byte_offset(fh: &File, offset: i64) -> Result<u64> {
    fh.file.byte_offset(offset)
}

/// `MPI_File_get_position`.
pub fn file_get_position(fh: &File) -> Result<i64> {
    fh.file.position()
}

/// `MPI_File_get_position_shared`.
pub fn file_get_position_shared(fh: &File) -> Result<i64> {
    fh.block_on(fh.file.shared_position())
}

/// `MPI_File_seek`.
pub fn file_seek(fh: &File, offset: i64, whence: Whence) -> Result<()> {
    fh.file.seek(offset, origin(whence))
}

/// `MPI_File_seek_shared`.
pub fn file_seek_shared(fh: &File, offset: i64, whence: Whence) -> Result<()> {
    fh.block_on(fh.file.seek_shared(offset, origin(whence)))
}
