//! A job's ranks, their spaces and their barrier, whichever version they speak.

use std::collections::HashMap;
use std::ops::Range;

use crate::mapping;
use crate::space::{Author, Space};

/// One launched process. Its ranks follow those of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub node: u32,
    pub appnum: u32,
    /// How many ranks connect from it, or from its children.
    pub ranks: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Absent,
    Initialised,
    Finalized,
}

pub(crate) struct Member {
    pub process: Process,
    pub stage: Stage,
    pub author: Author,
    /// How many barriers it has entered, and had when its program began.
    barriers: u64,
    barriers_at_init: u64,
}

pub(crate) struct Group {
    pub members: Vec<Member>,
    pub ranks_of_process: Vec<Range<u32>>,
    pub values: Space,
    pub nodes: HashMap<u32, Space>,
    pub services: Space,
    /// How many barriers every rank has entered, and how many ranks are in the next.
    passed: u64,
    waiting: usize,
}

impl Group {
    pub fn new(processes: &[Process]) -> Group {
        let (mut members, mut ranks_of_process) = (Vec::new(), Vec::new());
        let mut ranks_of_node = HashMap::<u32, Vec<String>>::new();
        for &process in processes {
            let ranks = members.len() as u32..members.len() as u32 + process.ranks;
            for rank in ranks.clone() {
                let (stage, author) = (Stage::Absent, Author { rank, ..Author::default() });
                members.push(Member { process, stage, author, barriers: 0, barriers_at_init: 0 });
                ranks_of_node.entry(process.node).or_default().push(rank.to_string());
            }
            ranks_of_process.push(ranks);
        }
        let mut values = Space::default();
        values.preset("universeSize", members.len().to_string());
        let node_of_rank: Vec<_> = members.iter().map(|member| member.process.node).collect();
        if let Some(text) = mapping::describe(&node_of_rank) {
            values.preset("PMI_process_mapping", text);
        }
        let space_of = |(node, ranks): (u32, Vec<String>)| {
            let mut space = Space::default();
            space.preset("localRanksCount", ranks.len().to_string());
            space.preset("localRanks", ranks.join(","));
            (node, space)
        };
        let nodes = ranks_of_node.into_iter().map(space_of).collect();
        Group {
            members,
            ranks_of_process,
            values,
            nodes,
            services: Space::default(),
            passed: 0,
            waiting: 0,
        }
    }

    pub fn member(&mut self, rank: u32) -> &mut Member {
        &mut self.members[rank as usize]
    }

    pub fn node_space(&mut self, rank: u32) -> &mut Space {
        let node = self.member(rank).process.node;
        self.nodes.entry(node).or_default()
    }

    /// A rank that had not finalized was restarted, and will enter its barriers again.
    pub fn init(&mut self, rank: u32) {
        let member = &mut self.members[rank as usize];
        if member.stage == Stage::Initialised {
            self.waiting -= usize::from(member.barriers > self.passed);
            member.barriers = member.barriers_at_init;
        }
        member.author.era += u32::from(member.stage == Stage::Finalized);
        member.author.life += 1;
        (member.stage, member.barriers_at_init) = (Stage::Initialised, member.barriers);
    }

    /// Returns the ranks that may go on.
    pub fn enter_barrier(&mut self, rank: u32) -> Range<u32> {
        let member = &mut self.members[rank as usize];
        if member.barriers < self.passed {
            member.barriers += 1;
            return rank..rank + 1;
        }
        self.waiting += usize::from(member.barriers == self.passed);
        member.barriers = self.passed + 1;
        if self.waiting < self.members.len() {
            return 0..0;
        }
        (self.passed, self.waiting) = (self.passed + 1, 0);
        0..self.members.len() as u32
    }
}
