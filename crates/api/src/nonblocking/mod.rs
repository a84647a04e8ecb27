//! Requests.
//!
//! A [`Request`] holds its buffers, so only leaking or dropping it could free them early. If they are owned, a leak
//! keeps them for good. If they are borrowed, the scope's ledger still knows of the operation, and waits for it. A
//! request that is dropped hands its buffers to a ledger.

mod driver;
mod ledger;
mod partitioned;
mod persistent;
mod request;

pub use ledger::{Ledger, in_background};
pub use partitioned::{Partition, PartitionedRecv, PartitionedSend};
pub use persistent::PersistentRequest;
pub use request::{Cancelled, Ending, Request};

/// Ends what must not outlast MPI.
pub fn finish() -> crate::Result<()> {
    driver::stop();
    ledger::DETACHED.settle()
}
