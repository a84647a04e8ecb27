//! Borsh forms for the types of `std` that have none: file names as their bytes, and durations in milliseconds.
//!
//! A field names [`write`] as its `serialize_with`, and [`read`] as its `deserialize_with`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use borsh::BorshDeserialize;

use crate::Message;

/// A type that is sent as another.
pub trait SentAs {
    /// The other type.
    type Form: Message;
    /// The value in that type.
    fn to_form(&self) -> Self::Form;
    /// The reverse.
    fn from_form(form: Self::Form) -> Self;
}

/// Writes `value` in its form.
pub fn write<T: SentAs>(value: &T, out: &mut impl Write) -> io::Result<()> {
    borsh::to_writer(out, &value.to_form())
}

/// Reads what [`write`] wrote.
pub fn read<T: SentAs>(input: &mut impl Read) -> io::Result<T> {
    T::Form::deserialize_reader(input).map(T::from_form)
}

macro_rules! sent_as {
    ($($(<$($item:ident),*> for)? $type:path => $form:ty, |$value:ident| $to:expr, |$sent:ident| $from:expr;)*) => {$(
        impl$(<$($item: SentAs),*>)? SentAs for $type {
            type Form = $form;
            fn to_form(&self) -> $form {
                let $value = self;
                $to
            }
            fn from_form($sent: $form) -> Self {
                $from
            }
        }
    )*};
}

type Pair<T> = (T, T);

sent_as! {
    OsString => Vec<u8>, |name| name.as_bytes().into(), |bytes| Self::from_vec(bytes);
    PathBuf => Vec<u8>, |path| path.as_os_str().as_bytes().into(), |bytes| OsString::from_vec(bytes).into();
    Duration => u64, |time| time.as_millis() as u64, |millis| Self::from_millis(millis);
    <T> for Vec<T> => Vec<T::Form>, |all| all.iter().map(T::to_form).collect(),
        |all| all.into_iter().map(T::from_form).collect();
    <T> for Option<T> => Option<T::Form>, |it| it.as_ref().map(T::to_form), |it| it.map(T::from_form);
    <T> for Pair<T> => Pair<T::Form>, |it| (it.0.to_form(), it.1.to_form()),
        |it| (T::from_form(it.0), T::from_form(it.1));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_need_not_be_utf8() {
        let (variables, mut bytes) =
            (vec![(OsString::from("A"), OsString::from_vec(vec![0xff]))], Vec::new());
        write(&variables, &mut bytes).unwrap();
        assert_eq!(bytes, b"\x01\0\0\0\x01\0\0\0A\x01\0\0\0\xff");
        assert_eq!(read::<Vec<Pair<OsString>>>(&mut &bytes[..]).unwrap(), variables);
    }
}
