//! Choosing how collectives are carried out, and adding ways of the program's own.
//!
//! A strategy writes one rank's steps for one call. They are checked before they run.
//!
//! ```
//! use undying::strategy::{self, Area, Op, Request, Schedule, Strategy};
//!
//! /// Each rank passes the data on to the next.
//! fn chain(schedule: &mut Schedule, request: &Request) {
//!     let Request { rank, size, root, len, .. } = *request;
//!     let (data, next) = (Area::Output.span(0, len), (rank + 1) % size);
//!     if rank != root {
//!         schedule.receive((rank + size - 1) % size, data);
//!     }
//!     if next != root {
//!         schedule.send(next, data);
//!     }
//! }
//!
//! let world = undying::World::join()?;
//! strategy::register(Strategy { op: Op::Bcast, name: "chain", summary: "a line", plan: chain })?;
//! world.set_strategy(Op::Bcast, "chain")?;
//! world.broadcast(0, &mut [1, 2, 3])?;
//! assert!(world.set_strategy(Op::Bcast, "unheard-of").is_err());
//! world.leave()?;
//! # undying::Result::Ok(())
//! ```

use undying_runtime::collective::register_strategy;
#[doc(inline)]
pub use undying_runtime::collective::{Area, Op, Request, Schedule, Side, Span, Strategy};

use crate::world::enter;
use crate::{Communicator, Result};

/// Adds a strategy, which [`Communicator::set_strategy`] or `--strategy OP=user:NAME` can then
/// choose. Every rank must add the same.
pub fn register(strategy: Strategy) -> Result {
    Ok(register_strategy(&mut enter()?, strategy)?)
}

/// Strategies. See [`strategy`](self).
impl Communicator {
    /// Has this communicator use a strategy from `undying strategies`, a registered one, or `"auto"`.
    /// Every member must choose the same, at the same point among its collectives.
    pub fn set_strategy(&self, op: Op, name: &str) -> Result {
        Ok(self.inner.set_strategy(&mut enter()?, op, name)?)
    }
}
