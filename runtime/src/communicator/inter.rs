//! Joining two groups into an intercommunicator, and merging them again.

use std::rc::Rc;

use undying_protocol::{Class, Envelope, Pattern, Rank, Tag};

use super::{Communicator, Lineage, Purpose};
use crate::collective::{allgather_words, bcast_words};
use crate::point::{destination, send};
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
        let theirs = bridge.map_or(Vec::new(), |(bridge, peer, tag)| {
            let envelope = bridge.between_leaders(guard, peer, tag);
            swap_members(guard, envelope, &self.local)
        });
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

    /// The standard keeps the leaders' tag apart from those of the program's own messages.
    fn between_leaders(&self, guard: &mut Guard, peer: usize, tag: Tag) -> Envelope {
        let peer = self.peers().members()[peer];
        let shared = Envelope { peer, context: self.context, tag, class: Class::Point };
        // A stored line or record may hold the exchange among the program's messages.
        if guard.endpoint.regenerates_next(&shared) {
            return shared;
        }
        Envelope {
            context: Lineage::new(Purpose::Leaders).with(self.context.0).context(),
            ..shared
        }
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

/// Sends `ours` to the other leader, and returns its members.
fn swap_members(guard: &mut Guard, envelope: Envelope, ours: &Group) -> Vec<i64> {
    let mut ours: Vec<i64> = ours.members().iter().map(|rank| rank.0.into()).collect();
    Data::with_words(&mut ours, |data| send(&mut guard.endpoint, envelope, &data));
    let pattern = Pattern::exactly(&envelope);
    let (_, announced) = guard.probe(pattern, true).expect("it blocks");
    let mut theirs = vec![0; announced.size / size_of::<i64>()];
    Data::with_words(&mut theirs, |data| guard.receive(pattern, destination(&data)));
    theirs
}
