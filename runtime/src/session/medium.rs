//! The endpoint's view of the host's shared memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use undying_log::{Board, Host, Orders, Pool, Reader, Signals, VolumeId, Writer};
use undying_protocol::control::Report;
use undying_protocol::endpoint::{BulkCopy, Medium};
use undying_protocol::ledger::Ledger;
use undying_protocol::message::Header;
use undying_protocol::notes::Deed;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Divergence, Position, Rank};
use undying_tether::Tether;

use super::carrying::Carrier;
use super::contiguous::{past_cache, through_cache};
use super::notes::Timeline;
use super::sockets::Sockets;

pub struct SharedLog {
    host: &'static Arc<Host>,
    /// `None` for a program that was started without a launcher.
    pub(super) tether: Option<&'static Tether>,
    pub(super) rank: Rank,
    pub(super) board: &'static Board,
    pub(crate) notebook: undying_log::Notebook<'static>,
    pub(super) signals: &'static Signals,
    orders: &'static Orders,
    pub(super) pool: Arc<Pool>,
    /// The signals of each peer that reads this rank's log in place.
    neighbours: Vec<Option<&'static Signals>>,
    carrier: Option<Box<Carrier>>,
    pub(super) sockets: Sockets,
    /// How much may be read from one log before a snapshot is wanted: its owner cannot trim without one.
    lap_bytes: u64,
    /// Since [`SharedLog::take_traffic`]: what has been read from each rank's log, and what had been logged
    /// by then.
    read_bytes: Vec<u64>,
    logged_before: u64,
    /// The host has more ranks than cores.
    pub(super) crowded: bool,
    /// Both the process's own replay and that of its messages follow the main thread's order.
    pub(super) in_step: bool,
    /// Whether the process's own replay may still be under way.
    pub(super) recovering: bool,
    pub(super) timeline: Option<Timeline>,
    /// The receiver and size of the last message, until the log is ready for another like it.
    pub(super) last_sent: Option<(Rank, usize)>,
    /// Only the prologue is being replayed: the log after it is not to be read, and may be gone.
    pub(super) before_jump: bool,
}

impl SharedLog {
    pub(super) fn new(
        host: &'static Arc<Host>,
        rank: Rank,
        tether: Option<&'static Tether>,
    ) -> SharedLog {
        SharedLog {
            host,
            tether,
            rank,
            board: host.board(rank),
            notebook: host.notebook(rank),
            signals: host.signals(rank),
            orders: host.orders(rank),
            pool: Pool::new(host.clone(), rank, VolumeId::Messages),
            neighbours: Vec::new(),
            carrier: None,
            sockets: Sockets::default(),
            lap_bytes: u64::MAX,
            read_bytes: vec![0; host.settings.ranks as usize],
            logged_before: 0,
            crowded: false,
            in_step: rustix::thread::gettid() == rustix::process::getpid(),
            recovering: false,
            last_sent: None,
            timeline: host.settings.record.then(|| Timeline::new(host.notebook(rank))),
            before_jump: host.board(rank).jumping.load(Relaxed),
        }
    }

    /// A reader of what this rank knows as `name`.
    fn read(&self, name: StreamId, owner: Rank, stream: StreamId) -> Reader {
        let limit =
            if self.before_jump { self.host.prologue_end(self.rank, name) } else { Position::END };
        Reader::new(self.host.clone(), owner, stream).up_to(limit)
    }

    #[inline]
    pub(super) fn neighbour(&self, peer: Rank) -> Option<&'static Signals> {
        self.neighbours[peer.index()]
    }

    #[inline(never)]
    fn send_over_link(&mut self, peer: Rank) {
        if !self.sockets.send(peer) {
            self.host.alert_daemon(self.rank, peer);
        }
    }

    #[inline(never)]
    fn carry_to(&mut self, peer: Rank) -> Option<Vec<u8>> {
        let carrier = self.carrier.as_mut().filter(|_| !self.host.is_here(peer))?;
        // It may have left only just now.
        self.neighbours[peer.index()] = None;
        carrier.parcel_for(peer)
    }

    /// The bytes logged since the last call, or read from one log, whichever is more.
    pub(super) fn take_traffic(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.logged_before, self.pool.taken_bytes());
        self.read_bytes.iter_mut().map(std::mem::take).fold(self.logged_before - before, u64::max)
    }

    pub(super) fn want_snapshot_after(&mut self, bytes: u64) {
        self.lap_bytes = bytes.saturating_add(self.read_bytes.iter().copied().max().unwrap_or(0));
        self.pool.want_snapshot_after(bytes);
        undying_recorder::want_snapshot_after(bytes);
    }
}

