//! Tutti's engine: matching, protocols, requests, communicators and collectives.
//!
//! To follow a message, read `channel`, then `shard/outbound`, `shard/inbound` and `matching`.
//!
//! Everything collective is an `async fn`. [`Engine::block_on`] makes it the blocking call, [`Channel::spawn`]
//! the nonblocking one and [`Channel::persistent_task`] the persistent one, and [`sim`] runs it on many ranks.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod agreement;
mod barrier_order;
mod buf;
mod buffered;
mod channel;
pub mod coll;
mod comm;
mod completion;
mod construct;
mod engine;
mod error;
mod failures;
mod group;
mod ids;
mod intercomm;
mod long_waits;
mod matching;
pub mod one_sided;
mod partitioned;
mod pending;
mod persistent;
mod polled;
mod probe;
mod progress_thread;
mod request;
pub mod settings;
mod shard;
mod signal;
pub mod sim;
mod slab;
mod task;
pub mod topology;
mod wait;

pub use buf::{Buf, DeviceKernel, HostCopy, Scratch};
pub use buffered::SendBuffer;
pub use channel::{Channel, Mode};
pub use comm::Comm;
pub use construct::Bridge;
pub use engine::{Engine, Setup, Statistics, Traffic};
pub use error::{Class, Error, Result};
pub use group::{Group, Likeness};
pub use ids::{Context, Envelope, Rank, Tag};
pub use intercomm::{AddressExchange, LeaderLink};
pub use long_waits::{Awaited, Backlog, BlockedThread, LongWaits, OpenPort, VerdictGuard};
pub use partitioned::Partitions;
pub use pending::Pending;
pub use probe::MessageId;
pub use progress_thread::InFlight;
pub use request::{Attachment, Completion, Outcome, Phase, RequestId, Status};
pub use shard::{Endpoints, Link, Operation, Queued, RouteInfo};
pub use signal::Signal;
pub use task::{Job, Runner};
pub use tutti_transport::PeerId;
