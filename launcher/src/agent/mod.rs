//! A host's agent, as one event loop. It holds the log, keeps a daemon running for each of its
//! ranks, and takes the rungs of the ladder that involve no other rank. Its parts are the files
//! beside this one.

mod arrival;
mod checkpoints;
mod daemons;
mod deaths;
mod departure;
mod ending;
mod images;
mod injection;
mod input;
mod lease;
mod part;
mod pocket;
mod process;
mod recovery;
mod reports;
mod setup;
mod shipping;
mod stdio;
mod watchdog;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::Instant;

use mio::{Events, Poll, Token, Waker};
use undying_checkpoint::store::Store;
use undying_log::Host;
use undying_protocol::control::{Marks, Signed};
use undying_protocol::ladder::Deaths;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Incarnation, Rank};
use undying_record::{Scribe, Witness};
use undying_tether::Reports;

use self::checkpoints::Taken;
use self::daemons::Daemon;
use self::departure::Fencing;
use self::images::{ImageWriter, Looks};
use self::injection::Injector;
use self::input::Input;
use self::part::Programs;
pub use self::process::serve_host;
pub(crate) use self::process::{AGENT_COMMAND, brief};
use self::shipping::Shipping;
use self::stdio::Tap;
use self::watchdog::Watchdog;
use crate::error::During;
use crate::messages::{Down, Listener, Phase, Reply, Standing, Up};
use crate::{Error, Program};

/// Wakes the loop, which then looks at orders, reports, children and input alike.
const LOOK: Token = Token(0);

/// The token of a rank's two output pipes.
fn output_token(rank: Rank) -> Token {
    Token(1 + rank.index())
}

/// Passes a message to the launcher. It waits while that is far behind.
pub type Uplink = Arc<dyn Fn(Up) + Send + Sync>;

/// Gives an agent its orders.
pub struct Mailbox {
    orders: Sender<Down>,
    waker: Arc<Waker>,
}

impl Mailbox {
    pub fn post(&self, order: Down) {
        let _ = self.orders.send(order);
        let _ = self.waker.wake();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// The job is ending. Only a failed rank's wrapper is still followed.
    Failing,
    /// Nothing is done until the launcher starts the job again.
    Stalled,
}

struct Snapshot {
    pid: i32,
    marks: Marks,
    taken: Instant,
}

/// A wrapper, and the stub that it waits for.
struct Wrapper {
    /// The process that the daemon started, until it ends.
    root: Option<i32>,
    stub: i32,
    /// Wakes the loop when the stub dies, since the wrapper reaps it unseen.
    _watch: Option<OwnedFd>,
}

/// What is known of a rank since it started on this host, in this run of the job.
#[derive(Default)]
struct Life {
    phase: Phase,
    wrapper: Option<Wrapper>,
    /// It had a wrapper, and the one that replaces it has not started the program yet.
    lacks_stub: bool,
    /// The standard streams that lead through a wrapper which has outlived the rank's last death.
    /// A replay moves nothing through those again, so they stay where they are.
    piped: [bool; 3],
    snapshot: Option<Snapshot>,
    checkpoint: Option<Arc<Taken>>,
    /// The checkpoints that a line may yet name, and the one that a line is being made of.
    offered: Vec<Arc<Taken>>,
    committing: Option<Arc<Taken>>,
    /// What peers on other hosts would need, to go back to the committed line.
    held: RecoveryPoint,
    imaging: Option<ImageWriter>,
    image_requests: u64,
    /// The current incarnation is on its way to its checkpoint, by its prologue or its image.
    jumping: bool,
    /// Even with the whole log, a replay from `main` would not come out the same.
    start_is_unsound: bool,
    /// Where its streams stood at `MPI_Init`, once any incarnation has got there.
    joined_at: Option<Marks>,
    acted_early: bool,
    /// The current incarnation started from `main`, and is not back at `MPI_Init` yet.
    rejoining: bool,
    finalized: bool,
    /// When the death that it is recovering from was seen.
    failed_at: Option<Instant>,
    /// What the launcher was last told.
    told: Standing,
    told_unreplayable: bool,
}

struct Member {
    incarnation: Incarnation,
    life: Life,
    deaths: Deaths,
    daemon: Daemon,
    /// Standard output and error.
    taps: [Tap; 2],
    /// The last process that `--kill` hit, so that two faults do not hit the same one.
    last_victim: i32,
}

pub struct Agent {
    host: Arc<Host>,
    members: BTreeMap<Rank, Member>,
    state: State,
    uplink: Uplink,
    orders: Receiver<Down>,
    poll: Poll,
    signals: UnixStream,
    reports: Reports,
    /// Reports that were read but not handled yet.
    backlog: VecDeque<Signed>,
    /// Only on the host of rank 0.
    input: Option<Input>,
    injector: Injector,
    watchdog: Watchdog,
    shipping: Shipping,
    looks: Looks,
    fencing: Option<Fencing>,
    /// Daemons that other hosts have not heard of.
    new_listeners: Vec<Listener>,
    /// Ranks that have moved away, and whose logs are still here.
    departed: Vec<Rank>,
    cohorts: u32,
    /// Lists the job among the user's running ones.
    _registration: File,
    programs: Vec<Program>,
    executables: Programs,
    /// The encoded commands, which each daemon reads.
    launch: File,
    memory: OwnedFd,
    spill: File,
    _lifeline: OwnedFd,
    witness: Witness,
    store: Store,
    last_serial: u64,
    resumed: bool,
    /// Every rank of the job has been through.
    is_released: bool,
    terminated: Arc<AtomicBool>,
    told_terminated: bool,
    started: Instant,
    out_of_memory_kills: u64,
}

impl Agent {
    fn ranks(&self) -> Vec<Rank> {
        self.members.keys().copied().collect()
    }

