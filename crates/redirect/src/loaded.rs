//! Which ABIs the process has loaded, and the warning when it has two.

use core::ptr;

use tutti_layout::Abi;

use crate::names::{Request, classify, split_path};
use crate::object::Object;
use crate::system::{PathBuffer, write_error};

struct Library {
    /// Null unless it is loaded.
    object: *const Object,
    /// Who asked for it, and by which name.
    cause: PathBuffer,
}

pub struct Loaded {
    /// One for each of [`Abi::ALL`].
    libraries: [Library; Abi::ALL.len()],
    /// The ABI that was loaded first, of those that still are.
    pub first: Option<Abi>,
    /// An ABI that has joined it, and has had no warning yet.
    second: Option<Abi>,
}

impl Loaded {
    pub const NONE: Loaded = Loaded {
        libraries: [const { Library { object: ptr::null(), cause: PathBuffer::EMPTY } }; Abi::ALL.len()],
        first: None,
        second: None,
    };

    pub fn has(&self, abi: Abi) -> bool {
        !self.libraries[abi as usize].object.is_null()
    }

    pub fn note_request(&mut self, abi: Abi, asker: &Object, name: &[u8]) {
        if !self.has(abi) {
            let asker = if asker.path().is_empty() { b"the program" } else { split_path(asker.path()).1 };
            self.libraries[abi as usize].cause.set(&[b" (", asker, b" asked for ", name, b")"]);
        }
    }

    pub fn add(&mut self, object: &Object) {
        if let Request::Library(abi) = classify(object.soname())
            && !self.has(abi)
        {
            self.libraries[abi as usize].object = object;
            self.second = self.first.map(|_| abi);
            self.first.get_or_insert(abi);
        }
    }

    pub fn remove(&mut self, object: *const Object) {
        self.libraries.iter_mut().filter(|it| it.object == object).for_each(|it| it.object = ptr::null());
        self.first = self.first.into_iter().chain(Abi::ALL).find(|&abi| self.has(abi));
    }

    /// It is no refusal, since a process may load a part that it never calls.
    pub fn warn_of_second(&mut self) {
        let Some((first, second)) = self.first.zip(self.second.take()) else { return };
        let cause = |abi: Abi| self.libraries[abi as usize].cause.bytes();
        write_error(&[
            b"tutti: this process has loaded two MPI ABIs, ",
            first.name().as_bytes(),
            cause(first),
            b" and ",
            second.name().as_bytes(),
            cause(second),
            b". Neither understands the other's handles, so it will fail if it uses both: build all its parts with \
              one MPI\n",
        ]);
    }
}
