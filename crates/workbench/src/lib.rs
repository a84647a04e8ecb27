//! What the job tests and `cargo xtask` share.

pub mod cache;
pub mod gpu;
mod network;
mod outcome;
mod peer;
mod run;
mod skip;
mod tree;

pub use network::isolate_network;
pub use outcome::Outcome;
pub use peer::Peer;
pub use run::{Run, Running};
pub use skip::{find_program, in_ci, report_skip};
pub use tree::{Tree, repository, target_folder};
pub use tutti_layout::Abi;
