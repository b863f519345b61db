//! What the all-to-alls share that carry blocks through other ranks.
//!
//! A relayed block travels in a block of scratch, and those are all of one size. Where the program's
//! blocks differ, those that are too large for it go straight to their ranks, and leave it empty.

use crate::{Area, Request, Schedule};

/// `route` moves the blocks within scratch area 0. It finds the block for each peer at `departure`,
/// and leaves the one from each at `arrival`.
pub(super) fn relay(
    schedule: &mut Schedule,
    request: &Request,
    departure: impl Fn(usize) -> usize,
    arrival: impl Fn(usize) -> usize,
    route: impl FnOnce(&mut Schedule),
) {
    let slot = |index| Area::Scratch(0).item(index);
    let fits = |fitting: Option<&[bool]>, peer: usize| fitting.is_none_or(|fitting| fitting[peer]);
    let (outgoing, incoming) = request.uneven.map(|it| (it.outgoing, it.incoming)).unzip();
    if request.uneven.is_some() {
        schedule.clear(Area::Scratch(0).span(0, request.size));
    }
    for peer in request.others().filter(|&peer| fits(outgoing, peer)) {
        schedule.copy(Area::Input.item(peer), slot(departure(peer)));
    }
    route(schedule);
    for peer in request.others().filter(|&peer| !fits(outgoing, peer)) {
        schedule.send(peer, Area::Input.item(peer));
    }
    schedule.copy(Area::Input.item(request.rank), Area::Output.item(request.rank));
    for peer in request.others().rev() {
        match fits(incoming, peer) {
            true => schedule.copy(slot(arrival(peer)), Area::Output.item(peer)),
            false => schedule.receive(peer, Area::Output.item(peer)),
        }
    }
}
