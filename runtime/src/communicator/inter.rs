//! Joining two groups into an intercommunicator, and merging them again.

use std::rc::Rc;

use undying_protocol::{Rank, Tag};

use super::{Communicator, Lineage, Purpose};
use crate::collective::{allgather_words, bcast_words};
use crate::point::{Route, Selector};
use crate::session::Guard;
use crate::{Data, Group, Result, ensure};

impl Communicator {
    /// Collective over both groups. Only `leader` has the `bridge` to the other group's leader.
    pub fn connect(
        self: &Rc<Self>,
        guard: &mut Guard,
        leader: usize,
        bridge: Option<(Rc<Communicator>, usize, Tag)>,
    ) -> Result<Communicator> {
        let mut theirs = Vec::new();
        if let Some((bridge, peer, tag)) = bridge {
            let mut ours: Vec<i64> =
                self.local.members().iter().map(|rank| rank.0.into()).collect();
            let selector = Selector::new(&bridge, Some(peer), Some(tag));
            Data::with_words(&mut ours, |data| Route::new(&bridge, peer, tag).send(guard, &data));
            theirs =
                vec![
                    0;
                    selector.probe(guard, true).map_or(0, |status| status.bytes / size_of::<i64>())
                ];
            Data::with_words(&mut theirs, |data| selector.receive(guard, &data)).result?;
        }
        let remote: Group = bcast_words(guard, self, leader, theirs)?
            .into_iter()
            .map(|rank| Rank(rank as u32))
            .collect();
        ensure!(remote.intersection(&self.local).size() == 0, Comm, "the two groups overlap");
        let context = guard
            .objects
            .creations
            .next(Lineage::new(Purpose::Bridge).with_sides(&self.local, &remote));
        Ok(Communicator::new(context, self.local.clone(), Some(remote), self.me()))
    }

    /// The side that says `high` comes second. If the sides agree, they go by their first members.
    pub fn merge(self: &Rc<Self>, guard: &mut Guard, high: bool) -> Result<Communicator> {
        let everyone = self.both_sides();
        let votes = allgather_words(guard, &everyone, [high.into()])?;
        let mut places: Vec<_> = (0..votes.len()).collect();
        places.sort_by_key(|&place| votes[place]);
        Ok(Communicator::new(
            self.next_child().context(),
            everyone.local.select(places),
            None,
            self.me(),
        ))
    }

    /// An intracommunicator over every member, for blocking collectives only: they share this one's
    /// context, and program order keeps them apart.
    pub(super) fn both_sides(self: &Rc<Self>) -> Rc<Communicator> {
        let Some(remote) = &self.remote else { return self.clone() };
        let local = &self.local;
        let everyone = if local.members() < remote.members() {
            local.union(remote)
        } else {
            remote.union(local)
        };
        Rc::new(Communicator::new(self.context, everyone, None, self.me()))
    }
}
