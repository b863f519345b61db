//! Who waits for whom, and which of those waits can never end.

use std::collections::{BTreeMap, BTreeSet};

use undying_protocol::Rank;
use undying_protocol::notes::Wait;
use undying_record::{Activity, RankState};

use crate::waits::chief;

pub type States = BTreeMap<Rank, RankState>;

/// The rank's wait, unless what it waits for is on its way.
pub fn blocked(state: &RankState) -> Option<&Wait> {
    state.wait.as_ref().filter(|wait| !state.is_served && !wait.wanted.is_empty())
}

/// The ranks that wait only for one another, or for ranks that have ended.
///
/// It errs on the side of hope: any one of a rank's receives may end its wait, and any rank at all
/// may answer a wildcard.
pub fn doomed(states: &States, ended: Option<Rank>) -> BTreeSet<Rank> {
    let (mut waiters, mut open_to_all) = (BTreeMap::<Rank, Vec<Rank>>::new(), Vec::new());
    let (mut doomed, mut free) = (BTreeSet::new(), Vec::new());
    for (&rank, state) in states {
        if Some(rank) == ended || state.activity == Activity::Finished {
            continue;
        }
        let Some(wait) = blocked(state) else {
            free.push(rank);
            continue;
        };
        doomed.insert(rank);
        for pattern in &wait.wanted {
            match pattern.source.filter(|_| wait.wanted_count == wait.wanted.len()) {
                Some(source) => waiters.entry(source).or_default().push(rank),
                None => open_to_all.push(rank),
            }
        }
    }
    while let Some(rank) = free.pop() {
        let served =
            waiters.remove(&rank).unwrap_or_default().into_iter().chain(open_to_all.drain(..));
        free.extend(served.filter(|waiter| doomed.remove(waiter)));
    }
    doomed
}

/// The cycles among the doomed, by each rank's chief wait. Each starts at its lowest rank.
pub fn cycles(states: &States, doomed: &BTreeSet<Rank>) -> Vec<Vec<Rank>> {
    let next = |rank| chief(blocked(states.get(&rank)?)?)?.source.filter(|it| doomed.contains(it));
    let (mut seen, mut cycles) = (BTreeSet::new(), Vec::new());
    for &first in doomed {
        let (mut path, mut at) = (Vec::new(), Some(first));
        while let Some(rank) = at.filter(|&rank| seen.insert(rank)) {
            path.push(rank);
            at = next(rank);
        }
        if let Some(start) = path.iter().position(|&rank| Some(rank) == at) {
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use undying_protocol::{Class, Context, Pattern};

    use super::*;

    const ANY: u32 = u32::MAX;

    /// Each rank's sources. One with none is running.
    fn states(sources: &[&[u32]]) -> States {
        let state = |(rank, sources): (Rank, &&[u32])| {
            let pattern = |&source: &u32| Pattern {
                source: (source != ANY).then_some(Rank(source)),
                context: Context::WORLD,
                tag: None,
                class: Class::Point,
            };
            let (wanted, wanted_count) = (sources.iter().map(pattern).collect(), sources.len());
            let state = RankState {
                rank,
                pid: 0,
                incarnation: Default::default(),
                activity: Activity::Running,
                sends: 0,
                receives: 0,
                replayed: 0,
                log_memory: 0,
                log_disk: 0,
                snapshot_age: None,
                wait: (wanted_count > 0).then(|| Wait { wanted, wanted_count, ..Wait::default() }),
                waited: Duration::ZERO,
                is_served: false,
                mismatch: None,
                dropped_moments: 0,
            };
            (rank, state)
        };
        (0..).map(Rank).zip(sources).map(state).collect()
    }

    fn doomed_of(sources: &[&[u32]]) -> Vec<u32> {
        doomed(&states(sources), None).iter().map(|rank| rank.0).collect()
    }

    #[test]
    fn a_cycle_dooms_those_behind_it_but_is_reported_alone() {
        let states = states(&[&[3], &[2], &[3], &[1], &[]]);
        let doomed = doomed(&states, None);
        assert_eq!(doomed.len(), 4);
        assert_eq!(cycles(&states, &doomed), [[1, 2, 3].map(Rank)]);
    }

    #[test]
    fn a_rank_that_still_runs_may_end_the_waits_that_lead_to_it() {
        assert_eq!(doomed_of(&[&[1], &[2], &[]]), [0; 0]);
        assert_eq!(doomed_of(&[&[1], &[0, 2], &[]]), [0; 0]);
        assert_eq!(doomed_of(&[&[1], &[ANY], &[]]), [0; 0]);
        assert_eq!(doomed_of(&[&[1], &[ANY], &[0]]), [0, 1, 2]);
    }
}
