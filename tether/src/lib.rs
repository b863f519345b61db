//! A process's attachment to the job that it runs in: the log, and a line to the launcher.
//!
//! Nothing is inherited but one environment variable, which names the agent's descriptor of the
//! host's memory. Everything else is reopened through `/proc`.

mod address;
mod command;
pub mod registry;
mod reports;
mod start;

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustix::fs::OFlags;
use undying_log::{AttachError, Board, Host, Orders, Role, Signals};
use undying_os::{descriptor, lifeline};
use undying_protocol::control::{Marks, OnDivergence, Report, Settings};
use undying_protocol::{Divergence, Rank};

pub use address::{Address, DAEMON_NAME, LIBRARY, VARIABLE};
pub use command::rank_command;
pub use reports::{Reports, report};
pub use start::start_incarnation;

pub struct Tether {
    pub rank: Rank,
    pub host: Arc<Host>,
    /// True while the main thread is known to have sent more, or polled more, in an earlier life.
    pub messages_replaying: &'static AtomicBool,
    lifeline: Mutex<Option<OwnedFd>>,
    /// Answers carry no name, so one thread asks at a time.
    asking: Mutex<()>,
    /// In a process that has loaded an image: the tether to the job that it is in now.
    successor: OnceLock<&'static Tether>,
}

static MESSAGES_REPLAYING: AtomicBool = AtomicBool::new(false);
static TETHER: OnceLock<Result<Option<Tether>, AttachError>> = OnceLock::new();

/// Attaches on first use. `Ok(None)` outside a job.
pub fn attach() -> Result<Option<&'static Tether>, &'static AttachError> {
    let attach = || Address::from_environment().map(Tether::new).transpose();
    let first = TETHER.get_or_init(attach).as_ref()?.as_ref();
    Ok(std::iter::successors(first, |tether| tether.successor.get().copied()).last())
}

/// This process's tether, if it runs in a job.
pub fn get() -> Option<&'static Tether> {
    attach().ok().flatten()
}

/// Attaches a process that has loaded an image to the job at `address`. The old tether is never
/// dropped, since neither its mapping nor its descriptors are there.
pub fn reattach(address: &str) -> Option<&'static Tether> {
    let tether = Box::leak(Box::new(Tether::new(Address::parse(address)?).ok()?));
    Some(get()?.successor.get_or_init(|| tether))
}

impl Tether {
    fn new(address: Address) -> Result<Tether, AttachError> {
        let mut host = address.attach(Role::Rank(address.rank))?;
        host.on_loss = |reason| {
            let tether = get().expect("only the tether's host calls this");
            tether.report(Report::LogLost(reason.to_owned()));
            tether.await_orders(|_| None)
        };
        let tether = Tether {
            rank: address.rank,
            host: Arc::new(host),
            messages_replaying: &MESSAGES_REPLAYING,
            lifeline: Mutex::new(None),
            asking: Mutex::new(()),
            successor: OnceLock::new(),
        };
        tether.arm_lifeline()?;
        Ok(tether)
    }

    /// Makes this process die with the agent. A fork must do so again for itself.
    pub fn arm_lifeline(&self) -> std::io::Result<()> {
        let mut held = self.lifeline.lock().unwrap_or_else(PoisonError::into_inner);
        *held = None;
        let pipe =
            self.host.reopen(self.host.descriptors.lifeline, OFlags::RDONLY | OFlags::NONBLOCK)?;
        lifeline::arm(held.insert(descriptor::move_high(pipe)))
    }

    pub fn settings(&self) -> &Settings {
        &self.host.settings
    }

    pub fn board(&self) -> &Board {
        self.host.board(self.rank)
    }

    pub fn orders(&self) -> &Orders {
        self.host.orders(self.rank)
    }

    pub fn signals(&self) -> &Signals {
        self.host.signals(self.rank)
    }

    pub fn report(&self, message: Report) {
        report(&self.host, self.rank, message);
    }

    /// Tells the user something, once per job however many ranks say it.
    pub fn notice(&self, text: impl Into<String>) {
        self.report(Report::Notice(text.into()));
    }

    /// Sleeps until the agent's orders give `ready` a result.
    pub fn await_orders<T>(&self, mut ready: impl FnMut(&Orders) -> Option<T>) -> T {
        let bell = &self.signals().orders;
        loop {
            let armed = bell.arm();
            match ready(self.orders()) {
                Some(result) => return result,
                None => bell.sleep(armed, None),
            }
        }
    }

    /// Reports, and waits for the answer.
    pub fn ask(&self, question: Report) -> Marks {
        let _turn = self.asking.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.orders().answers.load(Acquire);
        self.report(question);
        self.await_orders(|orders| (orders.answers.load(Acquire) != before).then(|| orders.marks()))
    }

    /// How far the rank has got in its standard streams.
    pub fn mark_streams(&self) -> Marks {
        self.ask(Report::MarkStreams)
    }

    pub fn seek_streams(&self, marks: Marks) {
        self.ask(Report::SeekStreams(marks));
    }

    /// Returns only if the user chose to go on after such a divergence.
    pub fn diverged(&self, divergence: Divergence) {
        static TOLD: AtomicBool = AtomicBool::new(false);
        let tolerated =
            divergence.content_only && self.settings().on_divergence == OnDivergence::Continue;
        if !(tolerated && TOLD.swap(true, Relaxed)) {
            self.ask(Report::Diverged(divergence));
        }
    }

    /// Ends the whole job with `code`.
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        self.report(Report::Abort { code, reason: reason.to_owned() });
        self.await_orders(|_| None)
    }
}
