//! A broadcast of the program's own, in which each rank hands the data to the next.
//!
//!     undying run -n 4 --strategy bcast=user:chain own_strategy

use undying::World;
use undying::strategy::{self, Area, Op, Request, Strategy};

const CHAIN: Strategy = Strategy {
    op: Op::Bcast,
    name: "chain",
    summary: "each rank hands the data to the next",
    plan: |schedule, request| {
        let Request { rank, size, root, len, .. } = *request;
        let data = Area::Output.span(0, len);
        if rank != root {
            schedule.receive((rank + size - 1) % size, data);
        }
        if (rank + 1) % size != root {
            schedule.send((rank + 1) % size, data);
        }
    },
};

const OVERRUN: Strategy = Strategy {
    op: Op::Bcast,
    name: "overrun",
    summary: "a mistake: it names one byte too many",
    plan: |schedule, request| schedule.receive(0, Area::Output.span(0, request.len + 1)),
};

fn main() -> undying::Result {
    let world = World::join()?;
    strategy::register(CHAIN)?;
    for root in (0..world.size()).cycle().take(20) {
        let mut values = vec![world.rank() as u64; 1000];
        world.broadcast(root, &mut values)?;
        assert!(values.iter().all(|&value| value == root as u64));
    }

    // Steps are checked before any is taken.
    strategy::register(OVERRUN)?;
    world.set_strategy(Op::Bcast, "overrun")?;
    let refusal = world.broadcast(0, &mut [0u8; 8]).expect_err("the span is too long");
    if world.rank() == 0 {
        println!("{refusal}");
    }
    world.leave()
}
