//! Tutti's datatypes, with their packing and reduction kernels.
//!
//! A [`Datatype`] answers three separate questions, and keeps a separate structure for each:
//!
//! - *Where are the bytes?* Its layout, a normalised tree that knows nothing of element types.
//! - *What do they mean?* Its signature, the sequence of predefined types.
//! - *How was it made?* Its constructor and arguments, exactly as given.
//!
//! The *packed stream* of `count` items is their bytes in typemap order, with no gaps.
//!
//! Types may nest to any depth, and threads may have small stacks, so nothing here recurses more than a few levels.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod arrays;
mod bounds;
mod construct;
mod contents;
mod datatype;
mod error;
mod external;
mod float;
mod kinds;
mod layout;
mod pack;
mod predefined;
mod reduce;
pub mod sanitizer;
mod segments;
mod signature;
mod slice;
mod strided;
mod wire;

pub use arrays::{Dimension, Distribution, Order, Spread};
pub use construct::List;
pub use contents::{Combiner, Contents, Envelope, Integer};
pub use datatype::{Datatype, withhold_direct_spans};
pub use error::{Error, Result};
pub use kinds::TypeClass;
pub use predefined::{Format, Predefined};
pub use reduce::{Builtin, Kernel};
pub use segments::Segments;
pub use slice::RunOrder;
