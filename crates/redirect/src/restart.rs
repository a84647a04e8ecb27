//! Starting the process again in another environment, before any of the program's code has run.
//!
//! `tutti restart` works that environment out, and [`Restart`] describes the exchange. It runs as a child, so that a
//! debugger sees only the user's program in this process.

use core::ffi::c_char;
use core::ptr;

use tutti_layout::{Restart, UP_TO_LIBRARIES};

use crate::environment::Environment;
use crate::system::{Child, Mapping, PathBuffer, execute};

/// More than the kernel lets the arguments and the environment have together.
const LONGEST_ANSWER: usize = 8 << 20;

/// Returns only if the process is to go on as it is.
///
/// # Safety
/// The process is starting, and so has one thread.
pub unsafe fn restart(reason: Restart, swap_folder: &[u8], environment: Environment) -> Option<()> {
    let mut tutti = PathBuffer::EMPTY;
    tutti.set(&[swap_folder, UP_TO_LIBRARIES.as_bytes(), b"../bin/tutti"]);
    let command = [
        tutti.as_ptr(),
        c"restart".as_ptr(),
        reason.name().as_ptr(),
        environment.executed_path()?,
        ptr::null(),
    ];
    let mut room = Mapping::zeros(LONGEST_ANSWER)?;
    // SAFETY: the caller's promise; and the list is as it must be.
    let child = unsafe { Child::start(&command) }?;
    for entry in environment.entries() {
        child.send(entry);
        child.send(b"\0");
    }
    let answer = child.finish(&mut room).strip_suffix(&[0, Restart::END])?;

    let strings = |tag| {
        let tagged = answer.split(|&byte| byte == 0).filter_map(move |string| string.strip_prefix(&[tag]));
        tagged.map(|string| string.as_ptr().cast::<c_char>())
    };
    let list = |tag| {
        let mut list = Mapping::zeros((strings(tag).count() + 1) * size_of::<usize>())?;
        list.pointers().iter_mut().zip(strings(tag)).for_each(|(slot, string)| *slot = string);
        Some(list)
    };
    let (mut arguments, mut variables) = (list(Restart::ARGUMENT)?, list(Restart::VARIABLE)?);
    // SAFETY: a zero follows each string in the answer, and each list has a null pointer left at its end.
    unsafe { execute(strings(Restart::PATH).next()?, arguments.pointers(), variables.pointers()) };
    None
}
