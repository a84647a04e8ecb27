//! `tutti restart`, which tells the loader module how to start its process again. [`Restart`] describes the exchange.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use tutti_diagnosis::elf::Mapped;
use tutti_layout::{
    Abi, REDIRECT_MODULE, RESTART_MARK, Restart, SAVED_PREFIX, SWAP_FOLDER, VALGRIND_SUPPRESSIONS, stand_in,
};

use super::listing::{Listing, find_program, is_python, is_same_file};
use super::{prepend, scrubbing, without};
use crate::tree;

/// The tunable that sizes glibc's reserve of static TLS, and its default.
const RESERVE: (&str, u64) = ("glibc.rtld.optional_static_tls", 512);

/// What `execve` is given.
#[derive(Clone)]
struct Start {
    path: PathBuf,
    arguments: Vec<OsString>,
    /// Each `NAME=VALUE`, in order.
    environment: Vec<OsString>,
}

/// Not listed among the commands, because only the loader module starts it.
pub fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let is_given =
        |reason: &Restart| arguments.first().is_some_and(|it| it.as_bytes() == reason.name().to_bytes());
    let (Some(reason), [_, executed]) = (Restart::ALL.into_iter().find(is_given), &arguments[..]) else {
        bail!("`tutti restart` is for the loader module alone");
    };
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut environment = Vec::new();
    socket.read_to_end(&mut environment)?;
    let root = tree::root()?;
    let start = Start::of_parent(Path::new(executed), strings(&environment))
        .with_context(|| format!("cannot restart {} to swap its MPI library", executed.display()))?;
    let next = match reason {
        Restart::StaticTls | Restart::WithoutAudit => start.with_usual_tls(&root, reason),
        Restart::Valgrind if start.is_valgrind_on_python() => Some(start.with_suppressions(&root)),
        Restart::Valgrind => start.for_valgrind(&root),
        Restart::EmptyEnvironment => start.keeping_the_job(),
    };
    socket.write_all(&next.map(|next| next.encode()).unwrap_or_default())?;
    Ok(ExitCode::SUCCESS)
}

