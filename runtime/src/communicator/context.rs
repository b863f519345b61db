//! Contexts are hashes of how a communicator came to be. Every member computes the same one without
//! a message, and none depends on timing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use undying_protocol::Context;

use crate::Group;

/// Why a context is being derived. It keeps the derivations of different calls apart.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Child = 1,
    Subgroup,
    Named,
    Bridge,
    Partitioned,
    Leaders,
    Section = 0x5ec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Lineage(u64);

impl Lineage {
    pub fn new(purpose: Purpose) -> Lineage {
        Lineage(0).with(purpose as u64)
    }

    /// The SplitMix64 finaliser: a bijection, so lineages that differ in one word never collide.
    pub fn with(self, word: u64) -> Lineage {
        let mut bits = (self.0 ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Lineage(bits ^ (bits >> 31))
    }

    pub fn with_group(self, group: &Group) -> Lineage {
        group
            .members()
            .iter()
            .fold(self.with(group.size() as u64), |lineage, rank| lineage.with(rank.0.into()))
    }

    /// The same from either side of an intercommunicator.
    pub fn with_sides(self, local: &Group, remote: &Group) -> Lineage {
        let (first, second) =
            if local.members() < remote.members() { (local, remote) } else { (remote, local) };
        self.with_group(first).with_group(second)
    }

    pub fn with_text(self, text: &[u8]) -> Lineage {
        text.iter().fold(self.with(text.len() as u64), |lineage, &byte| lineage.with(byte.into()))
    }

    pub fn context(self) -> Context {
        Context(self.0)
    }
}

/// Tells apart calls that have the same lineage. Whoever takes part in one takes part in them all,
/// so the counts agree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Repeats(BTreeMap<Lineage, u64>);

impl Repeats {
    pub fn next(&mut self, lineage: Lineage) -> Context {
        let count = self.0.entry(lineage).or_default();
        *count += 1;
        lineage.with(*count).context()
    }
}
