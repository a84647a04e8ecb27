//! Collectives through the ranks' collective buffers, with no messages: a rank posts its data once, and the others copy
//! or combine it where it lies.
//!
//! Each team of a node has its own buffers for each [`Stream`] of operations. `setup` takes them, `round` is the
//! protocol on them, and the other files are the three things that algorithms do with it.

#![allow(clippy::manual_async_fn, reason = "`inline` on an `async fn` does not reach its body")]

pub mod blocks;
pub mod fold;
pub mod multicast;
mod order;
mod round;
mod setup;

pub use order::{Order, Ticket};
pub use round::{Members, Pattern, Rounds};
pub use setup::Stream;
pub use tutti_transport::sm::coll_buffer::MOST_MEMBERS;

/// The longest piece of data that every team can post at once.
pub const PIECE: usize = 64 << 10;
/// The longest data of one operation, whose pieces must be numbered.
pub const LONGEST: usize = 1 << 32;

const LINE: usize = 64;
