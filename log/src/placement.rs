//! Which ranks are on this host, and how to reach the others.
//!
//! Ranks that were started together form a cohort, and read one another's logs in place. A rank
//! that arrives later keeps its sockets, so that those which are running need not change.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use undying_protocol::Rank;
use undying_protocol::control::Transport;

use crate::Host;

/// The most addresses at which a host is tried.
pub const MAX_ADDRESSES: usize = 4;
const ELSEWHERE: u32 = u32::MAX;

/// Part of a rank's orders. All zeros is a rank of the first cohort, reached over loopback.
#[repr(C)]
pub struct Whereabouts {
    cohort: AtomicU32,
    /// Its log is here, but it is not: it has yet to start, or has stopped here for good.
    absent: AtomicBool,
    addresses: [[AtomicU64; 2]; MAX_ADDRESSES],
}

impl Whereabouts {
    /// Makes the host hold the rank's log, which is still to be loaded.
    pub fn expect(&self, cohort: u32) {
        self.absent.store(true, SeqCst);
        self.cohort.store(cohort, SeqCst);
    }

    pub fn set_elsewhere(&self) {
        self.cohort.store(ELSEWHERE, SeqCst);
    }

    /// Best first. They change only while the daemon's port is 0.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let bits = |[high, low]: &[AtomicU64; 2]| {
            u128::from(high.load(SeqCst)) << 64 | u128::from(low.load(SeqCst))
        };
        let known = self.addresses.iter().map(bits).take_while(|&bits| bits != 0);
        known.map(|bits| Ipv6Addr::from_bits(bits).to_canonical())
    }

    pub fn set_addresses(&self, addresses: &[IpAddr]) {
        for (index, [high, low]) in self.addresses.iter().enumerate() {
            let bits = match addresses.get(index) {
                Some(IpAddr::V4(address)) => address.to_ipv6_mapped().to_bits(),
                Some(IpAddr::V6(address)) => address.to_bits(),
                None => 0,
            };
            high.store((bits >> 64) as u64, SeqCst);
            low.store(bits as u64, SeqCst);
        }
    }
}

impl Host {
    fn cohort(&self, rank: Rank) -> Option<u32> {
        Some(self.orders(rank).whereabouts.cohort.load(SeqCst)).filter(|&it| it != ELSEWHERE)
    }

    /// Whether the rank's own streams are in this host's memory.
    pub fn holds_log_of(&self, rank: Rank) -> bool {
        self.cohort(rank).is_some()
    }

    #[inline]
    pub fn is_here(&self, rank: Rank) -> bool {
        self.holds_log_of(rank) && !self.orders(rank).whereabouts.absent.load(SeqCst)
    }

    /// For a rank whose log the host holds.
    pub fn set_here(&self, rank: Rank, is_here: bool) {
        self.orders(rank).whereabouts.absent.store(!is_here, SeqCst);
        self.gates().census.fetch_add(1, SeqCst);
        self.note_new_determinants();
    }

    pub fn ranks_here(&self) -> impl Iterator<Item = Rank> + Clone {
        self.ranks().filter(|&rank| self.is_here(rank))
    }

    /// Whether more ranks want the host's cores than it has.
    pub fn is_crowded(&self) -> bool {
        let ranks = self.ranks_here().count() as u64 + self.gates().strangers.load(SeqCst);
        ranks > self.settings.cores.into()
    }

    /// The rank's place among those that are here. Ranks that arrived later come last.
    pub fn local_index(&self, rank: Rank) -> usize {
        let place = |rank| (self.cohort(rank), rank);
        self.ranks_here().filter(|&other| place(other) < place(rank)).count()
    }

    /// Whether `rank` reads the messages of `source` from its log, and not from an inbox.
    pub fn reads_in_place(&self, rank: Rank, source: Rank) -> bool {
        let together = || self.holds_log_of(rank) && self.cohort(rank) == self.cohort(source);
        rank == source || self.settings.transport == Transport::Auto && together()
    }

    /// Whether the messages between `rank`, which is here, and `peer` go through sockets.
    pub fn is_linked(&self, rank: Rank, peer: Rank) -> bool {
        rank != peer && !(self.reads_in_place(rank, peer) && self.is_here(peer))
    }

    /// Whether daemons listen. On several hosts any pair of ranks may come to need a socket.
    pub fn uses_sockets(&self) -> bool {
        self.settings.transport == Transport::Tcp || self.settings.several_hosts
    }
}
