//! Ranks that take their steps on strings. Combining joins two strings, so a result spells out which
//! contributions it holds and in what order.

use std::collections::{BTreeMap, VecDeque};

use undying_collectives::{Area, Brief, SCRATCH_AREAS, Schedule, Side, Span, Step, Strategy};

pub type Items = Vec<String>;
type Join = fn(&str, &str) -> String;
type Channels = BTreeMap<(usize, usize), VecDeque<(Items, u64)>>;

/// What scratch holds before it is written. It must never be sent.
const STALE: &str = "?";

#[derive(Default)]
pub struct Process {
    schedule: Schedule,
    next: usize,
    /// The process that is its peer 0.
    first_peer: usize,
    input: Items,
    pub output: Items,
    scratch: [Items; SCRATCH_AREAS],
    /// Where in the output the input lies, if it works in place.
    in_place: Option<usize>,
    deferred: bool,
    has_combined: bool,
    /// The processes whose start it has heard of, one bit each.
    pub heard: u64,
}

impl Process {
    /// In place, the input lies in the output from `at`.
    pub fn new(
        brief: Brief,
        strategy: Option<&Strategy>,
        input: Items,
        (outputs, at): (usize, usize),
    ) -> Process {
        let mut schedule = Schedule::default();
        schedule.plan(brief, strategy);
        let scratch = schedule.scratch_items().map(|items| vec![STALE.into(); items]);
        let (mut output, in_place) = (vec![String::new(); outputs], brief.combining.in_place);
        assert_eq!(schedule.fault(brief.team.peers(), [input.len(), outputs], true), None);
        if in_place {
            output.resize(outputs.max(at + input.len()), String::new());
            output[at..at + input.len()].clone_from_slice(&input);
        }
        let (in_place, deferred) = (in_place.then_some(at), brief.combining.deferred);
        Process { schedule, input, output, scratch, in_place, deferred, ..Process::default() }
    }

    pub fn facing(self, first_peer: usize) -> Process {
        Process { first_peer, ..self }
    }

    fn items(&mut self, span: Span) -> &mut [String] {
        let area = match (span.area, self.in_place) {
            (Area::Input, Some(at)) => &mut self.output[at..],
            (Area::Input, None) => &mut self.input[..],
            (Area::Output, _) => &mut self.output[..],
            (Area::Scratch(index), _) => &mut self.scratch[index][..],
        };
        &mut area[span.start..span.start + span.len]
    }

    fn send(&mut self, me: usize, peer: usize, from: Option<Span>, channels: &mut Channels) {
        let items = from.map_or(Vec::new(), |from| self.items(from).to_vec());
        assert!(!items.iter().any(|item| item.contains(STALE)), "stale memory is sent");
        let channel = channels.entry((me, self.first_peer + peer)).or_default();
        channel.push_back((items, self.heard | 1 << me));
    }

    fn receive(&mut self, me: usize, peer: usize, channels: &mut Channels) -> Option<Items> {
        let (items, heard) = channels.get_mut(&(self.first_peer + peer, me))?.pop_front()?;
        self.heard |= heard;
        Some(items)
    }

    fn combine(&mut self, sides: [Items; 2], into: Span, join: Join) {
        assert_eq!(sides[0].len(), sides[1].len());
        let joined: Items = sides[0].iter().zip(&sides[1]).map(|(a, b)| join(a, b)).collect();
        self.items(into).clone_from_slice(&joined);
        self.has_combined = true;
    }

    /// Executes one step if it can.
    fn step(&mut self, me: usize, channels: &mut Channels, join: Join) -> Option<()> {
        let step = *self.schedule.steps().get(self.next)?;
        let local = matches!(step, Step::Copy { .. } | Step::Combine { .. });
        assert!(
            local || !(self.deferred && self.has_combined),
            "a message follows a deferred combine"
        );
        match step {
            Step::Send { peer, from } => self.send(me, peer, Some(from), channels),
            Step::Multicast { audience, from } => {
                let peers = self.schedule.audience(audience).to_vec();
                peers.into_iter().for_each(|peer| self.send(me, peer, Some(from), channels));
            }
            Step::Signal { peer } => self.send(me, peer, None, channels),
            Step::Await { peer } => drop(self.receive(me, peer, channels)?),
            Step::Receive { peer, into } => {
                let items = self.receive(me, peer, channels)?;
                self.items(into).clone_from_slice(&items);
            }
            Step::Merge { peer, side, ours, into } => {
                let theirs = self.receive(me, peer, channels)?;
                // The first attempt may have read a slot that was being reused.
                self.items(into).fill(STALE.into());
                let mut sides = [theirs, self.items(ours).to_vec()];
                sides.rotate_left(usize::from(side == Side::Right));
                self.combine(sides, into, join);
            }
            Step::Copy { from, into } => {
                let items = self.items(from).to_vec();
                self.items(into).clone_from_slice(&items);
            }
            Step::Clear { span } => self.items(span).fill(String::new()),
            Step::Combine { left, right } => {
                let sides = [left, right].map(|span| self.items(span).to_vec());
                self.combine(sides, right, join);
            }
        }
        self.next += 1;
        Some(())
    }
}

pub fn run_with(processes: impl Iterator<Item = Process>, join: Join) -> Vec<Process> {
    let (mut processes, mut channels): (Vec<_>, _) = (processes.collect(), BTreeMap::new());
    let mut round = |processes: &mut [Process]| {
        let steps =
            processes.iter_mut().enumerate().map(|(me, it)| it.step(me, &mut channels, join));
        steps.flatten().count()
    };
    while round(&mut processes) > 0 {}
    assert!(processes.iter().all(|it| it.next == it.schedule.steps().len()), "deadlock");
    assert!(channels.values().all(VecDeque::is_empty), "a message was never received");
    processes
}

pub fn run(processes: impl Iterator<Item = Process>) -> Vec<Items> {
    let finished = run_with(processes, |left, right| format!("{left}{right}"));
    finished.into_iter().map(|process| process.output).collect()
}
