//! Going on from an image. It holds the whole endpoint, but the medium that it ran on is gone.

use super::{Endpoint, Medium, Place};
use crate::stream::StreamId;
use crate::{Buffer, Rank};

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// Where an image of this endpoint stands, with whatever receives are under way. It tells a
    /// line what to store, and is not for [`Endpoint::jump`]. `None` until a replay has caught up.
    pub fn place_of_image(&mut self) -> Option<Place> {
        self.recovery_point()?;
        let mut place = self.place_now();
        for (source, peer) in Rank::all(self.ranks()).zip(&mut place.peers) {
            (peer.read, peer.pending) =
                (self.furthest_read(source), vec![self.oldest_needed(source)]);
        }
        Some(place)
    }

    /// Like [`Endpoint::rewind`], on another medium. Returns the old one, which was not touched.
    pub fn transplant(&mut self, medium: M) -> M {
        let old = std::mem::replace(&mut self.medium, medium);
        let tails = self.tails();
        self.reopen_determinants();
        for rank in Rank::all(self.ranks()) {
            self.outbound[rank.index()].writer = self.medium.writer(StreamId::To(rank));
        }
        self.reroute();
        self.rewind_to(tails);
        old
    }
}