    fn member(&mut self, rank: Rank) -> &mut Member {
        self.members.get_mut(&rank).expect("the rank is on this host")
    }

    fn life(&mut self, rank: Rank) -> &mut Life {
        &mut self.member(rank).life
    }

    fn tell(&self, message: Up) {
        (self.uplink)(message);
    }

    fn say(&self, text: String) {
        self.tell(Up::Say(text));
    }

    fn reply(&self, outcome: Result<(), String>) {
        self.tell(Up::Reply(outcome.map_or_else(Reply::Refused, |()| Reply::Done)));
    }

    /// Serves until the launcher says that the job is over, and gives back what it has recorded.
    pub fn serve(mut self) -> Option<Scribe> {
        let mut events = Events::with_capacity(256);
        loop {
            let outcome = self.turn(&mut events);
            self.fail_on(outcome);
            loop {
                let outcome = match self.orders.try_recv() {
                    Ok(Down::End) | Err(TryRecvError::Disconnected) => {
                        return self.witness.into_scribe();
                    }
                    Ok(order) => self.obey(order),
                    Err(TryRecvError::Empty) => break,
                };
                self.fail_on(outcome);
            }
            self.tell_what_has_changed();
        }
    }

    fn turn(&mut self, events: &mut Events) -> Result<(), Error> {
        let timeout = self.next_deadline().map(|due| due.saturating_duration_since(Instant::now()));
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            other => other.during("wait for events")?,
        }
        for event in events.iter().filter(|event| event.token() != LOOK) {
            let rank = Rank(event.token().0 as u32 - 1);
            if self.members.contains_key(&rank) {
                self.forward_output(rank)?;
            }
        }
        if events.iter().any(|event| event.token() == LOOK) {
            let _ = io::copy(&mut &self.signals, &mut io::sink());
            self.feed_input()?;
            self.handle_reports()?;
            self.reap_children()?;
            self.check_stubs()?;
        }
        if self.state != State::Stalled {
            self.inject_due_faults();
            self.watch_for_stops();
            self.look_after_images();
            self.ship_if_due();
        }
        Ok(())
    }

    fn obey(&mut self, order: Down) -> Result<(), Error> {
        match order {
            Down::Arrive(arrival) => self.admit(*arrival)?,
            Down::Daemons { addresses, daemons } => self.learn_of_daemons(&addresses, &daemons),
            Down::Strangers(count) => {
                self.host.gates().strangers.store(count, SeqCst);
                self.announce_census()
            }
            Down::Input { offset, bytes } => self.take_input(offset, bytes)?,
            Down::Kept => self.shipment_is_kept(),
            Down::Answer { rank, incarnation, marks } => {
                if self.members.get(&rank).is_some_and(|it| it.incarnation == incarnation) {
                    self.answer(rank, marks);
                }
            }
            Down::Noted { rank, serial } => self.drop_offers(rank, |taken| taken.serial < serial),
            Down::WantImages(ranks) => ranks.into_iter().for_each(|rank| self.want_image(rank)),
            Down::DropImages => self.drop_images(),
            Down::Cut(cut) => self.cut(*cut),
            Down::Uncut => self.uncut(),
            Down::LineEnded => self.line_ended(),
            Down::Hold(holds) => self.hold(holds),
            Down::Forget(generation) => self.host.end_generation(generation),
            Down::Check(channels) => self.reply(self.check_channels(&channels)),
            Down::Vacate(ranks) => self.vacate(&ranks)?,
            Down::Fence { ranks, channels, salvage } => self.fence(ranks, channels, salvage),
            Down::RollBack(rollback) => self.reply(
                rollback.carry_out().map(|news| news.into_iter().for_each(|it| self.say(it))),
            ),
            Down::Release => self.release_all(),
            Down::Terminating => self.prepare_for_last_line(),
            Down::Signal(signal) => {
                let ranks = self.ranks().into_iter();
                ranks
                    .filter_map(|rank| self.current_process(rank))
                    .for_each(|pid| undying_os::process::signal(pid, signal))
            }
            Down::Halt => self.halt(),
            Down::Stop => self.stop()?,
            Down::Survey(name) => {
                self.tell(Up::Reply(Reply::Seen(undying_record::survey(&self.host, &name))))
            }
            Down::Strike(blow, rank) => {
                let hit = self.strike(blow, rank);
                self.tell(Up::Reply(Reply::Struck(hit)))
            }
            Down::CloseRecord => {
                self.witness.close();
                self.tell(Up::Reply(Reply::RecordClosed))
            }
            Down::End => unreachable!("the loop ends on it"),
        }
        Ok(())
    }

    fn tell_what_has_changed(&mut self) {
        self.ranks().into_iter().for_each(|rank| self.tell_standing(rank));
        if !self.new_listeners.is_empty() {
            let listeners = std::mem::take(&mut self.new_listeners);
            self.tell(Up::Daemons(listeners));
        }
        if self.terminated.load(SeqCst) && !std::mem::replace(&mut self.told_terminated, true) {
            self.tell(Up::Terminated);
        }
        self.finish_fencing_if_ready();
    }

    fn next_deadline(&self) -> Option<Instant> {
        let fault = self.injector.next_deadline(self.started);
        let deadlines = [fault, Some(self.watchdog.next_round), self.looks.next, self.shipping.due];
        deadlines.into_iter().flatten().min().filter(|_| self.state != State::Stalled)
    }
}
