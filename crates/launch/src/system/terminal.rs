//! Pseudo-terminals for the ranks' standard output.
//!
//! An interpreter keeps what it prints to a pipe in a buffer, which is lost when the rank is killed, but writes each
//! line to a terminal at once. Other programs keep their pipe: it is about twenty times faster, `gzip` and `tar`
//! refuse a terminal, and the library sees to the buffers of C and C++.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use tutti_params::Registry;
use tutti_pmi::Program;

use super::image::Image;
use crate::settings;

const INTERPRETERS: [&str; 9] =
    ["python", "ipython", "pypy", "perl", "ruby", "lua", "luajit", "tclsh", "octave"];
const SCRIPT_SUFFIXES: [&str; 3] = [".py", ".pl", ".rb"];
/// How much of a script is searched for an interpreter's name.
const SCRIPT_BYTES: u64 = 16 << 10;

/// Whether all ranks get a terminal, or none. With `None` it depends on the program.
pub(crate) fn for_all(registry: &Registry) -> Option<bool> {
    match registry.get(&settings::PTY) {
        "auto" => io::stdout().is_terminal().then_some(true),
        choice => Some(choice == "always"),
    }
}

fn names_an_interpreter(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    text.split(|it: char| !it.is_alphanumeric() && !"/._-".contains(it)).any(|word| {
        let name = word.rsplit('/').next().unwrap_or(word);
        let unversioned = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
        INTERPRETERS.contains(&unversioned) || SCRIPT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    })
}

/// The start of the file at `path`. What cannot be read says nothing.
fn start_of(path: &Path, length: u64) -> Vec<u8> {
    let mut text = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(length).read_to_end(&mut text));
    }
    text
}

/// Whether the command line of `program` names an interpreter, or a script that does.
pub(super) fn is_interpreted(program: &Program, image: &Image) -> bool {
    let shell_scripts = program.args.iter().filter(|word| word.as_bytes().ends_with(b".sh"));
    let own = (start_of(&image.path, 2) == b"#!").then(|| image.path.clone());
    let mut scripts = own.into_iter().chain(shell_scripts.map(|word| image.directory.join(word)));
    image.arguments.iter().any(|word| names_an_interpreter(word.as_bytes()))
        || scripts.any(|path| names_an_interpreter(&start_of(&path, SCRIPT_BYTES)))
}

/// The launcher's end and the rank's end of a terminal that passes every byte on unchanged.
pub(super) fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = tcgetattr(&theirs)?;
    modes.make_raw();
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    if let Ok(size) = tcgetwinsize(io::stdout()) {
        tcsetwinsize(&theirs, size)?;
    }
    Ok((ours, theirs))
}

/// The variable that keeps Python from buffering where no terminal can be had, unless the user has set it.
pub(super) fn substitute(image: &Image) -> Option<CString> {
    let is_set = image.environment.iter().any(|entry| entry.as_bytes().starts_with(b"PYTHONUNBUFFERED="));
    (!is_set).then(|| c"PYTHONUNBUFFERED=1".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreter_is_known_by_its_name_or_its_script() {
        for text in
            ["/usr/bin/python3.11", "cd x;perl -e 1", "exec \"$PYTHON\" $@", "./fit.py", "#!/bin/ruby\n"]
        {
            assert!(names_an_interpreter(text.as_bytes()), "{text}");
        }
        for text in ["/opt/python/bin/solver", "gzip -c python.txt", "--no-perl", "hyperlink"] {
            assert!(!names_an_interpreter(text.as_bytes()), "{text}");
        }
    }
}
