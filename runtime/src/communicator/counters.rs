//! The counters that all members of a communicator keep in step, which a checkpoint must carry.

use std::collections::BTreeMap;
use std::rc::Rc;

use undying_protocol::{Context, control};

use super::{Communicator, Repeats};
use crate::Objects;

type Counters = (u64, i32, [Repeats; 3]);
type Saved = (Repeats, BTreeMap<Context, Counters>);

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
        control::encode(&saved).expect("counters are small")
    }

    /// A communicator that was freed before the checkpoint has none, and is left as it is.
    pub fn restore_counters(&mut self, communicators: &[Rc<Communicator>], bytes: &[u8]) {
        let (creations, mut counters): Saved =
            control::decode(bytes).expect("the checkpoint's checksum was right");
        self.creations = creations;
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