impl Medium for SharedLog {
    type Reader = Reader;
    type Writer = Writer;

    fn incoming(&mut self, source: Rank) -> Reader {
        let (owner, stream) = self.host.incoming(self.rank, source);
        self.read(StreamId::From(source), owner, stream)
    }

    fn reader(&mut self, stream: StreamId) -> Reader {
        self.read(stream, self.rank, stream)
    }

    fn writer(&mut self, stream: StreamId) -> Writer {
        Writer::new(self.pool.clone(), stream)
    }

    #[inline(always)]
    fn parcel_for(&mut self, peer: Rank) -> Option<Vec<u8>> {
        self.carrier.is_some().then(|| self.carry_to(peer))?
    }

    fn forget_routes(&mut self) {
        let (host, rank) = (self.host, self.rank);
        let signals = |peer| (!host.is_linked(rank, peer)).then(|| host.signals(peer));
        self.neighbours = host.ranks().map(signals).collect();
        self.carrier = self.tether.and_then(Carrier::new);
    }

    /// A socket takes its bytes at once, and is quicker if they are still in the cache.
    #[inline]
    fn bulk_copy(&self) -> BulkCopy {
        if self.host.uses_sockets() { through_cache } else { past_cache }
    }

    #[inline]
    fn sending(&mut self, header: &Header) {
        self.last_sent = Some((header.envelope.peer, header.size));
        if let Some(timeline) = &mut self.timeline {
            timeline.add(Deed::Sent(*header));
        }
    }

    #[inline]
    fn received(&mut self, header: &Header) {
        if let Some(timeline) = &mut self.timeline {
            timeline.add(if self.recovering {
                Deed::Replayed(*header)
            } else {
                Deed::Received(*header)
            });
        }
    }

    #[inline(always)]
    fn published(&mut self, peer: Rank) {
        if let Some(signals) = self.neighbours[peer.index()] {
            match self.crowded {
                true => signals.messages.ring(),
                false => signals.messages.ring_hastily(),
            }
            // The neighbour may have left since this call began.
            if !(self.host.settings.several_hosts && self.host.is_linked(self.rank, peer)) {
                return self.sockets.note_send_to_neighbour();
            }
        }
        self.send_over_link(peer);
    }

    #[inline]
    fn published_part(&mut self, peer: Rank, tail: Position) {
        let size = self.last_sent.map_or(0, |(_, size)| size);
        if self.neighbours[peer.index()].is_some() || !self.sockets.gathers(peer, size, tail) {
            self.published(peer);
        }
    }

    fn logged_sends(&self) -> u64 {
        self.board.sends.load(Relaxed)
    }

    #[inline]
    fn sent(&mut self, count: u64) {
        if count > self.board.sends.load(Relaxed) {
            self.board.sends.store(count, Relaxed);
        }
        if count == self.orders.trip_at.load(Relaxed) {
            self.tether.map(|tether| tether.ask(Report::Tripped));
        }
    }

    fn consumed(&mut self, source: Rank, position: Position) {
        let consumed = self.host.consumed(self.rank, source);
        let before = Position(consumed.swap(position.0, std::sync::atomic::Ordering::SeqCst));
        if self.host.is_worth_reporting(source, before, position)
            && !self.sockets.send_later(source)
        {
            self.host.alert_daemon(self.rank, source);
        }
        let owner = if self.neighbour(source).is_some() { source } else { self.rank };
        let read = &mut self.read_bytes[owner.index()];
        *read += position.0.saturating_sub(before.0);
        if *read >= self.lap_bytes {
            self.lap_bytes = u64::MAX;
            self.signals.snapshot_wanted.store(true, Relaxed);
        }
        if self.tether.is_none() {
            self.host.publish_snapshot(self.rank, &RecoveryPoint::default());
        }
    }

    #[inline]
    fn process_is_replaying(&self) -> bool {
        self.recovering && (self.before_jump || self.in_step && undying_recorder::is_replaying())
    }

    fn may_lose_host(&self) -> bool {
        self.host.settings.several_hosts
    }

    fn is_before_jump(&self) -> bool {
        self.before_jump
    }

    fn holds_every_message(&self) -> bool {
        self.before_jump || !self.board.from_line.load(Relaxed)
    }

    fn diverged(&mut self, divergence: Divergence) {
        self.tether.expect("only a rank of a job is replayed").diverged(divergence);
    }
}
