//! The rank's side of lending: driving the busiest links without a hop through the daemon.
//!
//! The daemon can always do what is not done here, so nothing in this file fails or waits. Dropping
//! a borrower closes its descriptors and touches nothing shared, as a fork of the rank must.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use undying_log::{Host, MAX_LOANS, Mirror, Pool, Reader, VolumeId};
use undying_os::{descriptor, fail_point};
use undying_protocol::link::{Channel, Inbox, LinkError, STAGING_BYTES};
use undying_protocol::stream::StreamId;
use undying_protocol::{Incarnation, Rank};

use crate::handover::Asking;
use crate::socket::{Wire, shut_down};
use crate::station::Station;

/// How many sends may go by without a look at what has come.
const SENDS_PER_POLL: u64 = 32;
/// A loan makes way for another once this many turns have been taken at the others.
const TURNS_BEFORE_STALE: u64 = 4096;
/// The first sends of a burst leave at once, so that an exchange of halos overlaps with computing.
const PROMPT_SENDS: u32 = 3;
/// The others share a write while the last one is this recent: the time of a few writes.
const BURST_PATIENCE: Duration = Duration::from_micros(20);

struct Borrowed {
    peer: Rank,
    socket: OwnedFd,
    sent: Reader,
    inbox: Mirror,
    /// Something was held back, or could not be sent because it was the daemon's turn.
    is_owed: bool,
    /// How many sends of this burst have left at once, and when the last one had.
    burst: (u32, Duration),
    last_turn: u64,
}

impl Borrowed {
    fn has_backlog(&self) -> bool {
        self.is_owed || self.inbox.loan().has_backlog.load(Relaxed)
    }
}

pub struct Borrower {
    station: Station,
    incarnation: Incarnation,
    inboxes: Arc<Pool>,
    /// In the order of the desk's list.
    loans: Vec<Borrowed>,
    asking: Option<Asking>,
    /// After a request has failed, this many offers are ignored, and twice as many after the next.
    ignoring: u32,
    failures: u32,
    turns: u64,
    sends: u64,
    staging: Box<[u8]>,
}

impl Borrower {
    /// For the process that is now the rank.
    pub fn new(host: Arc<Host>, rank: Rank) -> Borrower {
        let mut borrower = Borrower {
            incarnation: host.board(rank).started().incarnation,
            inboxes: Pool::new(host.clone(), rank, VolumeId::Inbox),
            station: Station { host, rank },
            loans: Vec::new(),
            asking: None,
            ignoring: 0,
            failures: 0,
            turns: 0,
            sends: 0,
            staging: vec![0; STAGING_BYTES].into(),
        };
        borrower.give_back();
        borrower
    }

    fn index_of(&self, peer: Rank) -> Option<usize> {
        self.loans.iter().position(|loan| loan.peer == peer)
    }

    pub fn has(&self, peer: Rank) -> bool {
        self.index_of(peer).is_some()
    }

    /// A daemon that is watching sees to every loan when the rank stops polling.
    fn is_watched(&self) -> bool {
        fence(SeqCst);
        self.station.desk().is_watching.load(SeqCst)
    }

    /// Leaves what there is for `peer` to the next send or poll, or else to the daemon.
    #[inline]
    pub fn send_later(&mut self, peer: Rank) {
        match self.index_of(peer).filter(|_| self.is_watched()) {
            Some(index) => self.loans[index].is_owed = true,
            None => self.send(peer),
        }
    }

    /// Sends one of several messages that [`Borrower::end_bursts`] will follow. A write costs as much
    /// as logging hundreds of small messages, so those that come faster than writes share one.
    #[inline]
    pub fn send_in_burst(&mut self, peer: Rank, now: impl Fn() -> Duration) {
        let Some(index) = self.index_of(peer) else { return self.send(peer) };
        let (sends, written_at) = self.loans[index].burst;
        if sends >= PROMPT_SENDS && now() < written_at + BURST_PATIENCE {
            return self.send_later(peer);
        }
        self.send(peer);
        if let Some(index) = self.index_of(peer) {
            self.loans[index].burst = (sends.saturating_add(1), now());
        }
    }

