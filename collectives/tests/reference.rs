//! Runs every schedule on simulated ranks and compares the outcome with a serial reference.
//!
//! An item is a string and combining concatenates, so a result spells out which contributions it
//! holds and in what order.

use std::collections::{BTreeMap, VecDeque};

use undying_collectives::{
    Area, Collective, Combining, Neighbor, Root, Schedule, Span, Step, Team,
};

const SIZES: std::ops::RangeInclusive<usize> = 1..=19;
const LEN: usize = 2;
const EAGER: Combining = Combining { commutative: false, deferred: false };
const DEFERRED: Combining = Combining { commutative: false, deferred: true };

type Items = Vec<String>;

#[derive(Default)]
struct Process {
    schedule: Schedule,
    /// The process that is its peer 0.
    first_peer: usize,
    input: Items,
    output: Items,
    scratch: [Items; 2],
    /// Where in the output the input lies, if it works in place.
    in_place: Option<usize>,
    deferred: bool,
    has_combined: bool,
    /// The processes whose start it has heard of, one bit each.
    heard: u64,
}

impl Process {
    fn new(
        team: Team,
        collective: Collective,
        combining: Combining,
        input: Items,
        outputs: usize,
    ) -> Process {
        let mut schedule = Schedule::default();
        schedule.plan(team, collective, combining);
        let scratch = schedule.scratch_items().map(|items| vec![String::new(); items]);
        let output = vec![String::new(); outputs];
        Process {
            schedule,
            input,
            output,
            scratch,
            deferred: combining.deferred,
            ..Process::default()
        }
    }

