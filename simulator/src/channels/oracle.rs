//! Judges what the ranks saw of their channels.

use std::collections::BTreeMap;

use crate::oracle::{Event, History, hash};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Mail,
    Proposals,
    Stream,
    Iteration(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// To one rank, or to all. `content` is a hash.
    Sent {
        flow: Flow,
        to: Option<usize>,
        content: u64,
    },
    Got {
        flow: Flow,
        origin: usize,
        content: u64,
    },
    Voted {
        origin: usize,
        id: u64,
        approves: bool,
    },
    Decided {
        origin: usize,
        id: u64,
        approved: bool,
    },
}

impl Note {
    pub fn digest(self) -> u64 {
        match self {
            Note::Sent { .. } => 0,
            Note::Got { origin, content, .. } => hash([origin as u64, content]),
            Note::Voted { id, approves: yes, .. } | Note::Decided { id, approved: yes, .. } => {
                hash([id, yes.into()])
            }
        }
    }
}

/// Each rank got what was sent to it, once and in each sender's order, and an iteration's messages
/// by sender. Each voted once on every proposal, and learned what the votes came to.
pub fn judge(histories: &[History]) -> Result<(), String> {
    let ranks = histories.len();
    let mut flows: BTreeMap<_, [Vec<u64>; 2]> = BTreeMap::new();
    let mut ballots: BTreeMap<_, [Vec<(usize, bool)>; 2]> = BTreeMap::new();
    for (rank, history) in histories.iter().enumerate() {
        let mut last_sender = BTreeMap::new();
        for event in &history.events {
            let Event::Channel(note) = *event else { continue };
            match note {
                Note::Sent { flow, to, content } => {
                    let is_for_all = |peer| peer != rank || flow == Flow::Proposals;
                    for peer in (0..ranks).filter(|&it| to.map_or(is_for_all(it), |to| to == it)) {
                        flows.entry((flow, rank, peer)).or_default()[0].push(content);
                    }
                }
                Note::Got { flow, origin, content } => {
                    flows.entry((flow, origin, rank)).or_default()[1].push(content);
                    let is_back = last_sender.insert(flow, origin) > Some(origin);
                    if is_back && matches!(flow, Flow::Iteration(_)) {
                        return Err(format!("rank {rank} got {flow:?} out of the senders' order"));
                    }
                }
                Note::Voted { origin, id, approves } => {
                    ballots.entry((origin, id)).or_default()[0].push((rank, approves));
                }
                Note::Decided { origin, id, approved } => {
                    ballots.entry((origin, id)).or_default()[1].push((rank, approved));
                }
            }
        }
    }
    if let Some(((flow, from, to), _)) = flows.iter().find(|(_, [sent, got])| sent != got) {
        return Err(format!("rank {to} did not get what rank {from} sent in {flow:?}"));
    }
    for ((origin, id), [votes, decisions]) in ballots {
        let approved = votes.iter().all(|&(_, approves)| approves);
        if !votes.iter().map(|&(rank, _)| rank).eq(0..ranks)
            || !decisions.into_iter().eq((0..ranks).map(|rank| (rank, approved)))
        {
            return Err(format!("proposal {id} of rank {origin} was decided wrongly"));
        }
    }
    Ok(())
}
