//! Whether locks can keep the ranks of a file apart, as atomic mode needs.

use tutti_engine::{Rank, Result, error};

use crate::agreement::agree;
use crate::filesystem::Kind;
use crate::{File, Mode};

/// The byte that is locked to see whether other nodes notice. No file is so long.
const TEST_RANGE: (isize, usize) = (isize::MAX - 1, 1);

impl File {
    /// Fails on every rank unless each node's locks hold off the others.
    pub(crate) async fn require_shared_locks(&self) -> Result<()> {
        let (storage, filesystem) = (&self.storage, &self.storage.filesystem);
        if self.nodes == 1 || self.mode().has(Mode::READ_ONLY) {
            return Ok(());
        }
        let refusal = |reason: &str| {
            error!(
                UnsupportedOperation,
                "atomic mode needs locks that all nodes see, but {:?} {reason}", storage.path
            )
        };
        let known = match (filesystem.locks_stay_local, filesystem.kind) {
            (true, Kind::BeeGfs) => {
                Err(refusal("is on BeeGFS, and a client does not have tuneUseGlobalFileLocks"))
            }
            (true, _) => Err(refusal("is mounted with locks that stay on their node")),
            (false, _) => Ok(()),
        };
        agree(&self.comm, known).await?;

        // Many file systems grant locks that only their own node sees, and say so nowhere.
        let is_holder = self.comm.rank() == Rank(0);
        let held =
            is_holder.then(|| storage.set_lock(libc::F_OFD_SETLKW, libc::F_WRLCK, TEST_RANGE)).transpose();
        agree(&self.comm, held.map_err(|cause| refusal(&format!("cannot be locked: {cause}")))).await?;
        let is_tester = self.candidates[1..self.nodes].contains(&self.comm.rank());
        let is_taken_twice =
            is_tester && storage.set_lock(libc::F_OFD_SETLK, libc::F_WRLCK, TEST_RANGE).is_ok();
        let tested = if is_taken_twice { Err(refusal("let two nodes lock the same byte")) } else { Ok(()) };
        let verdict = agree(&self.comm, tested).await;
        if is_holder || is_taken_twice {
            // If this fails, closing the file releases the byte, which no access needs.
            let _ = storage.set_lock(libc::F_OFD_SETLK, libc::F_UNLCK, TEST_RANGE);
        }
        verdict
    }
}
