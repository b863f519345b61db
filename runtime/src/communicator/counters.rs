//! The counters that all members of a communicator keep in step, which a checkpoint must carry.

use std::collections::BTreeMap;
use std::rc::Rc;

use undying_protocol::notes::Usage;
use undying_protocol::{Context, control};

use super::{Communicator, Repeats};
use crate::Objects;
use crate::collective::Choices;

type Counters = (u64, i32, [Repeats; 3]);
type Saved = (Repeats, BTreeMap<Context, Counters>);

/// What follows [`Saved`]. A checkpoint that ends before it was taken by a job without strategies.
#[derive(serde::Serialize, serde::Deserialize)]
enum Learned {
    Version1 { had_policy: bool, choices: BTreeMap<Context, Choices>, usage: Vec<Usage> },
}

impl Communicator {
    fn repeats(&self) -> [&std::cell::RefCell<Repeats>; 3] {
        [&self.subgroups, &self.partitioned_sends, &self.partitioned_receives]
    }
}

impl Objects {
    pub fn save_counters(&self, communicators: &[Rc<Communicator>]) -> Vec<u8> {
        let counters = communicators.iter().map(|each| {
            let repeats = each.repeats().map(|repeats| repeats.borrow().clone());
            (each.context, (each.children.get(), each.next_lane.get(), repeats))
        });
        let saved: Saved = (self.creations.clone(), counters.collect());
        let choices =
            communicators.iter().map(|it| (it.context, it.tactics.borrow().choices.clone()));
        let learned = Learned::Version1 {
            had_policy: self.strategies.has_policy(),
            choices: choices.collect(),
            usage: self.strategies.statistics.rows.clone(),
        };
        control::encode(&(saved, learned)).expect("counters are small")
    }

    fn restore_learned(&mut self, communicators: &[Rc<Communicator>], bytes: &[u8]) {
        let Ok((_, Learned::Version1 { had_policy, mut choices, usage })) =
            control::decode::<(Saved, _)>(bytes)
        else {
            return;
        };
        if had_policy && !self.strategies.has_policy() {
            crate::session::abort(
                1,
                "its checkpoint needs the file `strategies`, which is gone from the job's directory",
            );
        }
        self.strategies.statistics.restore(usage);
        for each in communicators {
            if let Some(saved) = choices.remove(&each.context) {
                each.tactics.borrow_mut().change(|choices| *choices = saved);
            }
        }
    }

    /// A communicator that was freed before the checkpoint has none, and is left as it is.
    pub fn restore_counters(&mut self, communicators: &[Rc<Communicator>], bytes: &[u8]) {
        let (creations, mut counters): Saved =
            control::decode(bytes).expect("the checkpoint's checksum was right");
        self.creations = creations;
        self.restore_learned(communicators, bytes);
        for each in communicators {
            let Some((children, next_lane, repeats)) = counters.remove(&each.context) else {
                continue;
            };
            each.children.set(children);
            each.next_lane.set(next_lane);
            each.repeats()
                .into_iter()
                .zip(repeats)
                .for_each(|(cell, repeats)| *cell.borrow_mut() = repeats);
        }
    }
}
