//! The daemon's side of lending: a rank that is inside an MPI call drives its sockets itself.
//!
//! Both keep a descriptor. While the rank polls, the daemon stops listening to the socket, and looks
//! every [`GLANCE`] whether the rank still does. So an MPI call costs no message between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use undying_log::{Desk, Mirror, Turn};
use undying_os::fail_point;
use undying_protocol::link::{Connection, LinkError};
use undying_protocol::{Incarnation, Rank};

use crate::handover::{Counter, Request};
use crate::peers::Peers;
use crate::socket::Socket;
use crate::station::Station;

const GLANCE: Duration = Duration::from_millis(2);
/// Between looks at a rank that stands still in the middle of its turn.
const LONGEST_GLANCE: Duration = Duration::from_millis(250);
/// A link is offered once the daemon has moved something on it this many times.
const MOVES_BEFORE_OFFER: u32 = 4;

pub struct Lender {
    station: Station,
    counter: Counter,
    last_permit: u64,
    /// By the connections' keys: the permit of each that has been lent, and the moves of each.
    permits: BTreeMap<usize, u64>,
    moves: BTreeMap<usize, u32>,
    /// The connections that are left to the rank.
    muted: BTreeSet<usize>,
    /// Those that could not be driven, because the rank was in the middle of its turn.
    put_off: BTreeSet<usize>,
    glance_at: Option<Instant>,
    glance: Duration,
}

impl Lender {
    pub fn new(
        station: Station,
        incarnation: Incarnation,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Lender> {
        station.desk().is_watching.store(false, SeqCst);
        Ok(Lender {
            counter: Counter::open(station.desk(), registry, token)?,
            last_permit: u64::from(incarnation.0) << 32,
            permits: BTreeMap::new(),
            moves: BTreeMap::new(),
            muted: BTreeSet::new(),
            put_off: BTreeSet::new(),
            glance_at: None,
            glance: GLANCE,
            station,
        })
    }

    fn desk(&self) -> &Desk {
        self.station.desk()
    }

    pub fn poll_request(&self) -> Option<Request> {
        self.counter.accept(self.desk())
    }

    /// Answers with the connection at `key`, which is its link's.
    pub fn grant(
        &mut self,
        request: Request,
        key: usize,
        connection: &mut Connection<Socket>,
        inbox: &mut Mirror,
    ) {
        let Some(channel) = connection.channel() else { return };
        let permit = *self.permits.entry(key).or_insert_with(|| {
            self.last_permit += 1;
            inbox.lend(self.last_permit, channel);
            self.last_permit
        });
        request.answer(permit, &connection.socket);
        fail_point::reach("socket-lent");
    }

    /// Drives a connection, in its turn if it is lent. True if it should be driven again at once.
    pub fn drive(
        &mut self,
        key: usize,
        connection: &mut Connection<Socket>,
        peers: &mut Peers,
        staging: &mut [u8],
        registry: &Registry,
    ) -> io::Result<bool> {
        let current = connection.peer.filter(|peer| peers[peer.index()].connection == Some(key));
        let (Some(peer), Some(&permit)) = (current, self.permits.get(&key)) else {
            let moved = connection.pump(key, peers, Instant::now, staging, &self.station)?;
            match current.or(connection.peer) {
                Some(peer) if !peers[peer.index()].inbox.is_settled() => self.put_off(key),
                Some(peer) if moved && connection.deadline().is_none() => self.offer(key, peer),
                _ => {}
            }
            return Ok(moved);
        };
        let is_borrowed = self.desk().is_borrowed(permit);
        let is_left_to_rank = is_borrowed && self.watch();
        connection.socket.mute(is_left_to_rank, registry)?;
        _ = if is_left_to_rank { self.muted.insert(key) } else { self.muted.remove(&key) };

        let inbox = &mut peers[peer.index()].inbox;
        match inbox.take_for_daemon() {
            Turn::Busy => {
                self.put_off(key);
                return Ok(false);
            }
            Turn::Taken if inbox.loan().is_damaged.load(Relaxed) => Err(LinkError::Damaged)?,
            Turn::Taken if !inbox.loan().is_broken.load(Relaxed) => {}
            Turn::Taken | Turn::Abandoned => Err(io::ErrorKind::ConnectionAborted)?,
        }
        // After an error the turn is not ended, so the rank keeps off until the loan is revoked.
        *connection.channel().expect("only an open connection is lent") = inbox.begin_turn();
        let moved = connection.pump(key, peers, Instant::now, staging, &self.station)?;
        fail_point::reach("lender-in-turn");
        let inbox = &peers[peer.index()].inbox;
        inbox.loan().has_backlog.store(connection.has_backlog(), Relaxed);
        inbox.end_turn(connection.channel().expect("it stays open"));
        if moved && !is_borrowed {
            self.offer(key, peer);
        }
        Ok(moved && !is_left_to_rank)
    }

    fn offer(&mut self, key: usize, peer: Rank) {
        let moves = self.moves.entry(key).or_default();
        *moves = moves.saturating_add(1);
        if *moves >= MOVES_BEFORE_OFFER {
            self.desk().offer.store(peer.0 + 1, Relaxed);
        }
    }

    /// Whether the rank is polling. If so, it will wake the daemon when it steps back.
    fn watch(&mut self) -> bool {
        if self.desk().is_away() {
            return false;
        }
        self.desk().is_watching.store(true, SeqCst);
        self.glance = GLANCE;
        self.look_again();
        !self.desk().is_away()
    }

    fn put_off(&mut self, key: usize) {
        self.put_off.insert(key);
        self.look_again();
    }

    fn look_again(&mut self) {
        let due = Instant::now() + self.glance;
        self.glance_at = Some(self.glance_at.map_or(due, |earlier| earlier.min(due)));
    }

    /// Adds to `busy` the connections that the daemon must see to again.
    pub fn take_back(&mut self, busy: &mut BTreeSet<usize>) {
        let is_due = self.glance_at.take_if(|due| *due <= Instant::now()).is_some();
        let desk = self.station.desk();
        if is_due {
            desk.doubt();
            self.glance = match self.put_off.is_empty() || !desk.is_away() {
                true => GLANCE,
                false => LONGEST_GLANCE.min(2 * self.glance),
            };
            busy.extend(self.muted.iter().filter(|key| !desk.is_borrowed(self.permits[key])));
        }
        // Whatever wakes the daemon may be the end of the turn that held these up.
        busy.append(&mut self.put_off);
        if !desk.is_watching.load(Relaxed) {
            return;
        }
        if desk.is_away() {
            desk.is_watching.store(false, SeqCst);
            busy.extend(self.permits.keys());
        } else if is_due {
            self.look_again();
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.glance_at
    }

    pub fn handle_closed(&mut self, key: usize) {
        self.permits.remove(&key);
        self.moves.remove(&key);
        self.muted.remove(&key);
        self.put_off.remove(&key);
    }
}
