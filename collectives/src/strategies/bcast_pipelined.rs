//! Cost: (p − 2 + s)·(α + n·β/s), for s = ⌈n / 64 KiB⌉ pieces
//!
//! Traffic: (p − 1)·n bytes, in (p − 1)·s messages
//!
//! The ranks form a chain from the root, and each passes a piece on while the next is on its way.
//! No rank sends the data more than once.

use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Bcast,
    name: "pipelined",
    summary: "pieces flow down a chain: for large messages over sockets",
    plan,
};

const PIECE_BYTES: usize = 64 << 10;

fn plan(schedule: &mut Schedule, &Request { rank, size, root, len, .. }: &Request) {
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    for start in (0..len).step_by(PIECE_BYTES) {
        let piece = Area::Output.span(start, PIECE_BYTES.min(len - start));
        if rank != root {
            schedule.receive(previous, piece);
        }
        if next != root {
            schedule.send(next, piece);
        }
    }
}
