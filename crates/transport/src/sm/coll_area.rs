//! The way to a rank's [collective buffers](super::coll_buffer), which are used with no lock held.

use std::ops::Deref;
use std::sync::Arc;

use super::Sm;
use super::coll_buffer::CollBuffers;
use super::node::{Link, Node};
use super::store_tuner::StoreOptions;
use crate::PeerId;

enum Owner {
    Me(Arc<Node>),
    Peer(Arc<Link>),
    #[cfg(feature = "model")]
    Model(&'static CollBuffers),
}

/// Keeps a rank's collective buffers mapped.
pub struct Mapped {
    owner: Owner,
    /// How this rank writes for its peers.
    pub store_options: StoreOptions,
}

impl Mapped {
    /// Buffers of a cost model's, which never has bytes written in them.
    #[cfg(feature = "model")]
    pub fn modelled(buffers: &'static CollBuffers) -> Self {
        let (copier, streaming) = (crate::copy::Copier::new(false), super::store_tuner::Streaming::Never);
        Self { owner: Owner::Model(buffers), store_options: StoreOptions { copier, streaming } }
    }

    /// Whether they are this rank's, and the rank may write where its peers will, and read where it has written.
    pub fn replies_in_place(&self) -> bool {
        matches!(&self.owner, Owner::Me(node) if node.replies_in_place)
    }
}

impl Deref for Mapped {
    type Target = CollBuffers;

    fn deref(&self) -> &CollBuffers {
        match &self.owner {
            Owner::Me(node) => &node.front.head().coll_buffers,
            Owner::Peer(link) => &link.front.head().coll_buffers,
            #[cfg(feature = "model")]
            Owner::Model(buffers) => buffers,
        }
    }
}

impl Sm {
    /// This rank's collective buffers.
    pub fn coll_area(&self) -> Mapped {
        Mapped { owner: Owner::Me(Arc::clone(&self.node)), store_options: self.node.store_options }
    }

    /// Those of `peer`, if this transport reaches it.
    pub fn coll_area_of(&mut self, peer: PeerId) -> Option<Mapped> {
        Some(Mapped {
            owner: Owner::Peer(Arc::clone(self.link(peer)?)),
            store_options: self.node.store_options,
        })
    }
}
