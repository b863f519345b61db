//! What the links of a rank keep in shared memory, beside its inboxes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use undying_os::fail_point;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::{StreamId, StreamReader, StreamWriter};
use undying_protocol::{Incarnation, Position, Rank};

use crate::volume::{number_of, start_of};
use crate::{Host, Reader, SEGMENT_BYTES, VolumeId, Writer};

/// A report is a daemon's incarnation above this many bits of a segment's number.
const NUMBER_BITS: u32 = 36;
/// Writers look for reusable slots again each time that a peer has consumed this many segments.
const SEGMENTS_PER_SEARCH: u64 = 16;

fn position_in(report: u64) -> Position {
    start_of(report % (1 << NUMBER_BITS))
}

impl Host {
    /// How far `peer`, on another host, has said that it consumed the stream of `sender`.
    fn report(&self, peer: Rank, sender: Rank) -> &AtomicU64 {
        &self.row(self.daemon_part(sender).start, 3)[peer.index()]
    }

    pub fn note_report(&self, peer: Rank, by: Incarnation, sender: Rank, consumed: Position) {
        let report = u64::from(by.0) << NUMBER_BITS | number_of(consumed);
        let word = self.report(peer, sender);
        if word.load(Relaxed) < report
            && word.fetch_max(report, SeqCst) / SEGMENTS_PER_SEARCH != report / SEGMENTS_PER_SEARCH
        {
            self.trim_epoch().fetch_add(1, SeqCst);
        }
    }

    /// A report counts only until its daemon is replaced, so a late one holds for nothing.
    pub(crate) fn reported_by_current(&self, peer: Rank, sender: Rank) -> Option<Position> {
        if self.holds_log_of(peer) {
            return None;
        }
        let report = self.report(peer, sender).load(SeqCst);
        let current = u64::from(self.orders(peer).daemon_incarnation.load(SeqCst));
        (report != 0 && report >> NUMBER_BITS >= current).then(|| position_in(report))
    }

    pub(crate) fn forget_report(&self, peer: Rank, sender: Rank) {
        if !self.holds_log_of(peer) {
            self.report(peer, sender).store(0, SeqCst);
        }
    }

    /// Good for pacing a sender, but not for trimming: the peer may have gone back since.
    pub(crate) fn last_known_consumed(&self, peer: Rank, sender: Rank) -> Position {
        let report = (!self.holds_log_of(peer)).then(|| self.report(peer, sender).load(Relaxed));
        let report = report.filter(|&report| report != 0);
        report.map_or_else(|| Position(self.consumed(peer, sender).load(Relaxed)), position_in)
    }

    /// Whether `source` should hear that its stream was consumed from `before` up to `now`.
    pub fn is_worth_reporting(&self, source: Rank, before: Position, now: Position) -> bool {
        number_of(before) < number_of(now) && !self.holds_log_of(source)
    }

    /// One bit for each peer.
    fn alerts(&self, rank: Rank) -> &[AtomicU64] {
        &self.row(self.daemon_part(rank).start, 4)[..self.settings.ranks.div_ceil(64) as usize]
    }

    /// Tells the daemon of `rank`, which is this process's own, that there is news for `peer`.
    #[inline]
    pub fn alert_daemon(&self, rank: Rank, peer: Rank) {
        self.alerts(rank)[peer.index() / 64].fetch_or(1 << (peer.0 % 64), SeqCst);
        self.wake_daemon(rank);
    }

    /// The peers that the daemon has been alerted to since it last asked.
    pub fn take_alerts(&self, rank: Rank) -> impl Iterator<Item = Rank> {
        let words = self.alerts(rank).iter().zip((0..).step_by(64));
        words.filter(|(word, _)| word.load(SeqCst) != 0).flat_map(|(word, first)| {
            let bits = word.swap(0, SeqCst);
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| Rank(first + bit))
        })
    }
}

impl Writer {
    /// Adds to this inbox what it lacks of all that is kept of the stream of `neighbour`, which has
    /// stopped for good. It may be cut short anywhere, and repeated.
    pub(crate) fn take_over_from(&mut self, neighbour: Rank) {
        let (host, rank) = (self.pool().host.clone(), self.pool().rank);
        let (source, inbox) = (StreamId::To(rank), StreamId::From(neighbour));
        let prologue = host.kept_for_prologue(neighbour, source);
        let mut reader = Reader::new(host.clone(), neighbour, source);
        let mut body = Vec::new();
        let kept = host.kept_segments(neighbour).into_iter();
        for (_, start) in kept.filter(|&(stream, _)| stream == source.index()) {
            let end = start.plus(SEGMENT_BYTES);
            let is_discarded = || {
                let gone = host.announced(neighbour, source).min(host.floor(neighbour, source));
                prologue <= start && end <= gone
            };
            if end <= self.tail() || is_discarded() {
                continue;
            }
            reader = reader.up_to(end);
            let copied = Host::catch_loss(|| {
                // The inbox may be the longer of the two, so its tail is no place to start reading.
                let mut at = start;
                while let Some(record) = reader.record(at) {
                    at = record.end();
                    if record.start >= self.tail() {
                        let size = record.word.body_size();
                        reader.view(record.body(), size, |bytes| bytes.clone_into(&mut body));
                        self.skip_to(record.start);
                        self.append(record.word, |room| room.copy_from_slice(&body));
                    }
                }
            });
            // The neighbour's daemon may still be freeing disk.
            if let Some(reason) = copied.err().filter(|_| !is_discarded()) {
                (host.on_loss)(&reason);
            }
            fail_point::reach("neighbour-copying");
        }
        // No recovery may count on what was never copied.
        let discarded = host.volume(rank, VolumeId::Inbox).discarded(inbox);
        discarded.fetch_max(host.announced(neighbour, source).0, SeqCst);
        host.waived(rank, inbox).fetch_max(host.given_up(neighbour, source).0, SeqCst);
    }
}
