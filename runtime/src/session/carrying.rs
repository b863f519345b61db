//! Sending a host's determinants ahead of a message that leaves it.

use undying_log::{Courier, Cutter, Delivered};
use undying_protocol::Rank;
use undying_protocol::control::{self, Report};
use undying_protocol::custody::MOST_CARRIED;
use undying_tether::Tether;

pub(super) struct Carrier {
    tether: &'static Tether,
    courier: Courier,
    /// By peer.
    delivered: Vec<Delivered>,
}

impl Carrier {
    /// `None` on a job's only host.
    pub fn new(tether: &'static Tether) -> Option<Box<Carrier>> {
        let host = &tether.host;
        host.settings.several_hosts.then(|| {
            let courier = Courier::new(host.clone(), Cutter::Rank);
            let delivered = host.ranks().map(|_| Delivered::default()).collect();
            Box::new(Carrier { tether, courier, delivered })
        })
    }

    /// The encoded parcel that must precede a message to `peer`, which is on another host.
    #[inline]
    pub fn parcel_for(&mut self, peer: Rank) -> Option<Vec<u8>> {
        self.courier.has_news_for(&self.delivered[peer.index()]).then(|| self.pack(peer))?
    }

    #[inline(never)]
    fn pack(&mut self, peer: Rank) -> Option<Vec<u8>> {
        let Some(parcel) = self.courier.pack(&mut self.delivered[peer.index()], MOST_CARRIED)
        else {
            self.tether.ask(Report::KeepDeterminants);
            return None;
        };
        (!parcel.pieces.is_empty()).then(|| control::encode(&parcel.pieces).expect("it is small"))
    }
}
