//! `env -i PROGRAM` in a rank. With no environment, each rank's program would load its own MPI and run alone.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tutti_layout::{REDIRECT_MODULE, Restart};

use super::listing::{Listing, find_program, is_python};
use super::ranks::OPEN_MPI_STOP;

/// The beginnings of the names by which launchers tell a rank its place and its settings.
const OF_A_LAUNCHER: &[&str] = &[
    "TUTTI_LAUNCHER",
    "TUTTI_SETTINGS",
    "TUTTI_MCA_pmi",
    "PMI_",
    "PMIX_",
    "SLURM_",
    "OMPI_COMM_WORLD_",
    "HYDI_",
    "HYDRA_BSTRAP_",
];

/// The options of `env` whose value is the next word.
const WITH_VALUE: &[&str] = &["-u", "--unset", "-C", "--chdir", "-a", "--argv0"];

/// What an MPI program needs of a variable, if anything.
pub fn kept(name: &OsStr, value: &OsStr) -> Option<OsString> {
    if name == "LD_AUDIT" {
        return std::env::split_paths(value).find(|entry| entry.ends_with(REDIRECT_MODULE)).map(Into::into);
    }
    let is_needed = OF_A_LAUNCHER.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
        || name == OPEN_MPI_STOP.0;
    is_needed.then(|| value.into())
}

/// If `words` are `env -i` and a command that may use MPI, the same words without that option.
pub fn without_the_option<'a>(
    words: &[OsString],
    variables: impl Iterator<Item = (&'a OsStr, &'a OsStr)> + Clone,
    folder: &Path,
) -> Option<Vec<OsString>> {
    let (program, mut rest) = words.split_first().filter(|(first, _)| Path::new(first).ends_with("env"))?;
    let (mut others, mut empties) = (vec![program.clone()], false);
    while let [option, after @ ..] = rest
        && option.as_bytes().starts_with(b"-")
    {
        let (value, after) = after.split_at_checked(WITH_VALUE.iter().any(|known| option == known).into())?;
        match Restart::empties_environment(option.as_bytes()) {
            true => empties = true,
            false => others.extend([option].into_iter().chain(value).cloned()),
        }
        rest = after;
    }
    let search = variables.clone().find(|variable| variable.0 == "PATH").map(|variable| variable.1);
    let may_use_mpi = |word: &OsStr| {
        let path = find_program(word, search, folder);
        is_python(&path)
            || is_script(&path)
            || Listing::of_file(&path, variables.clone())
                .is_some_and(|listing| listing.mpi().next().is_some())
    };
    // A word may be a shell's whole command.
    let mut command = rest.iter().flat_map(|word| {
        [&**word].into_iter().chain(word.as_bytes().split(u8::is_ascii_whitespace).map(OsStr::from_bytes))
    });
    (empties && command.any(may_use_mpi)).then(|| [&others, rest].concat())
}

fn is_script(path: &Path) -> bool {
    tutti_diagnosis::elf::Mapped::open(path).is_ok_and(|file| file.is_script())
}
