//! What communicators, datatypes, windows, files and sessions have in common: a name, attributes and an
//! error handler.

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use tutti_engine::{RequestId, Result};
use tutti_os::sync::lock;

use crate::attributes::Attributes;
use crate::communicators::Communicator;
use crate::datatypes::Type;
use crate::entry::Word;
use crate::errors::Handler;
use crate::files::File;
use crate::handle::{Handle, Object};
use crate::processes::Session;
use crate::windows::Window;
use crate::{Abi, Kind};

/// The `common` field of such an object.
#[derive(Default)]
pub struct Common {
    pub(crate) name: Mutex<CString>,
    pub(crate) attributes: Mutex<Attributes>,
    /// `None` until one is set or inherited, which means the default of the object's kind.
    pub(crate) handler: Mutex<Option<Arc<Handler>>>,
}

static FILE_DEFAULTS: std::sync::LazyLock<Common> = std::sync::LazyLock::new(Common::default);

impl Common {
    /// That of a predefined object.
    pub fn named(name: &str) -> Self {
        Self { name: Mutex::new(CString::new(name).unwrap_or_default()), ..Self::default() }
    }

    /// That of an object which starts with `handler`.
    pub fn with_handler(handler: &crate::errors::Errhandler) -> Self {
        Self { handler: Mutex::new(Some(handler.handler.clone())), ..Self::default() }
    }

    /// That of an object which inherits this one's error handler, and nothing else.
    pub fn child(&self) -> Self {
        Self { handler: Mutex::new(lock(&self.handler).clone()), ..Self::default() }
    }

    /// That of a new file, which inherits from `MPI_FILE_NULL`.
    pub fn for_file() -> Self {
        FILE_DEFAULTS.child()
    }
}

/// Such an object, of whichever kind. Like a [`Handle`], it is good for the length of a call.
#[derive(Clone, Copy)]
pub struct Holder {
    /// The kind of object.
    pub kind: Kind,
    /// Its handle in C.
    pub word: Word,
    /// What it holds.
    pub common: &'static Common,
}

macro_rules! holders {
    ($($kind:ident $type:ty),*) => {
        $(impl From<Handle<$type>> for Holder {
            fn from(handle: Handle<$type>) -> Self {
                Self { kind: <$type>::KIND, word: handle.word(), common: &handle.object().common }
            }
        })*

        impl Holder {
            /// The kinds of object that are holders.
            pub const KINDS: &[Kind] = &[$(Kind::$kind),*];

            /// Decodes a handle of one of those kinds. `name` is for messages.
            pub fn from_word(kind: Kind, word: Word, name: &str) -> Result<Self> {
                match kind {
                    Kind::File if kind.id(word) == Some(0) => Ok(Self::file_defaults()),
                    $(Kind::$kind => Handle::<$type>::from_word(word, name).map(Self::from),)*
                    _ => unreachable!("a {} holds nothing", kind.noun()),
                }
            }
        }
    };
}

holders!(Comm Communicator, Datatype Type, Win Window, File File, Session Session);

impl Holder {
    /// The label that makes a failed request find this object's error handler: see `Channel::set_label`.
    pub fn label(self) -> u32 {
        Self::label_of(self.kind, self.kind.id(self.word).unwrap_or(0))
    }

    /// The label of the object of `kind` with this id.
    pub(crate) fn label_of(kind: Kind, id: u32) -> u32 {
        (kind as u32) << RequestId::BITS | id
    }

    /// The kind and the id in `label`.
    pub(crate) fn parse_label(label: u32) -> Option<(Kind, u32)> {
        let kind = *Self::KINDS.iter().find(|&&kind| kind as u32 == label >> RequestId::BITS)?;
        Some((kind, label % (1 << RequestId::BITS)))
    }

    /// `MPI_FILE_NULL`, which holds the error handler that new files get.
    pub fn file_defaults() -> Self {
        Self { kind: Kind::File, word: Kind::File.null(Abi::current()), common: &FILE_DEFAULTS }
    }
}
