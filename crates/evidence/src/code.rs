//! Places in a rank's code, in a form that means the same in another process.

use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_codec::std_types;
use tutti_os::stack::Image;

/// The program, or one of its libraries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Module {
    /// Its file, as the rank sees it.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub path: PathBuf,
    /// The linker's hash of that file, or nothing.
    pub build_id: Vec<u8>,
    /// Whether it is one of Tutti's shared libraries.
    pub is_tutti: bool,
}

/// The place to which a call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Address {
    /// The index in [`Code::modules`]. There is none for code that was made at run time.
    pub module: Option<u32>,
    /// The address in that module's file.
    pub offset: u64,
    /// That of the start of its function, or 0.
    pub function: u64,
}

/// A place from which an MPI function is called.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Site {
    /// The function.
    pub call: String,
    /// The place, and then those of its callers. In a Rust program, Tutti's own frames come first.
    pub stack: Vec<Address>,
}

/// What the numbers in a journal or a profile stand for. Sites and texts are each numbered from 0.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct NameList {
    /// The modules that these sites name.
    pub modules: Vec<Module>,
    /// Call sites.
    pub sites: Vec<Site>,
    /// The names of communicators, datatypes and the like.
    pub texts: Vec<String>,
}

/// Makes [`Address`]es, and lists the modules that they name.
#[derive(Default)]
pub struct Code {
    images: Vec<Image>,
}

impl Code {
    /// Describes `address`, which lies in the function that starts at `function`.
    pub fn locate(&mut self, address: usize, function: Option<usize>) -> Address {
        let known = self.images.iter().position(|image| image.segment.contains(&address));
        let index = known.or_else(|| {
            self.images.push(Image::at(address)?);
            Some(self.images.len() - 1)
        });
        let relative =
            |address: usize| address.wrapping_sub(index.map_or(0, |it| self.images[it].bias)) as u64;
        let module = index.map(|index| index as u32);
        Address { module, offset: relative(address), function: function.map_or(0, relative) }
    }

    /// The modules so far.
    pub fn modules(&self) -> Vec<Module> {
        let program = std::env::current_exe().unwrap_or_default();
        let own = [Image::own(), Image::bindings()].into_iter().flatten().map(|image| image.path);
        let libraries: Vec<_> = own.filter(|path| *path != program).collect();
        let describe =
            |Image { path, build_id, .. }| Module { is_tutti: libraries.contains(&path), path, build_id };
        self.images.iter().cloned().map(describe).collect()
    }
}
