//! The library that `mpirun`'s ranks get, and keeping those that stay on another from each running alone.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use anyhow::{Result, bail, ensure};
use tutti_launch::RankStart;
use tutti_layout::{REDIRECT_MODULE, SWAP_FOLDER};

use super::listing::{Library, Listing, find_program};
use super::{scrubbing, variables, without};

/// Open MPI finds its job only through PMIx, which `mpirun` does not serve, and takes a process that finds none for a
/// job of its own. Asked for a component that it lacks, its `MPI_Init` fails and prints the name. That stops every
/// copy that is not swapped: one that is linked in, renamed, in a container, or in a set-user-ID program.
pub const OPEN_MPI_STOP: (&str, &str) = ("OMPI_MCA_hook", "Open-MPI-cannot-join-a-job-of-Tuttis-mpirun");

type Variables = BTreeMap<OsString, OsString>;

/// Changes the `environment` that a program's ranks start with.
pub fn prepare(start: &RankStart, environment: &mut Variables) -> Result<()> {
    let current = |environment: &Variables, name: &str| environment.get(OsStr::new(name)).cloned();
    if start.keep_library {
        // `tutti env` or the module may have put the whole shell on Tutti.
        for (name, entry) in [("LD_LIBRARY_PATH", SWAP_FOLDER), ("LD_AUDIT", REDIRECT_MODULE)] {
            match without(entry, current(environment, name)) {
                rest if rest.is_empty() => environment.remove(OsStr::new(name)),
                rest => environment.insert(name.into(), rest),
            };
        }
    } else {
        let swap = variables(start.prefix, |name| current(environment, name))?;
        environment.extend(swap.map(|(name, value)| (name.into(), value)));
    }
    if start.job_size == 1 {
        environment.retain(|name, value| {
            (&**name, &**value) != (OPEN_MPI_STOP.0.as_ref(), OPEN_MPI_STOP.1.as_ref())
        });
        return Ok(());
    }
    environment.insert(OPEN_MPI_STOP.0.into(), OPEN_MPI_STOP.1.into());
    if start.keep_library { refuse_splitting(start, environment) } else { Ok(()) }
}

/// Refuses a command that can be seen to run as several jobs under `--keep-library`.
fn refuse_splitting(start: &RankStart, environment: &Variables) -> Result<()> {
    let variables = environment.iter().map(|(name, value)| (&**name, &**value));
    let words: Vec<_> = [start.program.into()].into_iter().chain(start.arguments.iter().cloned()).collect();
    ensure!(
        scrubbing::without_the_option(&words, variables.clone(), start.directory).is_none(),
        "with no environment its ranks could not find each other, and each would run as a job of one rank. \
         Leave out -i, or --keep-library"
    );
    let search = environment.get(OsStr::new("PATH")).map(|search| &**search);
    let listing = Listing::of_file(&find_program(&words[0], search, start.directory), variables);
    // Tutti's library for that ABI has the same name, and none of the internals.
    let is_open_mpi = |library: &&Library| library.exports("ompi_mpi_init");
    if let Some(library) = listing.iter().flat_map(Listing::mpi).find(is_open_mpi) {
        bail!(
            "its {} is Open MPI's own, which cannot join a job of this mpirun, so each rank would run as a job of one \
             rank. Leave out --keep-library, or use Open MPI's mpirun",
            library.name
        );
    }
    Ok(())
}
