//! Judges a run by what the program saw, knowing nothing of how the protocol works.
//!
//! A rank releases each event the moment that it sees it, as it might print a line. A replay must
//! see the same again, unless it was lost with a host before the user got it. And at the end all
//! ranks' events must fit one run without faults.

use undying_protocol::{Pattern, Rank};

use crate::channels::oracle::Note;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Sends {
        message: usize,
        seed: u64,
    },
    /// `order` counts the rank's receives as they are posted. `content` is a hash.
    Received {
        message: usize,
        content: u64,
        pattern: Pattern,
        order: u64,
    },
    Cancelled {
        order: u64,
    },
    Probed {
        source: Rank,
        size: usize,
    },
    /// A hash of the requests that were found to be done.
    Polled(u64),
    Contributes {
        operation: usize,
        seed: u64,
    },
    Collected {
        operation: usize,
        content: u64,
    },
    Channel(Note),
}

pub fn mix(state: u64, value: u64) -> u64 {
    (state.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

pub fn words(seed: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |index: u64| seed.wrapping_mul(2 * index + 1) ^ index)
}

pub fn hash(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, mix)
}

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let (whole, rest) = bytes.as_chunks();
    hash(whole.iter().map(|&word| u64::from_le_bytes(word)).chain(rest.iter().map(|&b| b.into())))
}

pub fn bytes(seed: u64, size: usize) -> Vec<u8> {
    let words: Vec<_> = words(seed).take(size.div_ceil(8)).map(u64::to_le_bytes).collect();
    let mut bytes = words.into_flattened();
    bytes.truncate(size);
    bytes
}

pub fn payload(plan: &Plan, message: usize, seed: u64) -> Vec<u8> {
    let mut payload = bytes(seed, plan.messages[message].size);
    payload[..8].copy_from_slice(&(message as u64).to_le_bytes());
    payload
}

/// The events that one rank has released.
#[derive(Clone, Default)]
pub struct History {
    pub events: Vec<Event>,
    /// For each receive in order, the step at which the rank first made a call that could post it.
    pub posted: Vec<u64>,
    /// Its synchronous messages, each with a step at which it was known to be matched.
    pub acknowledged: Vec<(usize, u64)>,
    /// What has got past the rank's host, to the user. The rest is lost with that host.
    pub shown: Progress,
}

/// How many events and acknowledgements.
pub type Progress = (usize, usize);

impl History {
    pub fn progress(&self) -> Progress {
        (self.events.len(), self.acknowledged.len())
    }

    pub fn show(&mut self, (events, acknowledged): Progress) {
        self.shown = (self.shown.0.max(events), self.shown.1.max(acknowledged));
    }

    pub fn forget_unshown(&mut self) {
        self.events.truncate(self.shown.0);
        self.acknowledged.truncate(self.shown.1);
    }

    pub fn release(&mut self, index: usize, event: Event) -> Result<(), String> {
        match self.events.get(index) {
            Some(&first) if first != event => {
                return Err(format!("released {first:?}, and in its replay {event:?}"));
            }
            Some(_) => {}
            None => self.events.push(event),
        }
        Ok(())
    }
}

/// Checks that every message and every collective's result came right, once, and in order.
pub fn judge(plan: &Plan, histories: &[History]) -> Result<(), String> {
    let mut unreceived = vec![None; plan.messages.len()];
    let mut contributions = vec![Vec::new(); plan.operations.len()];
    for &event in histories.iter().flat_map(|history| &history.events) {
        match event {
            Event::Sends { message, seed } => unreceived[message] = Some(seed),
            Event::Contributes { operation, seed } => contributions[operation].push(seed),
            _ => {}
        }
    }
    for (rank, History { events, .. }) in Rank::all(plan.ranks).zip(histories) {
        for &event in events {
            let is_right = match event {
                Event::Received { message, content, pattern, .. } => {
                    let (sent, seed) = (&plan.messages[message], unreceived[message].take());
                    seed.is_some_and(|seed| content == hash_bytes(&payload(plan, message, seed)))
                        && sent.to == rank
                        && pattern.accepts(&sent.envelope(sent.from))
                }
                Event::Collected { operation, content } => {
                    let seeds = &contributions[operation];
                    content == hash(plan.operations[operation].expected(rank.index(), seeds))
                }
                _ => true,
            };
            if !is_right {
                return Err(format!("rank {rank} has a wrong result: {event:?}"));
            }
        }
        check_order(plan, events).map_err(|text| format!("at rank {rank}, {text}"))?;
    }
    match unreceived.iter().position(Option::is_some) {
        Some(message) => Err(format!("message {message} was lost")),
        None => Ok(()),
    }
}

/// A synchronous send may end only once the receive that gets it in the end has been posted.
/// A job that has gone back to a line posts its receives anew, so this does not hold for it.
pub fn check_receipts(plan: &Plan, histories: &[History]) -> Result<(), String> {
    for &(sent, step) in histories.iter().flat_map(|history| &history.acknowledged) {
        let receiver = &histories[plan.messages[sent].to.index()];
        let is_too_late = |event: &Event| {
            matches!(*event, Event::Received { message, order, .. }
                if message == sent && receiver.posted[order as usize - 1] > step)
        };
        if receiver.events.iter().any(is_too_late) {
            return Err(format!("message {sent} had its receipt before its receive was posted"));
        }
    }
    Ok(())
}

/// No receive may pass over a message that it accepts, and leave it to a later receive.
fn check_order(plan: &Plan, events: &[Event]) -> Result<(), String> {
    let receives = || {
        events.iter().filter_map(|&event| match event {
            Event::Received { message, pattern, order, .. } => Some((message, pattern, order)),
            _ => None,
        })
    };
    for (taken, pattern, order) in receives() {
        for (left, ..) in receives().filter(|&(left, _, later)| left < taken && later > order) {
            let passed = &plan.messages[left];
            if passed.from == plan.messages[taken].from
                && pattern.accepts(&passed.envelope(passed.from))
            {
                return Err(format!("message {taken} overtook message {left}"));
            }
        }
    }
    Ok(())
}
