//! Tutti's own protocol between a rank and `mpirun`, and the rank's side of it.
//!
//! The environment names a Unix socket and holds the job's secret. A rank connects once for its calls, and
//! once more for [`Events`]. [`protocol`] has the messages, which the launcher uses too.

pub(crate) mod client;
pub(crate) mod connection;
mod events;
pub(crate) mod names;
pub(crate) mod own_launcher;
pub mod protocol;
pub mod table;

use tutti_params::{Registry, Setting};

pub use connection::with_short_path;
pub use events::{Event, Events};
pub use own_launcher::{Starter, with_own_launcher};

use crate::job::{Job, Result};

/// The folder for socket files, where abstract sockets cannot be shared.
pub static TMPDIR_BASE: Setting<String> = Setting::text(
    "tmpdir_base",
    "",
    "A folder in which ranks and their launcher meet, for containers that share it and no network. \
     By default no file is made.",
)
.aliases(&["orte_tmpdir_base", "prte_tmpdir_base"]);

/// Whether a job goes on when a rank dies.
pub static SURVIVE: Setting<bool> = Setting::flag(
    "mpi_ft_enable",
    false,
    "Whether the other ranks go on when one dies after MPI_Init. `--with-ft ulfm` sets it.",
);

/// Whether this process descends from Tutti's launcher, be it a rank or a program that a rank started.
pub fn launched() -> bool {
    std::env::var_os(protocol::CONTACT_VARIABLE).is_some()
}

/// Claims the rank that the environment names. Gives `None` if it names none, or the rank is already claimed.
pub fn join(_registry: &Registry) -> Result<Option<Box<dyn Job>>> {
    let Some(contact) = protocol::Contact::from_environment()? else { return Ok(None) };
    Ok(client::Client::join(contact)?.map(|client| Box::new(client) as Box<dyn Job>))
}
