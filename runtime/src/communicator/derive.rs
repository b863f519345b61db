//! Making communicators from other communicators and from groups. Only `split` sends a message.

use std::rc::Rc;

use undying_protocol::{Context, Rank, Tag};

use super::{Communicator, Lineage, Purpose};
use crate::collective::{Op, allgather_words};
use crate::session::Guard;
use crate::{Group, Result, ensure};

impl Communicator {
    /// Every member must call this for every collective creation, whether it gets a child or not.
    pub(super) fn next_child(&self) -> Lineage {
        Lineage::new(Purpose::Child)
            .with(self.context.0)
            .with(self.children.replace(self.children.get() + 1))
    }

    /// A message space for a channel. Like a duplicate, every member must make it.
    pub(crate) fn private_context(&self) -> Context {
        self.next_child().context()
    }

    pub fn duplicate(&self) -> Communicator {
        let copy = Communicator::new(
            self.next_child().context(),
            self.local.clone(),
            self.remote.clone(),
            self.me(),
        );
        Communicator { topology: self.topology.clone(), ..copy }
    }

    /// Collective over an intracommunicator. Members that name the same `group` end up together.
    pub fn restrict(&self, group: Group) -> Option<Communicator> {
        let context = self.next_child().with_group(&group).context();
        group.contains(self.me()).then(|| Communicator::new(context, group, None, self.me()))
    }

    /// Collective over `group` alone.
    pub fn subgroup(&self, group: Group, tag: Tag) -> Option<Communicator> {
        self.part(Purpose::Subgroup, group, tag)
    }

    /// A communicator of `members`, in that order, whose broadcasts are logged once. Making it waits
    /// for nobody: each member does so when it likes, and the nth that it makes of the same members and
    /// tag is the others' nth. `None` for a rank that is not a member.
    pub fn section(&self, members: &[usize], tag: Tag) -> Result<Option<Communicator>> {
        ensure!(self.remote.is_none(), Comm, "an intercommunicator has no sections");
        let section = self.part(Purpose::Section, self.local.subset(members)?, tag);
        Ok(section.inspect(|section| section.choose(Op::Bcast, "log-once")))
    }

    fn part(&self, purpose: Purpose, group: Group, tag: Tag) -> Option<Communicator> {
        group.contains(self.me()).then(|| {
            let lineage =
                Lineage::new(purpose).with(self.context.0).with(tag.0 as u64).with_group(&group);
            Communicator::new(self.subgroups.borrow_mut().next(lineage), group, None, self.me())
        })
    }

    /// Collective over `local`, and over `remote` if there is one. `me` must be in `local`.
    pub fn from_groups(
        guard: &mut Guard,
        me: Rank,
        local: Group,
        remote: Option<Group>,
        name: &[u8],
    ) -> Communicator {
        let lineage = Lineage::new(Purpose::Named)
            .with_text(name)
            .with_sides(&local, remote.as_ref().unwrap_or(&local));
        Communicator::new(guard.objects.creations.next(lineage), local, remote, me)
    }

    /// Members of one `color` end up together, ordered by `key` and then by their rank here.
    pub fn split(
        self: &Rc<Self>,
        guard: &mut Guard,
        color: Option<u64>,
        key: i64,
    ) -> Result<Option<Communicator>> {
        let everyone = self.both_sides();
        let choices = allgather_words(
            guard,
            &everyone,
            [color.is_some().into(), color.unwrap_or(0) as i64, key],
        )?;
        let lineage = self.next_child();
        let Some(color) = color else { return Ok(None) };
        let pick = |side: &Group| -> Group {
            let choice =
                |rank| choices[everyone.local.place_of(rank).expect("everyone is in the union")];
            let mut members = side.members().to_vec();
            members.retain(|&rank| choice(rank)[..2] == [1, color as i64]);
            members.sort_by_key(|&rank| choice(rank)[2]);
            members.into_iter().collect()
        };
        let remote = self.remote.as_ref().map(pick);
        let has_peers = remote.as_ref().is_none_or(|remote| remote.size() > 0);
        Ok(has_peers.then(|| {
            Communicator::new(lineage.with(color).context(), pick(&self.local), remote, self.me())
        }))
    }

    /// Like [`Communicator::restrict`], for either kind of communicator.
    pub fn create(
        self: &Rc<Self>,
        guard: &mut Guard,
        group: Group,
    ) -> Result<Option<Communicator>> {
        if self.remote.is_none() {
            return Ok(self.restrict(group));
        }
        let place = group.place_of(self.me());
        self.split(guard, place.map(|_| 0), place.unwrap_or(0) as i64)
    }
}
