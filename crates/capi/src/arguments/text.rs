//! Strings.

use std::ffi::{CStr, c_char};

use tutti_engine::Result;

use super::{Arg, Decode, Ptr, kinds};
use crate::abi::PerAbi;

/// The exact bytes, as a file name needs them. They are good for the length of the call.
impl Decode for &CStr {
    type Kind = kinds::Text;

    fn decode(arg: Arg) -> Result<Self> {
        // SAFETY: the caller in C promises a string, and it is not null.
        Ok(unsafe { CStr::from_ptr(arg.non_null()?.word as *const c_char) })
    }
}

impl Decode for String {
    type Kind = kinds::Text;

    fn decode(arg: Arg) -> Result<Self> {
        Ok(<&CStr>::decode(arg)?.to_string_lossy().into_owned())
    }
}

/// `None` is the null pointer, which ends a list of arguments.
impl Decode for Option<&CStr> {
    type Kind = kinds::Text;

    fn decode(arg: Arg) -> Result<Self> {
        if arg.word == 0 { Ok(None) } else { <&CStr>::decode(arg).map(Some) }
    }
}

/// Room for a string that a call returns.
#[derive(Clone, Copy)]
pub struct TextOut(Arg);

impl Decode for TextOut {
    type Kind = kinds::Text;

    fn decode(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl TextOut {
    /// Writes as much of `text` as fits in `room` bytes with its terminator, and returns the length written.
    pub fn write(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let (text, Some(longest)) = (text.as_ref(), room.checked_sub(1)) else { return Ok(0) };
        let (len, out) = (text.len().min(longest), self.0.non_null()?.word as *mut u8);
        // SAFETY: the caller in C promises `room` bytes, and `len` is less.
        unsafe {
            out.copy_from_nonoverlapping(text.as_ptr(), len);
            out.add(len).write(0);
        }
        Ok(len)
    }

    /// [`write`](Self::write) where the room is a constant such as `MPI_MAX_OBJECT_NAME`.
    pub fn write_within(self, text: impl AsRef<[u8]>, room: PerAbi) -> Result<usize> {
        self.write(text, room.get() as usize)
    }

    /// The convention of MPI_T and sessions: `len` gives the room and gets the room needed, and either may be null.
    pub fn write_sized(self, text: &str, len: Ptr<usize>) -> Result<()> {
        if len.is_null() {
            return Ok(());
        }
        if self.0.word != 0 {
            self.write(text, len.get()?)?;
        }
        len.set(text.len() + 1)
    }
}
