//! One payload for many receivers. Each gets an ordinary message in its own stream, so nothing that
//! reads, mirrors or regenerates a stream knows of this. Only the memory behind the flits is shared.

use super::{Endpoint, Medium};
use crate::message::{FLIT_BYTES, payload_words};
use crate::stream::StreamWriter;
use crate::{Buffer, Envelope, Payload, Rank};

/// The least payload that is logged once. Streams share whole segments, and each must leave one of
/// its own unfinished to do so, which would cost more than copying less than this.
pub const SHARED_BYTES: usize = 128 << 10;
/// Up to this much at the end is a flit of each stream's own, so that the stream ends with a record.
/// No element of a reduction straddles a multiple of it.
const PRIVATE_BYTES: usize = 64;

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// Sends `payload` to each of `peers`, which are distinct, as if it were the peer of `envelope`.
    #[inline]
    pub fn multicast(
        &mut self,
        envelope: Envelope,
        peers: impl ExactSizeIterator<Item = Rank> + Clone,
        payload: &(impl Payload + ?Sized),
    ) {
        let is_new = |peer: Rank| !self.outbound[peer.index()].is_regenerating();
        if payload.size() >= SHARED_BYTES
            && peers.len() > 1
            && peers.clone().all(is_new)
            && !self.medium.is_before_jump()
        {
            self.share(envelope, peers.collect(), payload);
        } else {
            peers.for_each(|peer| self.send(Envelope { peer, ..envelope }, payload));
        }
    }

    #[inline(never)]
    fn share(&mut self, envelope: Envelope, peers: Vec<Rank>, payload: &(impl Payload + ?Sized)) {
        let mut is_peer = vec![false; self.outbound.len()];
        for &peer in &peers {
            assert!(!std::mem::replace(&mut is_peer[peer.index()], true), "peers are distinct");
            let header = self.next_header(Envelope { peer, ..envelope }, false, payload);
            self.check_is_new(&header);
            self.begin(&header, payload);
        }
        let shared = (payload.size() - 1) / PRIVATE_BYTES * PRIVATE_BYTES;
        let mut writers: Vec<_> = (self.outbound.iter_mut().zip(is_peer))
            .filter_map(|(outbound, is_peer)| is_peer.then_some(&mut outbound.writer))
            .collect();
        M::Writer::append_to_all(
            &mut writers,
            payload_words(shared),
            |flit, body| payload.read(flit * FLIT_BYTES, body),
            || peers.iter().for_each(|&peer| self.medium.published(peer)),
        );
        for peer in peers {
            self.append_rest(peer, payload, shared, None);
            self.count_sent(envelope);
        }
    }
}
