//! Every kind of object at once, for code that learns the kind from the table.

use tutti_engine::Result;

use crate::abi::{Kind, Word};
use crate::handle::{Handle, Hold};
use crate::holder::Holder;

/// Types that stand for the table's kinds, so that the compiler checks the logic against the table.
pub mod kinds {
    pub use crate::arguments::kinds::*;
    pub use crate::communicators::Communicator as Comm;
    pub use crate::datatypes::Type as Datatype;
    pub use crate::errors::Errhandler;
    pub use crate::files::File;
    pub use crate::groups::Group;
    pub use crate::info::Info;
    pub use crate::messages::Message;
    pub use crate::operations::Op;
    pub use crate::processes::Session;
    pub use crate::windows::Window as Win;
}

/// Holds the object with this id, if there is one and the user can free it.
#[inline(always)]
pub fn hold(kind: Kind, id: u32) -> Option<Hold> {
    match kind {
        Kind::Comm => Hold::on::<kinds::Comm>(id),
        Kind::Datatype => Hold::on::<kinds::Datatype>(id),
        Kind::Errhandler => Hold::on::<kinds::Errhandler>(id),
        Kind::File => Hold::on::<kinds::File>(id),
        Kind::Group => Hold::on::<kinds::Group>(id),
        Kind::Info => Hold::on::<kinds::Info>(id),
        Kind::Op => Hold::on::<kinds::Op>(id),
        Kind::Session => Hold::on::<kinds::Session>(id),
        Kind::Win => Hold::on::<kinds::Win>(id),
        // These stand for numbers, which a call copies and the engine checks.
        Kind::Message | Kind::Request => None,
    }
}

/// Decodes a handle of one of [`Holder::KINDS`]. `name` is for messages.
pub fn holder(kind: Kind, word: Word, name: &str) -> Result<Holder> {
    match kind {
        Kind::File if kind.id(word) == Some(0) => Ok(Holder::file_defaults()),
        Kind::Comm => Handle::<kinds::Comm>::from_word(word, name).map(Holder::from),
        Kind::Datatype => Handle::<kinds::Datatype>::from_word(word, name).map(Holder::from),
        Kind::File => Handle::<kinds::File>::from_word(word, name).map(Holder::from),
        Kind::Session => Handle::<kinds::Session>::from_word(word, name).map(Holder::from),
        Kind::Win => Handle::<kinds::Win>::from_word(word, name).map(Holder::from),
        _ => unreachable!("a {} holds nothing", kind.noun()),
    }
}
