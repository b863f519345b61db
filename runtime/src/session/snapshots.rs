//! Taking a snapshot of the whole rank, and going on from one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use undying_checkpoint::policy::{self, Cost, Schedule};
use undying_checkpoint::{Footprint, Forked, PendingSignals, Unfit, Unsharing};
use undying_os::{fail_point, process};
use undying_protocol::control::Report;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_tether::Tether;

use super::Session;
use super::life::now;

const PAGE_BYTES: u64 = 4096;
/// From one snapshot to the next, the pause is believed to at most double and grow by this.
const PAUSE_GROWTH: Duration = Duration::from_millis(5);
const TRAFFIC_KEPT: f64 = 15.0 / 16.0;
/// A rank that is unfit this many times in a row is likely to stay so, and the user is told.
const REFUSALS_BEFORE_NOTICE: u32 = 2;

#[derive(Default)]
pub(super) struct Snapshots {
    /// The page faults counted just after the last snapshot, if there is one.
    faults: Option<u64>,
    unsharing: Unsharing,
    /// What was copied just after it, and so needed no faults.
    unshared_bytes: u64,
    pause: Duration,
    /// Bytes a second. It falls slowly, since a shorter lap gives back pages that are dear to get again.
    traffic: f64,
    passed_bytes: u64,
    earliest: Duration,
    refusals: u32,
    /// When the last one was taken, or the rank joined, and the size that the schedule assumes.
    since: Duration,
    priced_bytes: u64,
    /// Until then the rank's use of its memory is being watched.
    trial_ends: Option<Duration>,
}

enum Taken {
    Parked,
    Woke,
}

/// What a fork made now would not keep by itself.
pub(super) struct Prepared {
    signals: PendingSignals,
    pub saved: undying_recorder::Saved,
}

impl Prepared {
    pub fn new() -> Result<Prepared, Unfit> {
        if undying_recorder::has_own_threads() {
            return Err(Unfit::Threads);
        }
        let signals = PendingSignals::capture()?;
        let saved =
            undying_recorder::prepare_snapshot().map_err(|reason| Unfit::Other(reason.into()))?;
        Ok(Prepared { signals, saved })
    }

    pub fn wake(&self) {
        undying_recorder::wake(&self.saved);
        self.signals.restore();
    }
}

impl Session {
    pub(super) fn start_snapshots(&mut self, tether: &'static Tether) {
        if std::env::var_os("UNDYING_SNAPSHOTS").is_some_and(|value| value == "off") {
            return;
        }
        self.life.snapshots = Some(Snapshots { since: now(), ..Snapshots::default() });
        // What the program will allocate is not known yet, so the first look comes early.
        self.schedule_by_cost(tether, Cost::default());
    }

    pub(super) fn takes_snapshots(&self) -> bool {
        self.life.snapshots.as_ref().is_some_and(|state| state.refusals == 0)
    }

    /// True if a snapshot or image was taken, from which the caller may then have gone on, or if
    /// messages now arrive elsewhere. Either way it must look for them again.
    #[inline]
    pub(super) fn snapshot_if_wanted(&mut self) -> bool {
        let signals = self.endpoint.medium.signals;
        signals.reroute_wanted.load(Relaxed) && self.reroute()
            || signals.snapshot_wanted.load(Relaxed) && self.take_what_is_wanted()
    }

    #[cold]
    fn reroute(&mut self) -> bool {
        self.endpoint.medium.signals.reroute_wanted.store(false, SeqCst);
        self.endpoint.reroute();
        let tether = self.endpoint.medium.tether.expect("only a rank of a job has neighbours");
        self.endpoint.medium.crowded = tether.host.is_crowded();
        tether.host.wake_daemon(tether.rank);
        true
    }

    #[cold]
    fn take_what_is_wanted(&mut self) -> bool {
        let may_fork =
            |session: &Session| !session.endpoint.medium.recovering && !session.life.finalized;
        let Some(tether) = self.endpoint.medium.tether.filter(|_| may_fork(self)) else {
            return false;
        };
        if self.life.snapshots.is_none() {
            tether.signals().snapshot_wanted.store(false, Relaxed);
        }
        // Forked one after the other, the two share the cost of copying on write.
        let has_snapshot = self.try_snapshot(tether);
        let wants_image = tether.orders().image_wanted.load(SeqCst) && may_fork(self);
        (wants_image && self.try_image(tether)) | has_snapshot
    }

