//! Runs every schedule on simulated ranks and compares the outcome with a serial reference.

mod machine;

use std::ops::Range;

use machine::{Items, Process, run, run_with};
use undying_collectives::{
    Brief, Collective, Combining, Neighbor, Op, Root, Strategy, Team, Uneven,
};

const LEN: usize = 7;

fn item(rank: usize, index: usize) -> String {
    format!("{rank}.{index} ")
}

fn vector(rank: usize, len: usize) -> Items {
    (0..len).map(|index| item(rank, index)).collect()
}

fn reduced(ranks: Range<usize>, len: usize) -> Items {
    (0..len).map(|index| ranks.clone().map(|rank| item(rank, index)).collect()).collect()
}

/// Each item with its contributions in one order, whichever they were combined in.
fn unordered(items: &Items) -> Vec<Vec<&str>> {
    let mut parts: Vec<Vec<_>> = items.iter().map(|item| item.split(' ').collect()).collect();
    parts.iter_mut().for_each(|parts| parts.sort_unstable());
    parts
}

/// One way to run a collective on one team.
#[derive(Clone, Debug)]
struct Case {
    homes: Vec<u32>,
    combining: Combining,
    strategy: Option<&'static Strategy>,
}

impl Case {
    /// Every size and form, on one host and on uneven ones. With an `op`, by each of its strategies.
    fn all(op: Option<Op>) -> impl Iterator<Item = Case> {
        let placements: [fn(u32) -> u32; 3] = [|_| 0, |rank| rank / 3, |rank| rank * rank % 5];
        let mut cases = Vec::new();
        for (size, form) in (1..=19).flat_map(|size| (0..8).map(move |form| (size, form))) {
            let [in_place, streams, commutative] = [1, 2, 4].map(|bit| form & bit != 0);
            let combining = Combining { commutative, deferred: false, streams, in_place };
            let mut add = |place: fn(u32) -> u32, combining, strategy| {
                cases.push(Case { homes: (0..size).map(place).collect(), combining, strategy });
            };
            add(
                placements[0],
                Combining { deferred: op.is_some() || commutative, ..combining },
                None,
            );
            for strategy in op.into_iter().flat_map(Op::strategies) {
                let count = if strategy.name == "host-aware" { placements.len() } else { 1 };
                placements[..count].iter().for_each(|&it| add(it, combining, Some(strategy)));
            }
        }
        cases.into_iter()
    }

    fn size(&self) -> usize {
        self.homes.len()
    }

    fn brief<'a>(&'a self, rank: usize, collective: Collective<'a>) -> Brief<'a> {
        let (team, homes) = (Team { rank, size: self.size(), remote: None }, &self.homes[..]);
        Brief { team, collective, combining: self.combining, bytes: LEN, homes, uneven: None }
    }

    /// Every rank gives `inputs` items, and has room for `outputs`.
    fn processes<'a>(
        &'a self,
        collective: impl Fn(usize) -> Collective<'a>,
        inputs: usize,
        outputs: usize,
    ) -> impl Iterator<Item = Process> {
        (0..self.size()).map(move |rank| {
            let at =
                if matches!(collective(rank), Collective::Allgather { .. }) { rank } else { 0 };
            let brief = self.brief(rank, collective(rank));
            Process::new(brief, self.strategy, vector(rank, inputs), (outputs, at))
        })
    }

    fn roots(&self) -> [usize; 3] {
        [0, self.size() / 2, self.size() - 1]
    }

    #[track_caller]
    fn assert_reduced(&self, found: &Items, len: usize) {
        let wanted = reduced(0..self.size(), len);
        assert_eq!(unordered(found), unordered(&wanted), "{self:?}");
        assert!(self.combining.commutative || *found == wanted, "{self:?}");
    }
}

fn root_for(rank: usize, root: usize) -> Root {
    if rank == root { Root::Here } else { Root::Peer(root) }
}

fn firsts(size: usize) -> Items {
    (0..size).map(|rank| item(rank, 0)).collect()
}

#[test]
fn nobody_leaves_a_barrier_before_hearing_of_everyone() {
    for case in Case::all(Some(Op::Barrier)) {
        let finished =
            run_with(case.processes(|_| Collective::Barrier, 0, 0), |_, _| unreachable!());
        for (rank, process) in finished.iter().enumerate() {
            assert_eq!(process.heard | 1 << rank, (1 << case.size()) - 1, "{case:?}");
        }
    }
}

#[test]
fn a_broadcast_works_from_every_root() {
    for case in Case::all(Some(Op::Bcast)).filter(|case| case.combining.in_place) {
        for root in 0..case.size() {
            let bcast = |rank| Collective::Bcast { root: root_for(rank, root) };
            assert_eq!(run(case.processes(bcast, LEN, LEN)), vec![vector(root, LEN); case.size()]);
        }
    }
}

#[test]
fn gather_and_scatter_put_each_block_in_its_place() {
    for case in Case::all(None).filter(|case| !case.combining.in_place) {
        for (root, size) in case.roots().map(|root| (root, case.size())) {
            let gather = |rank| Collective::Gather { root: root_for(rank, root) };
            assert_eq!(run(case.processes(gather, 1, size))[root], firsts(size));
            let scatter = |rank| Collective::Scatter { root: root_for(rank, root) };
            assert_eq!(run(case.processes(scatter, size, 1)).concat(), vector(root, size));
        }
    }
}

