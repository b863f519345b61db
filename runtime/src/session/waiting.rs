//! Waiting: spin while there is a core for each rank, then yield, then sleep.

use std::ops::RangeInclusive;
use std::time::Duration;

use undying_log::{Armed, Grace};
use undying_protocol::endpoint::{Direct, Medium};
use undying_protocol::message::FLIT_BYTES;
use undying_protocol::{Divergence, Pattern};

use super::{Completion, Destination, Guard, Session, Ticket};

/// Idle rounds of each kind. A spin takes tens of nanoseconds, and a yield hundreds.
const SPINS: u32 = 1_000;
const YIELDS_WITH_A_CORE: u32 = 20_000;
const YIELDS_WHEN_CROWDED: u32 = 100;
/// The processor fetches enough for a smaller message by itself, and a larger one passes its caches by.
const WARMED: RangeInclusive<usize> = 256..=FLIT_BYTES;
const WARMINGS_PER_SYSTEM_CALL: u32 = 4;
/// How long a replay waits for another thread to make the call that unblocks this one.
const PATIENCE_WITH_THREADS: Duration = Duration::from_secs(10);

/// How long one call has waited since anything last moved.
#[derive(Default)]
pub(super) struct Idleness {
    rounds: u32,
    armed: Option<Armed>,
    first_sleep: Option<(Duration, Grace)>,
}

impl Guard {
    /// Blocks until `ready` gives a result, which must not depend on when that is.
    #[inline]
    pub fn wait_until<T>(&mut self, mut ready: impl FnMut(&mut Session) -> Option<T>) -> T {
        let mut idleness = Idleness::default();
        let mut moved = true;
        loop {
            if let Some(result) = ready(self) {
                return result;
            }
            match moved {
                true => idleness = Idleness::default(),
                false => self.idle(&mut idleness),
            }
            moved = self.progress();
        }
    }

    /// A blocking receive.
    #[inline(always)]
    pub fn receive(&mut self, pattern: Pattern, mut destination: Destination) -> Completion {
        self.before_blocking();
        let mut idleness = Idleness::default();
        // This is the loop of `wait_until`, spelled out so that the result stays in registers.
        loop {
            match self.endpoint.receive_directly(&pattern, &mut destination) {
                Direct::Done(completion) => {
                    self.life.notes.awaited = None;
                    return completion;
                }
                Direct::MustPost => return self.post_and_wait(pattern, destination),
                Direct::NotYet => self.life.notes.awaited = Some(pattern),
            }
            match self.progress() {
                true => idleness = Idleness::default(),
                false => self.idle(&mut idleness),
            }
        }
    }

    #[inline(never)]
    fn post_and_wait(&mut self, pattern: Pattern, destination: Destination) -> Completion {
        self.life.notes.awaited = None;
        let ticket = self.endpoint.post(pattern, destination);
        self.wait_for(ticket);
        self.endpoint.take(ticket)
    }

    #[inline(never)]
    pub(crate) fn wait_for(&mut self, ticket: Ticket) {
        self.wait_until(|session| session.endpoint.is_done(ticket).then_some(()));
    }

    #[inline]
    fn idle(&mut self, idleness: &mut Idleness) {
        idleness.rounds = idleness.rounds.saturating_add(1);
        if idleness.rounds <= SPINS && !self.endpoint.medium.crowded && !self.life.many_threads {
            self.spin(idleness);
        } else {
            self.rest(idleness);
        }
    }

    /// Spends a round on getting the log ready for the next message, if there is anything to do.
    #[inline]
    fn spin(&mut self, idleness: &mut Idleness) {
        let endpoint = &mut *self.endpoint;
        // What goes into a socket is read on this core, and a round then takes a system call.
        let is_linked = |peer| endpoint.medium.neighbour(peer).is_none();
        let is_warmed =
            |&(peer, size): &_| WARMED.contains(&size) || size > FLIT_BYTES && is_linked(peer);
        if let Some((peer, size)) = endpoint.medium.last_sent.filter(is_warmed) {
            let steps = if is_linked(peer) { WARMINGS_PER_SYSTEM_CALL } else { 1 };
            match (0..steps).all(|_| endpoint.writer_to(peer).warm(size)) {
                true => idleness.rounds -= 1,
                false => endpoint.medium.last_sent = None,
            }
        } else if idleness.rounds == SPINS && endpoint.medium.pool.prepare() {
            idleness.rounds -= 1;
        } else {
            std::hint::spin_loop();
        }
    }

    fn rest(&mut self, idleness: &mut Idleness) {
        if self.snapshot_if_wanted() {
            *idleness = Idleness::default();
            return;
        }
        self.note_rest();
        self.endpoint.medium.sockets.look_next();
        let yields =
            if self.endpoint.medium.crowded { YIELDS_WHEN_CROWDED } else { YIELDS_WITH_A_CORE };
        if idleness.rounds <= yields {
            self.note_core();
            return self.standing_aside(rustix::thread::sched_yield);
        }
        let bell = &self.endpoint.medium.signals.messages;
        // Between arming and sleeping, the caller looks for work once more.
        let Some(armed) = idleness.armed.take() else {
            idleness.armed = Some(bell.arm());
            return;
        };
        self.endpoint.medium.sockets.step_back();
        if self.endpoint.is_bound_by_log() {
            return self.stalled_in_replay(armed);
        }
        if self.endpoint.medium.recovering {
            self.watch_recovery(true);
        }
        self.sleep(armed, &mut idleness.first_sleep);
    }

    /// All that the last incarnation received is in the log, so a replay never has to wait.
    #[cold]
    fn stalled_in_replay(&mut self, armed: Armed) {
        if self.life.many_threads || undying_recorder::has_own_threads() {
            let (bell, since) = (&self.endpoint.medium.signals.messages, super::life::now());
            self.standing_aside(|| bell.sleep(armed, Some(PATIENCE_WITH_THREADS)));
            if super::life::now() - since < PATIENCE_WITH_THREADS {
                return;
            }
        }
        let found = "a wait for a message that it had not needed";
        self.endpoint.medium.diverged(Divergence::new(
            "a blocking call",
            "that the rank went on",
            found,
        ));
    }

    /// A program that polls in a loop must not keep its sender off the core.
    pub(super) fn after_empty_poll(&mut self) {
        self.note_empty_poll();
        if self.endpoint.medium.crowded {
            self.standing_aside(rustix::thread::sched_yield);
        }
    }
}
