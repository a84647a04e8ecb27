//! Strings, which in Fortran are padded with blanks and have their lengths after all the other arguments.

use std::ffi::{CStr, c_char};

use super::binding::{Length, Step};
use super::{Call, Temporaries, read, sentinels};
use crate::abi::Word;
use crate::abi::constants::MAX_LIBRARY_VERSION_STRING;

/// What the room for a result holds until C writes it. It is not UTF-8, and no call returns it.
const UNWRITTEN: &CStr = c"\xff\xfe";

/// The first element of an array of strings, or a single one.
#[derive(Clone, Copy)]
struct Strings {
    address: Word,
    len: usize,
}

impl Strings {
    fn at<'a>(self, index: usize) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the caller in Fortran promises strings of this length, as many as the standard says.
        unsafe { std::slice::from_raw_parts((self.address as *const u8).add(index * self.len), self.len) }
    }
}

impl Temporaries {
    fn keep_bytes(&mut self, mut bytes: Vec<u8>) -> Word {
        let address = bytes.as_mut_ptr() as Word;
        self.texts.push(bytes);
        address
    }

    fn keep_text(&mut self, text: &[u8]) -> Word {
        self.keep_bytes([text, b"\0"].concat())
    }

    /// Makes an `argv` of the strings before the first blank one.
    fn keep_arguments<'a>(&mut self, strings: impl Iterator<Item = &'a [u8]>) -> Word {
        let given = strings.map(<[u8]>::trim_ascii).take_while(|text| !text.is_empty());
        let list = given.map(|text| self.keep_text(text)).chain([0]).collect();
        self.keep(list)
    }
}

impl Call {
    fn strings(&self, index: usize) -> Strings {
        use Step::{ArgumentLists, Arguments, Commands, Label, Text, TextOut};
        let steps = self.binding.steps();
        let is_text =
            |step: &&Step| matches!(step, Text | Label | TextOut(_) | Arguments | Commands | ArgumentLists);
        // Some compilers pass an `int`.
        let len = self.argument(steps.len() + 1 + steps[..index].iter().filter(is_text).count()) as i32;
        Strings { address: self.argument(index), len: len.max(0) as usize }
    }

    pub(super) fn text_for_c(&self, index: usize, own: &mut Temporaries) -> Word {
        let strings = self.strings(index);
        let programs = || self.length(Length::AtRoot(0));
        match self.binding.steps()[index] {
            Step::Text => own.keep_text(strings.at(0).trim_ascii()),
            Step::Label => own.keep_text(strings.at(0).trim_ascii_end()),
            Step::TextOut(limit) => {
                let limit = limit.map_or(0, |place| read::<i32>(self.argument(place.into())).max(0) as usize);
                let longest = MAX_LIBRARY_VERSION_STRING.0.into_iter().max().unwrap_or_default() as usize;
                let mut room = vec![0; longest.max(limit + 1)];
                room[..UNWRITTEN.count_bytes()].copy_from_slice(UNWRITTEN.to_bytes());
                own.keep_bytes(room)
            }
            _ if sentinels::translate(strings.address) == 0 || !self.is_root() => 0,
            Step::Arguments => own.keep_arguments((0..).map(|at| strings.at(at))),
            Step::Commands => {
                let list = (0..programs()).map(|at| own.keep_text(strings.at(at).trim_ascii())).collect();
                own.keep(list)
            }
            _ => {
                let rows = programs();
                let row = |first: usize| own.keep_arguments((first..).step_by(rows).map(|at| strings.at(at)));
                let list = (0..rows).map(row).collect();
                own.keep(list)
            }
        }
    }

    pub(super) fn text_for_fortran(&self, index: usize) {
        let Strings { address, len } = self.strings(index);
        // SAFETY: this is the room that `text_for_c` made, in which C has left a string.
        let text = unsafe { CStr::from_ptr(self.words[index] as *const c_char) };
        if text != UNWRITTEN {
            let kept = text.count_bytes().min(len);
            // SAFETY: the caller in Fortran promises `len` bytes.
            unsafe {
                (address as *mut u8).write_bytes(b' ', len);
                (address as *mut c_char).copy_from_nonoverlapping(text.as_ptr(), kept);
            }
        }
    }
}
