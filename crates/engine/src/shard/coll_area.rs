//! The way to the collective areas, on which collectives post data for several ranks of a node.

use tutti_transport::PeerId;
use tutti_transport::sm::coll_area::Mapped;

use super::Shard;
use super::endpoints::Route;

impl Shard {
    /// Whether this rank has a collective area.
    pub fn has_coll_area(&self) -> bool {
        crate::sim::if_modelled!(_ => return true);
        self.endpoints.sm.is_some()
    }

    /// This rank's collective area, if all of `readers` can see it.
    pub fn coll_area_for(&mut self, mut readers: impl Iterator<Item = PeerId>) -> Option<Mapped> {
        crate::sim::if_modelled!(model => return Some(model.coll_area(None)));
        let coll_area = self.endpoints.sm.as_ref()?.coll_area();
        readers.all(|reader| matches!(self.way(reader).0, Route::Sm)).then_some(coll_area)
    }

    /// The collective area of a peer whose message came through shared memory.
    pub fn coll_area_of(&mut self, peer: PeerId) -> Option<Mapped> {
        crate::sim::if_modelled!(model => return Some(model.coll_area(Some(peer))));
        self.endpoints.sm.as_mut()?.coll_area_of(peer)
    }
}
