//! What all the processes of a simulated job share: memory, bells, chance, and the moment of death.
//!
//! A process dies at a write. It runs on to the end of its step, but from that write on nothing
//! that it does takes effect, so it can die anywhere inside the product's code.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;

use fastrand::Rng;
use rustc_hash::FxHashMap;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::hosts::{Custody, Map};
use crate::marks::Marks;
use crate::streams::Stream;
use crate::{Count, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Rank(Rank),
    Daemon(Rank),
}

impl Actor {
    fn index(self) -> usize {
        match self {
            Actor::Rank(rank) => 2 * rank.index(),
            Actor::Daemon(rank) => 2 * rank.index() + 1,
        }
    }
}

/// What a rank publishes about itself.
#[derive(Default)]
pub struct Board {
    pub sends: Cell<u64>,
    pub recovering: Cell<bool>,
    pub prologue_ended: Cell<bool>,
    pub from_line: Cell<bool>,
    /// The ranks on other hosts to which it has begun a stream.
    pub destinations: RefCell<Vec<Rank>>,
}

pub struct Machine {
    pub ranks: u32,
    pub map: Map,
    pub custody: Custody,
    /// Where the last line begins in each stream of messages, by sender and receiver.
    pub line_starts: RefCell<FxHashMap<(Rank, Rank), Position>>,
    pub streams: RefCell<FxHashMap<(Rank, StreamId), Stream>>,
    pub marks: RefCell<FxHashMap<(Rank, StreamId), Marks>>,
    boards: Vec<Board>,

    /// The actors that have been rung since they last ran, as a list and by actor.
    awake: RefCell<Vec<Actor>>,
    is_awake: Vec<Cell<bool>>,

    random: RefCell<Rng>,
    /// In how many of 1,000 cases memory and sockets are slow, or move only a part.
    pub roughness: Cell<u32>,
    /// The count of writes at which the running process dies.
    pub dies_at: Cell<u64>,
    /// The agent and the trimmer run with no process, and never die.
    running: Cell<Option<Actor>>,
    has_died: Cell<bool>,

    pub report: RefCell<Report>,
    pub violation: RefCell<Option<String>>,
    tracing: bool,
}

impl Machine {
    pub fn new(ranks: u32, ranks_per_host: u32, random: Rng, tracing: bool) -> Machine {
        Machine {
            ranks,
            map: Map::new(ranks, ranks_per_host),
            custody: Custody::default(),
            line_starts: RefCell::default(),
            streams: RefCell::default(),
            marks: RefCell::default(),
            boards: Rank::all(ranks).map(|_| Board::default()).collect(),
            awake: RefCell::default(),
            is_awake: vec![Cell::new(false); 2 * ranks as usize],
            random: RefCell::new(random),
            roughness: Cell::new(0),
            dies_at: Cell::new(u64::MAX),
            running: Cell::new(None),
            has_died: Cell::new(false),
            report: RefCell::default(),
            violation: RefCell::default(),
            tracing,
        }
    }

    pub fn board(&self, rank: Rank) -> &Board {
        &self.boards[rank.index()]
    }

    pub fn share_a_host(&self, one: Rank, other: Rank) -> bool {
        self.map.reads_in_place(one, other)
    }

    /// A stream, which is begun if need be.
    pub fn stream(&self, owner: Rank, id: StreamId) -> RefMut<'_, Stream> {
        RefMut::map(self.streams.borrow_mut(), |streams| {
            streams.entry((owner, id)).or_insert_with(|| {
                if let StreamId::To(peer) = id
                    && !self.share_a_host(owner, peer)
                {
                    self.board(owner).destinations.borrow_mut().push(peer);
                }
                Stream::default()
            })
        })
    }

    pub fn held_for_line(&self, sender: Rank, receiver: Rank) -> Position {
        self.line_starts.borrow().get(&(sender, receiver)).copied().unwrap_or_default()
    }

    /// Forgets every stream and board, and all that the launcher has kept of them.
    pub fn erase(&self) {
        self.erase_ranks(|_| true);
        self.custody.stored.take();
        self.custody.kept.take();
    }

    pub fn erase_ranks(&self, is_gone: impl Fn(Rank) -> bool) {
        self.streams.borrow_mut().retain(|&(owner, _), _| !is_gone(owner));
        self.marks.borrow_mut().retain(|&(owner, _), _| !is_gone(owner));
        for board in Rank::all(self.ranks).filter(|&rank| is_gone(rank)).map(|it| self.board(it)) {
            board.sends.take();
            board.recovering.take();
            board.prologue_ended.take();
            board.from_line.take();
            board.destinations.take();
        }
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    pub fn any_rank(&self) -> Rank {
        Rank(self.below(self.ranks as usize) as u32)
    }

    pub fn chance(&self, per_thousand: u32) -> bool {
        per_thousand > 0 && self.below(1000) < per_thousand as usize
    }

    pub fn is_rough(&self) -> bool {
        self.chance(self.roughness.get())
    }

    pub fn ring(&self, actor: Actor) {
        if !self.is_awake[actor.index()].replace(true) {
            self.awake.borrow_mut().push(actor);
        }
    }

    pub fn is_rung(&self, actor: Actor) -> bool {
        self.is_awake[actor.index()].get()
    }

    /// Any actor that is awake. It sleeps again unless it is rung.
    pub fn take_awake(&self) -> Option<Actor> {
        let mut awake = self.awake.borrow_mut();
        let index = (!awake.is_empty()).then(|| self.below(awake.len()))?;
        let actor = awake.swap_remove(index);
        self.is_awake[actor.index()].set(false);
        Some(actor)
    }

    /// Runs one step of a process. `None` if it died during it.
    pub fn run_as<T>(&self, actor: Actor, step: impl FnOnce() -> T) -> Option<T> {
        self.running.set(Some(actor));
        let result = step();
        self.running.set(None);
        (!self.has_died.take()).then_some(result)
    }

    /// Runs what the agent does while a process waits for its answer.
    pub fn as_agent(&self, work: impl FnOnce()) {
        let asker = self.running.take();
        work();
        self.running.set(asker);
    }

    pub fn is_alive(&self) -> bool {
        !self.has_died.get()
    }

    /// Every effect that outlasts its process asks first. False once the process is dead.
    pub fn may_write(&self) -> bool {
        if self.is_alive() && self.running.get().is_some() {
            let writes = &mut self.report.borrow_mut()[Count::Writes];
            if *writes >= self.dies_at.get() {
                self.dies_at.set(u64::MAX);
                self.has_died.set(true);
            }
            *writes += 1;
        }
        self.is_alive()
    }

    pub fn step(&self) -> u64 {
        self.report.borrow()[Count::Steps]
    }

    pub fn count(&self, count: Count, amount: u64) {
        self.report.borrow_mut()[count] += amount;
    }

    /// Counts an event, and traces it.
    pub fn note(&self, count: Count, subject: impl fmt::Debug) {
        self.count(count, 1);
        self.trace(format_args!("{}: {subject:?}", count.label()));
    }

    pub fn trace(&self, event: fmt::Arguments) {
        if self.tracing && self.is_alive() {
            let step = self.step();
            let who = self.running.get().map_or("agent".into(), |actor| format!("{actor:?}"));
            eprintln!("{step:>6} {who:<16} {event}");
        }
    }

    /// Fails the run. What a dead process does is no violation.
    pub fn violate(&self, text: String) {
        if self.is_alive() {
            self.violation.borrow_mut().get_or_insert(text);
        }
    }
}