/// Splits strings that each end with a zero.
fn strings(bytes: &[u8]) -> Vec<OsString> {
    let string = |bytes: &[u8]| OsStr::from_bytes(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into();
    bytes.split_inclusive(|&byte| byte == 0).map(string).collect()
}

fn split_entry(entry: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let (name, rest) = entry.as_bytes().split_at(entry.as_bytes().iter().position(|&byte| byte == b'=')?);
    Some((OsStr::from_bytes(name), OsStr::from_bytes(&rest[1..])))
}

fn entry(name: impl AsRef<OsStr>, value: &OsStr) -> OsString {
    [name.as_ref(), value].join(OsStr::new("="))
}

impl Start {
    /// How the parent was started, given the path that it was started by.
    fn of_parent(executed: &Path, environment: Vec<OsString>) -> Result<Start> {
        // In a pid namespace that shares its host's `/proc`, `getppid` would name another process there.
        let status = fs::read_to_string("/proc/self/status").context("cannot read /proc")?;
        let parent =
            status.lines().find_map(|line| line.strip_prefix("PPid:")).context("there is no parent")?;
        let parent = Path::new("/proc").join(parent.trim());
        let (program, mut arguments) = (parent.join("exe"), strings(&fs::read(parent.join("cmdline"))?));
        // The kernel puts a script's interpreter before its path, and will do so again.
        let is_script = Mapped::open(executed).is_ok_and(|file| file.is_script());
        let script = arguments.iter().position(|argument| argument == executed).filter(|_| is_script);
        arguments.drain(..script.unwrap_or(0));
        // The process takes its name from the path. Another leads here if the loader itself was run, for one.
        let path = if script.is_some() || is_same_file(executed, &program) {
            Path::new(if executed.parent() == Some(Path::new("")) { "." } else { "" }).join(executed)
        } else {
            fs::read_link(&program).ok().filter(|target| is_same_file(target, &program)).unwrap_or(program)
        };
        Ok(Start { path, arguments, environment })
    }

    fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> + Clone {
        self.environment.iter().filter_map(|entry| split_entry(entry))
    }

    fn get(&self, name: &str) -> Option<OsString> {
        self.variables().find(|variable| variable.0 == name).map(|variable| variable.1.into())
    }

    fn set(&mut self, changes: &[(&str, OsString)]) {
        for (name, value) in changes {
            self.environment.retain(|entry| split_entry(entry).is_none_or(|variable| variable.0 != *name));
            self.environment.push(entry(name, value));
        }
    }

    /// Sets variables until the loader has read them, when the module restores the present ones.
    fn set_for_loader(mut self, changes: &[(&str, OsString)]) -> Start {
        for old in &mut self.environment {
            if split_entry(old).is_some_and(|(name, _)| changes.iter().any(|change| name == change.0)) {
                *old = [OsStr::new(SAVED_PREFIX), old].into_iter().collect();
            }
        }
        self.environment.extend(vec![RESTART_MARK.into(); 2 - changes.len() % 2]);
        self.environment.extend(changes.iter().map(|(name, value)| entry(name, value)));
        self
    }

    /// A program that starts with its MPI needs the audit module no longer. One that may load an MPI later keeps the
    /// module if it can, with room for all its thread-local data.
    fn with_usual_tls(self, root: &Path, reason: Restart) -> Option<Start> {
        let mut command = Command::new(&self.path);
        command.arg0(self.arguments.first()?).args(&self.arguments[1..]).env_clear().envs(self.variables());
        let listing = Listing::of(&mut command).ok()?;
        // The module has refused such a library, or Tutti lacks it. It must not come from elsewhere instead.
        let is_refused = listing.mpi().any(|library| library.path.is_none());
        let abis = listing.swapped(root);
        let has_own_mpi = abis.is_empty() && listing.mpi().next().is_some();
        // With two ABIs, the module has a warning to give.
        if is_refused || (abis.len() != 1 && reason == Restart::StaticTls) {
            let tunables = self.enlarge_reserve(&listing);
            return (reason == Restart::StaticTls)
                .then(|| self.set_for_loader(&[("GLIBC_TUNABLES", tunables)]));
        }
        // AddressSanitizer refuses to run unless it is the first library.
        let first = listing.0.iter().find(|library| !library.name.starts_with("linux-vdso"));
        let sanitizer = first.map(|library| &library.name).filter(|name| name.contains("asan"));
        let preloaded =
            self.get("LD_PRELOAD").filter(|list| !list.is_empty()).or(sanitizer.map(OsString::from));
        let ours = stand_ins(root, &listing).into_iter().chain([preloadable(root.join(REDIRECT_MODULE))]);
        let mut changes = self.without_audit(root, preloaded.into_iter().chain(ours));
        if has_own_mpi {
            changes[1].1 = without(SWAP_FOLDER, self.get("LD_LIBRARY_PATH"));
        }
        Some(self.set_for_loader(&changes))
    }

    /// `GLIBC_TUNABLES`, with the reserve enlarged by what the libraries of `listing` could take from it.
    fn enlarge_reserve(&self, listing: &Listing) -> OsString {
        let size = |path: &PathBuf| Mapped::open(path).ok()?.elf()?.thread_local_size();
        let needed: u64 = listing.0.iter().filter_map(|library| size(library.path.as_ref()?)).sum();
        let given = self.get("GLIBC_TUNABLES").unwrap_or_default().to_string_lossy().into_owned();
        let reserve = |tunable: &str| {
            let value = tunable.strip_prefix(RESERVE.0)?.strip_prefix('=')?;
            value.strip_prefix("0x").map_or(value.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
        };
        let size = given.rsplit(':').find_map(reserve).unwrap_or(RESERVE.1).saturating_add(needed);
        // The last value counts.
        format!("{given}:{}={size}", RESERVE.0).trim_start_matches(':').into()
    }

    fn without_audit(
        &self,
        root: &Path,
        preloaded: impl Iterator<Item = OsString>,
    ) -> [(&'static str, OsString); 3] {
        [
            ("LD_AUDIT", without(REDIRECT_MODULE, self.get("LD_AUDIT"))),
            ("LD_LIBRARY_PATH", prepend(root, SWAP_FOLDER, self.get("LD_LIBRARY_PATH"))),
            ("LD_PRELOAD", preloaded.collect::<Vec<_>>().join(OsStr::new(":"))),
        ]
    }

    /// Whether valgrind's only client is a plain Python, which has little thread-local data and so can be audited.
    fn is_valgrind_on_python(&self) -> bool {
        let traces_children = |words: &OsString| words.to_string_lossy().contains("--trace-children=yes");
        let client = self.arguments.iter().skip(1).find(|word| !word.as_bytes().starts_with(b"-"));
        client.is_some_and(|word| is_python(&find_program(word, self.get("PATH").as_deref(), Path::new("."))))
            && self.get("LD_PRELOAD").is_none_or(|list| list.is_empty())
            && !self.arguments.iter().chain(&self.get("VALGRIND_OPTS")).any(traces_children)
    }

    /// Lets valgrind pass the module on, and overlook what that makes glibc do.
    fn with_suppressions(mut self, root: &Path) -> Start {
        self.arguments.insert(1, entry("--suppressions", root.join(VALGRIND_SUPPRESSIONS).as_os_str()));
        self.set_for_loader(&[])
    }

    /// Preloads the stand-ins for valgrind's client, unless `LD_LIBRARY_PATH` is enough to swap its library.
    fn for_valgrind(mut self, root: &Path) -> Option<Start> {
        let search = self.get("PATH");
        let words = self.arguments.iter().skip(1).filter(|word| !word.as_bytes().starts_with(b"-"));
        let (client, listing) =
            words.map(|word| find_program(word, search.as_deref(), Path::new("."))).find_map(|path| {
                let listing = Listing::of_file(&path, self.variables())?;
                (!listing.swapped(root).is_empty()).then_some((path, listing))
            })?;
        let unaudited =
            Listing::of_file(&client, self.variables().filter(|variable| variable.0 != "LD_AUDIT"))?;
        let is_ours = |path: &PathBuf| listing.has_mpi_file(path);
        if unaudited.mpi().all(|library| library.path.as_ref().is_some_and(is_ours)) {
            return None;
        }
        self.set(
            &self.without_audit(root, self.get("LD_PRELOAD").into_iter().chain(stand_ins(root, &listing))),
        );
        Some(self)
    }

    /// Makes `env -i` keep what leads an MPI program to Tutti and to its job.
    fn keeping_the_job(self) -> Option<Start> {
        let arguments = scrubbing::without_the_option(&self.arguments, self.variables(), Path::new("."))?;
        let kept =
            self.variables().filter_map(|(name, value)| Some(entry(name, &scrubbing::kept(name, value)?)));
        Some(Start { environment: kept.collect(), arguments, path: self.path.clone() })
    }

    fn encode(&self) -> Vec<u8> {
        let strings = [(Restart::PATH, self.path.as_os_str())]
            .into_iter()
            .chain(self.arguments.iter().map(|argument| (Restart::ARGUMENT, &**argument)))
            .chain(self.environment.iter().map(|entry| (Restart::VARIABLE, &**entry)));
        strings
            .flat_map(|(tag, string)| [&[tag], string.as_bytes(), &[0]].concat())
            .chain([Restart::END])
            .collect()
    }
}

/// The empty libraries that have the names of the swapped ABIs' libraries. The loader searches for no name that it has
/// loaded, so preloading them beats a `DT_RPATH`. Preloading Tutti itself would put it before a linked PMPI profiler.
fn stand_ins(root: &Path, listing: &Listing) -> Vec<OsString> {
    let of_abi = |abi: Abi| {
        // The library of the C++ bindings would bring libstdc++ into a program that has none.
        let is_loaded =
            move |name: &&str| listing.has_mpi_file(&root.join("lib").join(abi.library_for(name.as_bytes())));
        abi.replaced_names().filter(is_loaded).map(move |name| stand_in(abi, name).to_string())
    };
    listing.swapped(root).into_iter().flat_map(of_abi).map(|name| preloadable(root.join(name))).collect()
}

/// `LD_PRELOAD` is split at spaces, so a file whose path has one is left to be found in the swap folder.
fn preloadable(path: PathBuf) -> OsString {
    if path.as_os_str().as_bytes().contains(&b' ') {
        path.file_name().unwrap_or_default().into()
    } else {
        path.into()
    }
}
