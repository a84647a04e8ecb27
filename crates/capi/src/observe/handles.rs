//! The objects that the user has made, and has yet to free.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tutti_observer::Call;
use tutti_os::sync::lock;

use super::reader::Reader;
use crate::abi::{FIRST_DYNAMIC, Kind};
use crate::arguments::{Passing, Shape};
use crate::handle::{Handle, Object};
use crate::objects::kinds;

/// The site that last made an object of each kind and id.
static MAKERS: Mutex<BTreeMap<(u8, u32), (Kind, u32)>> = Mutex::new(BTreeMap::new());

/// Whether the object is there, if it is of a kind that must be freed before MPI ends.
fn is_left(kind: Kind, id: u32) -> bool {
    fn has<T: Object>(id: u32) -> bool {
        Handle::<T>::find(id).is_some()
    }
    match kind {
        Kind::Comm => has::<kinds::Comm>(id),
        Kind::Datatype => has::<kinds::Datatype>(id),
        Kind::File => has::<kinds::File>(id),
        Kind::Group => has::<kinds::Group>(id),
        Kind::Message => has::<kinds::Message>(id),
        Kind::Op => has::<kinds::Op>(id),
        Kind::Win => has::<kinds::Win>(id),
        Kind::Errhandler | Kind::Info | Kind::Request | Kind::Session => false,
    }
}

/// Notes the objects that a call from `site` has made.
pub fn note_made(reader: Reader, site: u32) {
    let call = reader.0.call();
    for (index, param) in call.params.iter().enumerate() {
        if let (Shape::Handle(kind), Passing::Out) = (param.shape, param.passing)
            && kind != Kind::Request
            && reader.is_flagged()
            && !call.lends_handles
            && let Some(id) = reader.0.raw(index).pointee().and_then(|word| kind.id(word))
            && id >= FIRST_DYNAMIC
        {
            lock(&MAKERS).insert((kind as u8, id), (kind, site));
        }
    }
}

/// Reports those that are left when `call` ends MPI.
pub fn note_leftovers(call: &Call) {
    let mut counts = BTreeMap::<_, usize>::new();
    for ((_, id), (kind, site)) in std::mem::take(&mut *lock(&MAKERS)) {
        is_left(kind, id).then(|| *counts.entry((site, kind.noun())).or_default() += 1);
    }
    counts.into_iter().for_each(|((site, noun), count)| call.left(site, noun, count));
}