    fn in_place_if(mut self, in_place: bool, at: usize) -> Process {
        if in_place {
            self.output.resize(self.output.len().max(at + self.input.len()), String::new());
            self.output.splice(at..at + self.input.len(), self.input.drain(..));
            self.in_place = Some(at);
        }
        self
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

    fn store(&mut self, span: Span, items: Items) {
        assert_ne!(span.area, Area::Input);
        self.items(span).clone_from_slice(&items);
    }

    /// Executes one step if it can.
    fn step(
        &mut self,
        me: usize,
        channels: &mut BTreeMap<(usize, usize), VecDeque<(Items, u64)>>,
        join: fn(&str, &str) -> String,
    ) -> bool {
        let Some(step) = self.schedule.current() else { return false };
        let local = matches!(step, Step::Copy { .. } | Step::Combine { .. });
        assert!(
            local || !(self.deferred && self.has_combined),
            "a message follows a deferred combine"
        );
        match step {
            Step::Send { peer, .. } | Step::Signal { peer } => {
                let items = if let Step::Send { from, .. } = step {
                    self.items(from).to_vec()
                } else {
                    Vec::new()
                };
                channels
                    .entry((me, self.first_peer + peer))
                    .or_default()
                    .push_back((items, self.heard | 1 << me));
            }
            Step::Receive { peer, .. } | Step::Await { peer } => {
                let channel = channels.entry((self.first_peer + peer, me)).or_default();
                let Some((items, heard)) = channel.pop_front() else { return false };
                self.heard |= heard;
                if let Step::Receive { into, .. } = step {
                    self.store(into, items);
                }
            }
            Step::Copy { from, into } => {
                let items = self.items(from).to_vec();
                self.store(into, items);
            }
            Step::Combine { left, right } => {
                let left = self.items(left).to_vec();
                let items = left
                    .iter()
                    .zip(self.items(right))
                    .map(|(left, right)| join(left, right))
                    .collect();
                self.store(right, items);
                self.has_combined = true;
            }
        }
        self.schedule.advance();
        true
    }
}

fn run_with(
    processes: impl Iterator<Item = Process>,
    join: fn(&str, &str) -> String,
) -> Vec<Process> {
    let mut processes: Vec<_> = processes.collect();
    let mut channels = BTreeMap::new();
    while processes
        .iter_mut()
        .enumerate()
        .filter_map(|(me, p)| p.step(me, &mut channels, join).then_some(()))
        .count()
        > 0
    {}
    assert!(processes.iter().all(|process| process.schedule.current().is_none()), "deadlock");
    assert!(channels.values().all(VecDeque::is_empty), "a message was never received");
    processes
}

fn run(processes: impl Iterator<Item = Process>) -> Vec<Items> {
    run_with(processes, |left, right| format!("{left}{right}"))
        .into_iter()
        .map(|process| process.output)
        .collect()
}

fn teams(size: usize) -> impl Iterator<Item = Team> {
    (0..size).map(move |rank| Team { rank, size, remote: None })
}

fn item(rank: usize, index: usize) -> String {
    format!("{rank}.{index} ")
}

fn vector(rank: usize, len: usize) -> Items {
    (0..len).map(|index| item(rank, index)).collect()
}

fn reduced(ranks: std::ops::Range<usize>, len: usize) -> Items {
    (0..len).map(|index| ranks.clone().map(|rank| item(rank, index)).collect()).collect()
}

fn root_for(team: Team, root: usize) -> Root {
    if team.rank == root { Root::Here } else { Root::Peer(root) }
}

/// Every size, with and without deferred combines, in place and not.
fn variants() -> impl Iterator<Item = (usize, Combining, bool)> {
    SIZES.flat_map(|size| {
        [(size, EAGER, false), (size, EAGER, true), (size, DEFERRED, false), (size, DEFERRED, true)]
    })
}

#[test]
fn nobody_leaves_a_barrier_before_hearing_of_everyone() {
    for size in SIZES {
        let processes =
            teams(size).map(|team| Process::new(team, Collective::Barrier, EAGER, vec![], 0));
        for (rank, process) in run_with(processes, |_, _| unreachable!()).iter().enumerate() {
            assert_eq!(process.heard | 1 << rank, (1 << size) - 1);
        }
    }
}

#[test]
fn rooted_movement_works_from_every_root() {
    for (size, root) in SIZES.flat_map(|size| (0..size).map(move |root| (size, root))) {
        let outputs = run(teams(size).map(|team| {
            let bcast = Collective::Bcast { root: root_for(team, root) };
            Process::new(team, bcast, EAGER, vector(team.rank, 1), 1).in_place_if(true, 0)
        }));
        assert_eq!(outputs, vec![vector(root, 1); size]);

        let outputs = run(teams(size).map(|team| {
            Process::new(
                team,
                Collective::Gather { root: root_for(team, root) },
                EAGER,
                vector(team.rank, 1),
                size,
            )
        }));
        assert_eq!(outputs[root], (0..size).map(|rank| item(rank, 0)).collect::<Items>());

        let outputs = run(teams(size).map(|team| {
            Process::new(
                team,
                Collective::Scatter { root: root_for(team, root) },
                EAGER,
                vector(team.rank, size),
                1,
            )
        }));
        assert_eq!(outputs.concat(), vector(root, size));
    }
}

#[test]
fn exchanges_put_each_block_in_its_place() {
    for (size, Combining { deferred: uniform, .. }, in_place) in variants() {
        let outputs = run(teams(size).map(|team| {
            Process::new(team, Collective::Allgather { uniform }, EAGER, vector(team.rank, 1), size)
                .in_place_if(in_place, team.rank)
        }));
        assert_eq!(outputs, vec![(0..size).map(|rank| item(rank, 0)).collect::<Items>(); size]);

        let outputs = run(teams(size).map(|team| {
            Process::new(team, Collective::Alltoall, EAGER, vector(team.rank, size), size)
                .in_place_if(in_place, 0)
        }));
        for (rank, output) in outputs.into_iter().enumerate() {
            assert_eq!(output, (0..size).map(|source| item(source, rank)).collect::<Items>());
        }
    }
}

#[test]
fn reductions_keep_rank_order() {
    for (size, combining, in_place) in variants() {
        let outputs = |collective| {
            run(teams(size).map(|team| {
                Process::new(team, collective, combining, vector(team.rank, LEN), LEN)
                    .in_place_if(in_place, 0)
            }))
        };
        let prefixes: Vec<_> = (1..=size).map(|end| reduced(0..end, LEN)).collect();
        assert_eq!(outputs(Collective::Allreduce { len: LEN }), vec![reduced(0..size, LEN); size]);
        assert_eq!(outputs(Collective::Scan { len: LEN }), prefixes);
        assert_eq!(outputs(Collective::Exscan { len: LEN })[1..], prefixes[..size - 1]);
    }
}

#[test]
fn reduce_needs_an_output_only_at_the_root() {
    for (size, combining, in_place) in variants() {
        for (root, commutative) in (0..size).flat_map(|root| [(root, false), (root, true)]) {
            let outputs = run(teams(size).map(|team| {
                let reduce = Collective::Reduce { root: root_for(team, root), len: LEN };
                let (combining, is_root) =
                    (Combining { commutative, ..combining }, team.rank == root);
                Process::new(
                    team,
                    reduce,
                    combining,
                    vector(team.rank, LEN),
                    if is_root { LEN } else { 0 },
                )
                .in_place_if(in_place && is_root, 0)
            }));
            let first = if commutative && !combining.deferred { root } else { 0 };
            let expected = reduced(first..size, LEN)
                .into_iter()
                .zip(reduced(0..first, LEN))
                .map(|(a, b)| a + &b);
            assert_eq!(outputs[root], expected.collect::<Items>());
        }
    }
}

#[test]
fn reduce_scatter_deals_out_uneven_shares() {
    for (size, combining, in_place) in variants() {
        let lens: Vec<_> = (0..size).map(|rank| (rank + 1) % 3).collect();
        let total = lens.iter().sum();
        let outputs = run(teams(size).map(|team| {
            Process::new(
                team,
                Collective::ReduceScatter { lens: &lens },
                combining,
                vector(team.rank, total),
                lens[team.rank],
            )
            .in_place_if(in_place, 0)
        }));
        let shares: Items =
            outputs.iter().zip(&lens).flat_map(|(output, &len)| output[..len].to_vec()).collect();
        assert_eq!(shares, reduced(0..size, total));
    }
}

#[test]
fn allreduce_associates_identically_on_every_rank() {
    for (size, combining, _) in variants() {
        let processes = teams(size).map(|team| {
            Process::new(team, Collective::Allreduce { len: 1 }, combining, vector(team.rank, 1), 1)
        });
        let processes = run_with(processes, |left, right| format!("({left}{right})"));
        assert!(processes.iter().all(|process| process.output == processes[0].output));
    }
}

#[test]
fn each_side_of_an_intercommunicator_gets_the_other_sides_data() {
    // Processes 0 and 1 face processes 2, 3 and 4.
    fn outputs(
        collective: impl Fn(usize) -> Collective<'static>,
        outputs: [usize; 2],
    ) -> Vec<Items> {
        run((0..5).map(|me| {
            let (rank, size, first_peer) = if me < 2 { (me, 2, 2) } else { (me - 2, 3, 0) };
            let team = Team { rank, size, remote: Some(5 - size) };
            Process {
                first_peer,
                ..Process::new(team, collective(me), EAGER, vector(me, 6), outputs[size - 2])
            }
        }))
    }
    let root = |me| [Root::Teammate, Root::Here, Root::Peer(1)][usize::min(me, 2)];

    let all = outputs(|_| Collective::Allreduce { len: 6 }, [6, 6]);
    assert_eq!((&all[1], &all[4]), (&reduced(2..5, 6), &reduced(0..2, 6)));
    assert_eq!(
        outputs(|me| Collective::Reduce { root: root(me), len: 6 }, [6, 0])[1],
        reduced(2..5, 6)
    );
    assert_eq!(outputs(|me| Collective::Scatter { root: root(me) }, [0, 1]).concat(), vector(1, 3));
    assert_eq!(outputs(|_| Collective::Alltoall, [3, 2])[4], [item(0, 2), item(1, 2)]);
    let shares = outputs(
        |me| Collective::ReduceScatter { lens: if me < 2 { &[3, 3] } else { &[2, 2, 2] } },
        [3, 2],
    );
    assert_eq!(shares.concat(), [reduced(2..5, 6), reduced(0..2, 6)].concat());
}

#[test]
fn parallel_edges_pair_up_in_order() {
    let outputs = run(teams(2).map(|team| {
        let edges =
            |blocks: [usize; 2]| blocks.map(|block| Neighbor { peer: 1 - team.rank, block });
        let alltoall =
            Collective::NeighborAlltoall { sources: &edges([1, 0]), destinations: &edges([0, 1]) };
        Process::new(team, alltoall, EAGER, vector(team.rank, 2), 2)
    }));
    assert_eq!(outputs[0], [item(1, 1), item(1, 0)]);
}
