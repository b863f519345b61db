//! Cost: p·α + n·β on one host
//!
//! Traffic: p − 1 messages of n bytes, which a large payload shares one place in the log for
//!
//! The root logs the data, and every other rank copies it straight from there, all at the same time.

use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Bcast,
    name: "log-once",
    summary: "the root logs the data once, and all read it from there: for one host",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let data = Area::Output.span(0, request.len);
    match request.rank == request.root {
        true => schedule.multicast(request.others(), data),
        false => schedule.receive(request.root, data),
    }
}
