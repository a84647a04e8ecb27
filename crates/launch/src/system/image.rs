//! Finding a program on this host, and making its arguments and environment.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::Access;
use tutti_pmi::Program;

use super::environment::{self, Variables};
use super::plain;
use super::process::c_string;
use crate::logic::message::{Config, Failure};
use crate::{RankStart, Setup};

/// One of a job's programs, ready to run.
pub(super) struct Image {
    pub(super) path: PathBuf,
    pub(super) arguments: Vec<CString>,
    pub(super) environment: Vec<CString>,
    pub(super) directory: PathBuf,
}

/// Looks for `command` as a shell would, and then in `folders`, to which a relative path is relative too.
fn find(command: &OsStr, search: &OsStr, folders: [&Path; 2]) -> io::Result<PathBuf> {
    let searched = env::split_paths(search).filter(|_| !command.as_bytes().contains(&b'/'));
    let candidates = searched.map(|folder| folders[0].join(folder)).chain(folders.map(PathBuf::from));
    let mut error = io::ErrorKind::NotFound.into();
    for path in candidates.map(|folder| folder.join(command).components().collect::<PathBuf>()) {
        match path.metadata() {
            Ok(found) if found.is_dir() => error = io::Error::other("it is a folder"),
            Ok(_) if rustix::fs::access(&path, Access::EXEC_OK).is_ok() => return Ok(path),
            Ok(_) => error = io::Error::other("it is not executable"),
            Err(_) => {}
        }
    }
    Err(error)
}

/// Finds `program` on `host`, and gives it its environment on top of `variables`.
pub(super) fn prepare(
    setup: &Setup,
    config: &Config,
    host: &str,
    program: &Program,
    job_size: usize,
    mut variables: Variables,
) -> Result<Image, Failure> {
    let directory = program.wdir.clone().unwrap_or_else(|| config.directory.clone());
    if !directory.is_dir() {
        let reason = format!("the working directory {} does not exist on host {}", directory.display(), host);
        return Err(Failure { status: 1, reason });
    }
    variables.insert("PWD".into(), directory.clone().into());
    variables.extend(program.env.iter().cloned());
    let prepare = || {
        let usual = variables.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| "/usr/bin:/bin".into());
        let search =
            program.path.iter().cloned().chain([usual]).collect::<Vec<OsString>>().join(OsStr::new(":"));
        let path = find(&program.command, &search, [&directory, &config.directory])?;
        let start = RankStart {
            prefix: &setup.prefix,
            keep_library: config.keep_library,
            job_size,
            program: &path,
            arguments: &program.args,
            directory: &directory,
        };
        (setup.swap_library)(&start, &mut variables).map_err(io::Error::other)?;
        // Some programs, Python for one, find their files from this name, so it must lead to the program.
        let is_in_path = !program.command.as_bytes().contains(&b'/') && program.path.is_none();
        let leads_there = match is_in_path {
            true => ![&directory, &config.directory].iter().any(|folder| path.parent() == Some(folder)),
            false => path == directory.join(&program.command),
        };
        let name = if leads_there { &program.command } else { path.as_os_str() };
        let arguments = [name].into_iter().chain(program.args.iter().map(OsString::as_os_str));
        let arguments = arguments.map(c_string).collect::<io::Result<_>>()?;
        Ok(Image { arguments, environment: environment::encode(variables)?, path, directory })
    };
    prepare().map_err(|error| cannot_run(host, program, &error))
}

pub(super) fn cannot_run(host: &str, program: &Program, error: &io::Error) -> Failure {
    let (status, why) = match error.kind() {
        io::ErrorKind::NotFound if program.command.as_bytes().contains(&b'/') => (127, "no such file".into()),
        io::ErrorKind::NotFound => (127, "it is not in PATH or the working directory".into()),
        _ => (126, plain(error)),
    };
    Failure { status, reason: format!("cannot run {} on host {host}: {why}", program.command.display()) }
}
