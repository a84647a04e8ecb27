//! Every setting of the library, and the process's one registry of their values.

use std::sync::{Arc, Mutex};

use tutti_engine::Result;
use tutti_os::sync::lock;
use tutti_params::{Counted, Reference, Registry, Setting, Spec};

use crate::instance::failure;

static REGISTRY: Mutex<Option<Arc<Registry>>> = Mutex::new(None);
static FRAMEWORKS: Counted<Frameworks> = Counted::new();

static INITIAL_ERRHANDLER: Setting<&str> = Setting::choice(
    "mpi_initial_errhandler",
    "mpi_errors_are_fatal",
    &["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"],
    "The error handler of the predefined communicators, and of calls before `MPI_Init` and after `MPI_Finalize`.",
);

pub(crate) static THREAD_MULTIPLE: Setting<bool> = Setting::flag(
    "mpi_thread_multiple",
    false,
    "Lets any threads call MPI at once, for a program that does so although it has asked for a lower thread level.",
);

/// The key and the value that name the initial error handler.
pub fn initial_errhandler() -> (&'static str, &'static str) {
    let chosen = registry().map_or("mpi_errors_are_fatal", |registry| registry.get(&INITIAL_ERRHANDLER));
    (INITIAL_ERRHANDLER.name(), chosen)
}

/// The settings of all of the library's crates.
pub fn settings() -> Vec<&'static Spec> {
    [
        tutti_params::SETTINGS,
        tutti_pmi::SETTINGS,
        tutti_gpu::SETTINGS,
        tutti_transport::SETTINGS,
        tutti_engine::settings::SETTINGS,
        tutti_engine::coll::SETTINGS,
        crate::machine::SETTINGS,
        tutti_evidence::SETTINGS,
        tutti_rma::SETTINGS,
        tutti_io::SETTINGS,
        tutti_shmem::SETTINGS,
        crate::dynamic::SETTINGS,
        &[INITIAL_ERRHANDLER.spec(), THREAD_MULTIPLE.spec()],
    ]
    .concat()
}

/// The process's registry. It is read from the environment and the settings files on first use.
pub fn registry() -> Result<Arc<Registry>> {
    let mut kept = lock(&REGISTRY);
    if let Some(registry) = &*kept {
        return Ok(Arc::clone(registry));
    }
    let registry = Registry::from_environment().map_err(failure)?;
    Ok(Arc::clone(kept.insert(Arc::new(registry))))
}

/// The library's frameworks and settings, while they are registered. Their values and indices outlive this.
pub struct Frameworks(Arc<Registry>);

impl Frameworks {
    /// Takes a reference. The first registers them, which checks the user's values, and the last deregisters them.
    pub fn acquire() -> Result<Reference<'static, Self>> {
        FRAMEWORKS.acquire(|| {
            let registry = registry()?;
            registry.register(&settings()).map_err(failure)?;
            Ok(Self(registry))
        })
    }
}

impl Drop for Frameworks {
    fn drop(&mut self) {
        self.0.deregister(&settings());
    }
}

/// Frees the registry, when the library is unloaded.
pub(crate) fn forget_registry() {
    lock(&REGISTRY).take();
}