#[test]
fn an_allgather_puts_each_block_in_its_place() {
    for case in Case::all(Some(Op::Allgather)) {
        let (allgather, size) = (|_| Collective::Allgather { uniform: true }, case.size());
        assert_eq!(run(case.processes(allgather, 1, size)), vec![firsts(size); size], "{case:?}");
    }
}

#[test]
fn an_alltoall_delivers_the_blocks_that_it_relays_and_those_too_large_for_that() {
    for case in Case::all(Some(Op::Alltoall)) {
        let (size, fits) =
            (case.size(), |from: usize, to: usize| !(from + 2 * to).is_multiple_of(3));
        let outputs = run((0..size).map(|rank| {
            let outgoing: Vec<_> = (0..size).map(|peer| fits(rank, peer)).collect();
            let incoming: Vec<_> = (0..size).map(|peer| fits(peer, rank)).collect();
            let uneven = Uneven { outgoing: &outgoing, incoming: &incoming };
            let uneven = case.combining.streams.then_some(uneven);
            let brief = Brief { uneven, ..case.brief(rank, Collective::Alltoall) };
            Process::new(brief, case.strategy, vector(rank, size), (size, 0))
        }));
        for (rank, output) in outputs.into_iter().enumerate() {
            let wanted: Items = (0..size).map(|source| item(source, rank)).collect();
            assert_eq!(output, wanted, "{case:?}");
        }
    }
}

#[test]
fn an_allreduce_takes_every_rank_once_and_in_order_if_it_must() {
    for (case, len) in Case::all(Some(Op::Allreduce)).flat_map(|it| [(it.clone(), 1), (it, 23)]) {
        let outputs = run(case.processes(|_| Collective::Allreduce { len }, len, len));
        case.assert_reduced(&outputs[0], len);
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{case:?}");
    }
}

#[test]
fn every_rank_gets_the_same_bits_and_on_one_host_only_the_ring_has_bits_of_its_own() {
    let bracketed = |case: &Case| {
        let processes = case.processes(|_| Collective::Allreduce { len: LEN }, LEN, LEN);
        let finished = run_with(processes, |left, right| format!("({left}{right})"));
        assert!(finished.iter().all(|process| process.output == finished[0].output), "{case:?}");
        finished[0].output.clone()
    };
    for case in Case::all(Some(Op::Allreduce)) {
        let found = bracketed(&case);
        if case.strategy.is_some_and(|it| it.name != "ring") && case.homes.iter().all(|&it| it == 0)
        {
            let doubling = Case { strategy: Some(Op::Allreduce.fallback()), ..case.clone() };
            assert_eq!(found, bracketed(&doubling), "{case:?}");
        }
    }
}

#[test]
fn scans_keep_rank_order() {
    for case in Case::all(None) {
        let prefixes: Vec<_> = (1..=case.size()).map(|end| reduced(0..end, LEN)).collect();
        assert_eq!(run(case.processes(|_| Collective::Scan { len: LEN }, LEN, LEN)), prefixes);
        let outputs = run(case.processes(|_| Collective::Exscan { len: LEN }, LEN, LEN));
        assert_eq!(outputs[1..], prefixes[..case.size() - 1]);
    }
}

#[test]
fn reduce_needs_an_output_only_at_the_root_and_has_the_same_bits_by_each_strategy() {
    let at_root = |case: &Case, root: usize, join| {
        let processes = (0..case.size()).map(|rank| {
            let reduce = Collective::Reduce { root: root_for(rank, root), len: LEN };
            let mut brief = case.brief(rank, reduce);
            brief.combining.in_place &= rank == root;
            let outputs = if rank == root { LEN } else { 0 };
            Process::new(brief, case.strategy, vector(rank, LEN), (outputs, 0))
        });
        run_with(processes, join).swap_remove(root).output
    };
    for case in Case::all(Some(Op::Reduce)) {
        let binomial =
            Case { strategy: case.strategy.and(Some(Op::Reduce.fallback())), ..case.clone() };
        for root in case.roots() {
            case.assert_reduced(&at_root(&case, root, |left, right| format!("{left}{right}")), LEN);
            let bracketed = |case| at_root(case, root, |left, right| format!("({left}{right})"));
            assert_eq!(bracketed(&case), bracketed(&binomial), "{case:?}");
        }
    }
}

#[test]
fn reduce_scatter_deals_out_uneven_shares() {
    for case in Case::all(None) {
        let lens: Vec<_> = (0..case.size()).map(|rank| (rank + 1) % 3).collect();
        let total = lens.iter().sum();
        let outputs = run(case.processes(|_| Collective::ReduceScatter { lens: &lens }, total, 2));
        let shares = outputs.iter().zip(&lens).flat_map(|(output, &len)| output[..len].to_vec());
        assert_eq!(shares.collect::<Items>(), reduced(0..case.size(), total), "{case:?}");
    }
}

fn plain(team: Team, collective: Collective) -> Brief {
    Brief { team, collective, combining: Combining::default(), bytes: 0, homes: &[], uneven: None }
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
            Process::new(plain(team, collective(me)), None, vector(me, 6), (outputs[size - 2], 0))
                .facing(first_peer)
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
    let outputs = run((0..2).map(|rank| {
        let team = Team { rank, size: 2, remote: None };
        let edges =
            |blocks: [usize; 2]| blocks.map(|block| Neighbor { peer: 1 - team.rank, block });
        let alltoall =
            Collective::NeighborAlltoall { sources: &edges([1, 0]), destinations: &edges([0, 1]) };
        Process::new(plain(team, alltoall), None, vector(rank, 2), (2, 0))
    }));
    assert_eq!(outputs[0], [item(1, 1), item(1, 0)]);
}