    fn try_snapshot(&mut self, tether: &Tether) -> bool {
        let Some(state) = &self.life.snapshots else { return false };
        let (faults, unshared, began) = (state.faults, state.unshared_bytes, now());
        if began < state.earliest {
            return false;
        }
        let Some(point) = self.endpoint.recovery_point() else { return false };
        tether.signals().snapshot_wanted.store(false, Relaxed);

        let footprint = Footprint::measure();
        if let Some(later) =
            self.postponement(footprint.private_bytes, tether.settings().log_memory)
        {
            self.schedule_snapshot(tether, later);
            return false;
        }
        let rewritten = faults.map(|faults| footprint.faults.saturating_sub(faults) * PAGE_BYTES);
        let rewritten = rewritten.map(|bytes| bytes.min(footprint.private_bytes));
        let (ranks, held) =
            (tether.host.ranks_here().count() as u32, rewritten.unwrap_or(0) + unshared);
        let taken = footprint.check_fork(ranks, held).and_then(|()| {
            self.life
                .snapshots
                .as_mut()
                .expect("seen above")
                .unsharing
                .survey(footprint.private_bytes);
            self.fork_snapshot(tether, point)
        });

        let state = self.life.snapshots.as_mut().expect("seen above");
        if let Ok(Taken::Parked) = taken {
            // One pause may be long only because another process had the core.
            state.pause = (now() - began).min(2 * state.pause + PAUSE_GROWTH);
        }
        let mut copying = Duration::ZERO;
        match &taken {
            Ok(_) => {
                let traffic = self.endpoint.medium.take_traffic();
                state.passed_bytes += traffic;
                let span = began.saturating_sub(state.since).as_secs_f64();
                state.traffic = (traffic as f64 / span.max(1e-3)).max(state.traffic * TRAFFIC_KEPT);
                let copying_began = now();
                state.unshared_bytes = state.unsharing.apply();
                // Like the pause, it may have been long only for want of a core.
                copying = (now() - copying_began).min(Duration::from_nanos(state.unshared_bytes));
                (state.faults, state.refusals) = (Some(Footprint::measure().faults), 0);
                (state.since, state.priced_bytes) = (began, footprint.private_bytes);
            }
            Err(unfit) => {
                state.refusals += 1;
                if state.refusals == REFUSALS_BEFORE_NOTICE {
                    tether.notice(format!(
                        "no snapshots of a rank: {unfit}; after a kill it replays more of its log"
                    ));
                }
            }
        }
        let cost = Cost {
            pause: state.pause + copying,
            private_bytes: footprint.private_bytes,
            rewritten_bytes: rewritten.unwrap_or(footprint.private_bytes),
            traffic: state.traffic,
        };
        // A refusal costs next to nothing, and its cause may soon be gone.
        let cost = if taken.is_ok() { cost } else { Cost::default() };
        self.schedule_by_cost(tether, cost);
        taken.is_ok()
    }

    /// A rank that has grown large is first watched, and then waits for as long as it would have
    /// after a snapshot that cost as much. One that is wanted for another reason meanwhile is taken.
    fn postponement(&mut self, private_bytes: u64, log_memory: u64) -> Option<Schedule> {
        let state = self.life.snapshots.as_mut()?;
        let Some(trial_ends) = state.trial_ends.take() else {
            policy::has_outgrown(state.priced_bytes, private_bytes).then_some(())?;
            let trial = policy::schedule_of_trial(private_bytes, log_memory);
            Footprint::forget_touches();
            state.trial_ends = Some(now() + trial.interval);
            return Some(trial);
        };
        state.priced_bytes = private_bytes;
        let waited = (now() >= trial_ends).then(|| now() - state.since)?;
        let (pause, traffic) = (state.pause, state.traffic);
        let cost =
            Cost { pause, private_bytes, rewritten_bytes: Footprint::touched_bytes(), traffic };
        let schedule = policy::schedule(cost, log_memory);
        Some(Schedule {
            interval: schedule.interval.checked_sub(waited)?,
            gap: Duration::ZERO,
            ..schedule
        })
    }

    fn schedule_by_cost(&mut self, tether: &Tether, cost: Cost) {
        let mut schedule = policy::schedule(cost, tether.settings().log_memory);
        let is_slow = self.endpoint.medium.crowded || tether.host.uses_sockets();
        if let Some(state) = self.life.snapshots.as_ref().filter(|it| is_slow && it.refusals == 0) {
            let longest = policy::lap_while_warming(state.passed_bytes, cost.private_bytes);
            schedule.lap_bytes = schedule.lap_bytes.min(longest);
        }
        self.schedule_snapshot(tether, schedule);
    }

    fn schedule_snapshot(&mut self, tether: &Tether, schedule: Schedule) {
        self.endpoint.medium.want_snapshot_after(schedule.lap_bytes);
        if let Some(state) = &mut self.life.snapshots {
            state.earliest = now() + schedule.gap;
        }
        tether.board().snapshot_interval.store(schedule.interval.as_millis() as u64, Relaxed);
        tether.board().snapshot_rounds.fetch_add(1, SeqCst);
        tether.host.wake_daemon(tether.rank);
    }

    fn fork_snapshot(&mut self, tether: &Tether, mut point: RecoveryPoint) -> Result<Taken, Unfit> {
        let prepared = Prepared::new()?;
        point.needs.push((StreamId::Journal, prepared.saved.journal()));
        let trims = self.may_trim();
        let incarnation = tether.board().started().incarnation;
        fail_point::reach("snapshot-prepared");
        match undying_checkpoint::fork_detached()
            .map_err(|error| Unfit::Other(format!("fork: {error}")))?
        {
            Forked::Original { copy } => {
                undying_checkpoint::check_threads_are_gone()
                    .inspect_err(|_| process::kill(copy))?;
                fail_point::reach("snapshot-forked");
                tether.ask(Report::Parked { pid: copy });
                fail_point::reach("snapshot-reported");
                if !process::is_alive(copy) {
                    // The launcher may have kept the older snapshot, whose log must stay.
                    return Err(Unfit::Other("its snapshots are killed as they are made".into()));
                }
                tether.board().unreplayable.store(false, SeqCst);
                if trims {
                    tether.host.publish_snapshot(tether.rank, &point);
                }
                fail_point::reach("snapshot-published");
                Ok(Taken::Parked)
            }
            Forked::Copy => {
                self.endpoint.medium.sockets = Default::default();
                undying_checkpoint::park(tether, incarnation);
                prepared.wake();
                self.life.received_before += self.endpoint.traffic().received;
                self.endpoint.rewind();
                fail_point::reach("wake-rewound");
                self.begin_incarnation(tether);
                Ok(Taken::Woke)
            }
        }
    }
}