    /// Sends all that was held back.
    pub fn end_bursts(&mut self) {
        self.loans.iter_mut().for_each(|loan| loan.burst.0 = 0);
        // A send may end any number of loans.
        for index in (0..self.loans.len()).rev() {
            if let Some(loan) = self.loans.get(index).filter(|loan| loan.is_owed) {
                self.send(loan.peer);
            }
        }
    }

    /// Sends what there is for `peer`, or has the daemon do so.
    #[inline]
    pub fn send(&mut self, peer: Rank) {
        let index = self.index_of(peer);
        if let Some(index) = index {
            self.take_turn(index, PollFlags::OUT);
        }
        self.sends += 1;
        let loan = index.and_then(|index| self.loans.get(index)).filter(|loan| loan.peer == peer);
        let has_backlog = loan.map(Borrowed::has_backlog);
        if has_backlog.is_none_or(|has_backlog| has_backlog && !self.is_watched()) {
            self.station.host.alert_daemon(self.station.rank, peer);
        }
        if has_backlog == Some(true) || self.sends.is_multiple_of(SENDS_PER_POLL) {
            self.poll();
        }
    }

    /// Moves what can be moved on every borrowed socket. True if there was anything.
    #[inline]
    pub fn poll(&mut self) -> bool {
        if self.asking.is_some() || self.station.desk().offer.load(Relaxed) != 0 {
            self.borrow_more();
        }
        let Some(first) = self.loans.first() else { return false };
        self.station.desk().note_polling();
        let count = self.loans.len();
        // Reading an only socket costs no more than asking whether it can be read.
        if count == 1 && !first.has_backlog() {
            return self.take_turn(0, PollFlags::IN);
        }
        let mut polled: [_; MAX_LOANS] =
            std::array::from_fn(|_| PollFd::new(&first.socket, PollFlags::empty()));
        for (polled, loan) in polled.iter_mut().zip(&self.loans) {
            let out = if loan.has_backlog() { PollFlags::OUT } else { PollFlags::empty() };
            *polled = PollFd::new(&loan.socket, PollFlags::IN | out);
        }
        if rustix::event::poll(&mut polled[..count], Some(&Timespec::default())).unwrap_or(0) == 0 {
            return false;
        }
        let ready = polled.map(|polled| polled.revents());
        // Backwards, because a loan that ends gives its place to the last.
        let ready = (0..count).rev().map(|index| (index, ready[index]));
        ready.fold(false, |moved, (index, ready)| {
            (!ready.is_empty() && self.take_turn(index, ready)) | moved
        })
    }

    /// Leaves the sockets to the daemon until the next [`Borrower::poll`].
    pub fn step_back(&self) {
        if self.station.desk().step_back() {
            self.station.host.wake_daemon(self.station.rank);
        }
    }

    /// Closes every descriptor. The links go on, and busy ones are offered again.
    pub fn give_back(&mut self) {
        self.asking = None;
        (0..self.loans.len()).rev().for_each(|index| self.end_loan(index));
        self.list_loans();
        self.step_back();
    }

    fn list_loans(&self) {
        for (index, word) in self.station.desk().borrowed.iter().enumerate() {
            word.store(self.loans.get(index).map_or(0, |loan| loan.inbox.permit()), SeqCst);
        }
    }

    fn end_loan(&mut self, index: usize) {
        let peer = self.loans.swap_remove(index).peer;
        self.list_loans();
        self.station.host.alert_daemon(self.station.rank, peer);
    }

