//! Cost: α + (p − 1)·n·(β + γ)
//!
//! Traffic: p·(p − 1) messages of n bytes
//!
//! Every rank reads every other's vector out of its log, and all do the same sums. It takes one step.

use crate::partial::{Seats, fold};
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allreduce,
    name: "direct",
    summary: "every rank reads every other: one step, for a few ranks",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    schedule.multicast(request.others(), Area::Input.span(0, request.len));
    let everyone: Vec<_> = (0..request.size).collect();
    let (seats, result) = (Seats::new(request.size), Area::Output.span(0, request.len));
    fold(schedule, &everyone, request.rank, result, |run| seats.split(run));
}
