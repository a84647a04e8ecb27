//! `share`: man pages, completions, valgrind's suppressions, the licences and the environment module.

use std::path::PathBuf;

use anyhow::Result;
use tutti_layout::{Abi, LAUNCHERS, VALGRIND_SUPPRESSIONS, WRAPPERS};
use tutti_workbench::{Run, repository};

use super::{Build, Prefix};
use crate::VERSION;
use crate::arch::Arch;

/// A `tutti` that runs on this machine, to print the pages and the completions.
fn native_program(build: &Build) -> Result<PathBuf> {
    if build.arch == Arch::HOST {
        return Ok(build.artifact("tutti"));
    }
    let mut native = Build::new("dev");
    native.choose_abi(Abi::Mpich);
    native.compile().map(|()| native.artifact("tutti"))
}

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    let tutti = native_program(build)?;
    let ask = |question| Run::new(&tutti).words(question).output();
    let wrappers: Vec<_> = WRAPPERS.iter().map(|wrapper| wrapper.0).collect();
    // Each is looked up by the name of the program, so the other names refer to the first.
    for (question, names) in
        [("manual tutti", &["tutti"][..]), ("manual mpirun", LAUNCHERS), ("manual mpicc", &wrappers)]
    {
        prefix.write(format!("share/man/man1/{}.1", names[0]), ask(question)?)?;
        for name in &names[1..] {
            prefix.link(format!("share/man/man1/{name}.1"), format!("{}.1", names[0]))?;
        }
    }
    for (question, folder, ending) in [
        ("completions bash", "bash-completion/completions", ""),
        ("completions fish", "fish/vendor_completions.d", ".fish"),
    ] {
        prefix.write(format!("share/{folder}/tutti{ending}"), ask(question)?)?;
        for name in LAUNCHERS.iter().chain(&wrappers) {
            prefix.link(format!("share/{folder}/{name}{ending}"), format!("tutti{ending}"))?;
        }
    }
    prefix.write("share/zsh/site-functions/_tutti", ask("completions zsh")?)?;

    prefix.copy(VALGRIND_SUPPRESSIONS, &repository().join("packaging/valgrind.supp"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        prefix.copy(format!("share/doc/tutti-mpi/{licence}"), &repository().join(licence))?;
    }
    prefix
        .copy(format!("share/tutti/modulefiles/tutti/{VERSION}"), &repository().join("packaging/modulefile"))
}
