//! What communicators, datatypes, windows, files and sessions have in common: a name, attributes and an
//! error handler.

mod attributes;
mod handler;
mod keys;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tutti_engine::RequestId;
use tutti_os::sync::lock;

use attributes::Attributes;
pub use attributes::Value;
pub use handler::{Callback, Handler};
pub use keys::Key;

use crate::abi::{Abi, Kind, Word};
use crate::handle::{Handle, Object};

/// The handlers that freed objects had, by label, for the calls and requests that outlive a handle. Labels are used
/// again, so there are few more of these than there have been objects at one time.
static FORMER_HANDLERS: Mutex<BTreeMap<u32, Option<Arc<Handler>>>> = Mutex::new(BTreeMap::new());

/// The `common` field of such an object.
pub struct Common {
    pub(crate) name: Mutex<Cow<'static, CStr>>,
    attributes: Mutex<Attributes>,
    /// Whether the user has promised that no buffer of a call on it is on a GPU.
    pub(crate) is_host_only: AtomicBool,
    /// `None` until one is set or inherited, which means the default of the object's kind.
    pub(crate) handler: Mutex<Option<Arc<Handler>>>,
}

static FILE_DEFAULTS: std::sync::LazyLock<Common> = std::sync::LazyLock::new(Common::default);

impl Default for Common {
    fn default() -> Self {
        Self {
            name: Mutex::new(Cow::Borrowed(c"")),
            attributes: Mutex::default(),
            is_host_only: false.into(),
            handler: Mutex::default(),
        }
    }
}

impl Common {
    /// Takes the value of the hint `mpi_assert_memory_alloc_kinds`, if that was given.
    pub fn assert_memory_kinds(&self, kinds: Option<&str>) {
        kinds.inspect(|kinds| self.is_host_only.store(tutti_gpu::is_host_only(kinds), Relaxed));
    }

    /// That of a predefined object.
    pub fn named(name: &str) -> Self {
        Self { name: Mutex::new(CString::new(name).unwrap_or_default().into()), ..Self::default() }
    }

    /// That of an object which starts with `handler`.
    pub fn with_handler(handler: &Arc<Handler>) -> Self {
        Self { handler: Mutex::new(Some(Arc::clone(handler))), ..Self::default() }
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

/// A parameter for such an object whose handle may be null.
pub type OptionalHolder = Option<Holder>;

impl<T: Object + AsRef<Common>> From<Handle<T>> for Holder {
    fn from(handle: Handle<T>) -> Self {
        Self { kind: T::KIND, word: handle.word(), common: handle.object().as_ref() }
    }
}

/// As `object!`, for a type with a `common` field.
macro_rules! holder {
    ($type:ty, $kind:ident $(, $predefined:path)?) => {
        $crate::handle::object!($type, $kind $(, $predefined)?; before_free $crate::holder::keep_handler);

        impl AsRef<$crate::holder::Common> for $type {
            fn as_ref(&self) -> &$crate::holder::Common {
                &self.common
            }
        }
    };
}
pub(crate) use holder;

/// Remembers the handler of an object whose handle is about to be freed, if it is of a kind that has one.
pub(crate) fn keep_handler(holder: impl Into<Holder>) {
    let holder = holder.into();
    if holder.kind != Kind::Datatype {
        let handler = lock(&holder.common.handler).clone();
        lock(&FORMER_HANDLERS).insert(holder.label(), handler);
    }
}

impl Holder {
    /// The kinds of object that are holders.
    pub const KINDS: &[Kind] = &[Kind::Comm, Kind::Datatype, Kind::Win, Kind::File, Kind::Session];

    /// What [`Common::handler`] was when the object with `label` was freed, if it has been.
    pub(crate) fn former_handler(label: u32) -> Option<Option<Arc<Handler>>> {
        lock(&FORMER_HANDLERS).get(&label).cloned()
    }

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
