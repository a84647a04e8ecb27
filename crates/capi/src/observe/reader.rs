//! Reads a call's arguments by their names. One that is not valid is none, and is left to the logic to refuse.

use tutti_engine::Comm;
use tutti_observer::{Buffer, Call, Items};
use tutti_os::sync::lock;

use super::label;
use crate::abi::Kind;
use crate::arguments::{Address, Decode, Passing, Ptr, Shape};
use crate::call::Args;
use crate::communicators::Communicator;
use crate::datatypes::Committed;
use crate::files::File;
use crate::handle::{Handle, Object};
use crate::windows::Window;

/// What a call is on.
#[derive(Clone, Copy)]
pub enum Subject {
    Comm(Handle<Communicator>),
    Win(Handle<Window>),
    File(Handle<File>),
}

impl Subject {
    pub fn comm(&self) -> &Comm {
        match self {
            Self::Comm(comm) => comm,
            Self::Win(window) => window.comm(),
            Self::File(file) => file.file.comm(),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Comm(it) => label::<Communicator>(it.id(), &it.common),
            Self::Win(it) => label::<Window>(it.id(), &it.common),
            Self::File(it) => label::<File>(it.id(), &it.common),
        }
        .to_string()
    }

    pub fn name_in(&self, call: &mut Call) {
        call.on(self.comm(), &|| self.label());
    }
}

pub fn items(count: usize, datatype: Committed) -> Items {
    Items::new(count, &datatype, &|| lock(&datatype.0.common.name).to_string_lossy().into_owned())
}

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub Args<'a>);

impl Reader<'_> {
    pub fn position(self, name: &str) -> Option<usize> {
        self.0.call().params.iter().position(|param| param.name == name)
    }

    pub fn at<T: Decode>(self, index: usize) -> Option<T> {
        T::decode(self.0.raw(index)).ok()
    }

    pub fn get<T: Decode>(self, name: &str) -> Option<T> {
        self.at(self.position(name)?)
    }

    /// The place of the first handle of `kind` that it makes, or that it is given.
    pub fn handle(self, kind: Kind, is_made: bool) -> Option<usize> {
        let mut params = self.0.call().params.iter();
        params.position(|it| it.shape == Shape::Handle(kind) && (it.passing == Passing::Out) == is_made)
    }

    pub fn made_request(self) -> Option<usize> {
        self.handle(Kind::Request, true)
    }

    pub fn object<T: Object>(self, is_made: bool) -> Option<Handle<T>> {
        let index = self.handle(T::KIND, is_made)?;
        match self.0.call().params[index].passing {
            Passing::Value => self.at(index),
            _ => self.at::<Ptr<_>>(index)?.get().ok(),
        }
    }

    pub fn subject(self) -> Option<Subject> {
        let comm = self.object(false).map(Subject::Comm);
        comm.or_else(|| self.object(false).map(Subject::Win))
            .or_else(|| self.object(false).map(Subject::File))
    }

    /// Whether the call, which has returned, has no flag or has set it.
    pub fn is_flagged(self) -> bool {
        self.position("flag")
            .is_none_or(|flag| self.at::<Ptr<bool>>(flag).is_some_and(|it| it.get() == Ok(true)))
    }

    pub fn items(self, count: &str, datatype: &str) -> Option<Items> {
        Some(items(self.get(count)?, self.get(datatype)?))
    }

    /// The count and the datatype that follow the buffer at `index`.
    pub fn items_after(self, index: usize) -> Option<Items> {
        self.0.data(index, index + 1, index + 2).get().ok().map(|data| items(data.count, data.datatype))
    }

    /// The buffer at `index`, if it is not `MPI_IN_PLACE`, with these blocks.
    pub fn buffer(self, index: usize, blocks: Vec<(isize, Items)>) -> Option<Buffer> {
        let address = self.at::<Address>(index).filter(|address| !address.is_in_place())?;
        // SAFETY: the standard has the user keep a buffer until its operation is complete.
        Some(unsafe { Buffer::of_blocks(self.0.call().params[index].name, address.0 as usize, blocks) })
    }
}