    /// Sends if `ready` has `OUT`, and receives if it has anything else. True if anything moved.
    #[inline]
    fn take_turn(&mut self, index: usize, ready: PollFlags) -> bool {
        let borrowed = &mut self.loans[index];
        self.turns += 1;
        borrowed.last_turn = self.turns;
        let loan = self.station.host.loan(self.station.rank, borrowed.peer);
        let has_turn = loan.take_for_rank(self.incarnation);
        if loan.permits(borrowed.inbox.permit()) {
            if !has_turn {
                borrowed.is_owed |= ready.contains(PollFlags::OUT);
                return false;
            }
            let mut channel = borrowed.inbox.begin_turn();
            match transfer(borrowed, &mut channel, ready, &mut self.staging, &self.station) {
                Ok(moved) => {
                    borrowed.inbox.end_turn(&channel);
                    return moved;
                }
                Err(error) => {
                    loan.is_broken.store(true, Relaxed);
                    loan.is_damaged
                        .store(LinkError::of(&error) == Some(LinkError::Damaged), Relaxed);
                }
            }
        }
        if has_turn {
            loan.end_turn();
        }
        // The daemon that lent it may be dead, and then nobody else will tell the peer.
        shut_down(&borrowed.socket);
        self.end_loan(index);
        false
    }

    #[cold]
    fn borrow_more(&mut self) {
        if self.try_to_borrow().is_err() {
            (self.asking, self.ignoring) = (None, 1 << self.failures);
            self.failures = (self.failures + 1).min(20);
        }
    }

    fn try_to_borrow(&mut self) -> io::Result<()> {
        if let Some(asking) = &self.asking {
            if let Some((permit, socket)) = asking.poll()? {
                let Station { host, rank } = &self.station;
                let peer = asking.peer;
                self.loans.push(Borrowed {
                    peer,
                    socket,
                    sent: Reader::new(host.clone(), *rank, StreamId::To(peer)),
                    inbox: Mirror::new(self.inboxes.clone(), peer, permit),
                    is_owed: false,
                    burst: Default::default(),
                    last_turn: self.turns,
                });
                (self.asking, self.failures) = (None, 0);
                fail_point::reach("socket-borrowed");
                self.list_loans();
            }
            return Ok(());
        }
        let offer = self.station.desk().offer.swap(0, Relaxed).checked_sub(1);
        let Some(peer) = offer.map(Rank).filter(|&peer| !self.has(peer)) else { return Ok(()) };
        self.turns += 1;
        if self.ignoring > 0 {
            self.ignoring -= 1;
        } else if self.make_room() {
            self.asking = Some(Asking::new(self.station.desk(), peer)?);
        }
        Ok(())
    }

    fn make_room(&mut self) -> bool {
        if self.loans.len() < MAX_LOANS.min(descriptor::high_sockets()) {
            return true;
        }
        let is_stale = |loan: &Borrowed| self.turns - loan.last_turn > TURNS_BEFORE_STALE;
        self.loans.iter().position(is_stale).map(|index| self.end_loan(index)).is_some()
    }
}

#[inline]
fn transfer(
    Borrowed { socket, sent, inbox, is_owed, .. }: &mut Borrowed,
    channel: &mut Channel,
    ready: PollFlags,
    staging: &mut [u8],
    station: &Station,
) -> io::Result<bool> {
    let (mut wire, mut moved) = (Wire::new(&*socket), false);
    if ready.contains(PollFlags::OUT) {
        let is_done = loop {
            let sent = channel.send(&mut wire, sent, inbox.tail(), station)?;
            moved |= sent.any;
            if sent.all || !sent.any || !wire.took_all {
                break sent.all;
            }
        };
        *is_owed = false;
        inbox.loan().has_backlog.store(!is_done, Relaxed);
        fail_point::reach("borrower-sent");
    }
    if ready != PollFlags::OUT {
        let tail = inbox.tail();
        // The rest of a frame is usually there already, and nobody can use its beginning.
        while channel.receive(&mut wire, inbox, staging, station)? {
            moved = true;
            if inbox.tail() != tail || !channel.is_within_frame() {
                break;
            }
        }
        if !moved {
            inbox.warm();
        }
        fail_point::reach("borrower-received");
    }
    Ok(moved)
}
