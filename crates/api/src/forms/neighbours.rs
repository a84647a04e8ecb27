//! The neighbourhood collectives, in every form.

use tutti_engine::Result;

use super::{Form, names};
use crate::collectives::Cut;
use crate::observe::Pattern;
#[cfg(doc)]
use crate::{Cart, Graph};
use crate::{Readable, Start, Writable};

/// Neighbourhood collectives. They fail unless the communicator is a [`Graph`] or a [`Cart`].
impl<'env, F: Form> Start<'_, 'env, F> {
    /// As [`Graph::neighbour_allgather`].
    #[inline]
    pub fn neighbour_allgather<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("neighbour_allgather"), Pattern::Neighbours), (send, recv), |it| {
            it.neighbours(None, Cut::Even)
        })
    }

    /// As [`Graph::neighbour_allgatherv`].
    #[inline]
    pub fn neighbour_allgatherv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        counts: &[usize],
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("neighbour_allgatherv"), Pattern::Neighbours), (send, recv), |it| {
            it.neighbours(None, Cut::Counts(counts))
        })
    }

    /// As [`Graph::neighbour_alltoall`].
    #[inline]
    pub fn neighbour_alltoall<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("neighbour_alltoall"), Pattern::Neighbours), (send, recv), |it| {
            it.neighbours(Some(Cut::Even), Cut::Even)
        })
    }

    /// As [`Graph::neighbour_alltoallv`].
    #[inline]
    pub fn neighbour_alltoallv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        send_counts: &[usize],
        recv: R,
        recv_counts: &[usize],
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("neighbour_alltoallv"), Pattern::Neighbours), (send, recv), |it| {
            it.neighbours(Some(Cut::Counts(send_counts)), Cut::Counts(recv_counts))
        })
    }
}
