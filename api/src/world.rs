//! Joining a job and leaving it.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use undying_runtime::session::{self, Guard};

use crate::error::ensure;
use crate::{Checkpoints, Communicator, Result};

static HAS_LEFT: AtomicBool = AtomicBool::new(false);
/// The status with which Rust ends a process that has panicked.
const PANICKED: i32 = 101;

/// Begins a call. None of the program's code, such as its serde, may run until the guard is gone.
#[inline]
pub fn enter() -> Result<Guard> {
    ensure!(!HAS_LEFT.load(Relaxed), Order, "this rank has left its job");
    Ok(session::enter())
}

/// Runs the program's code in the middle of an exchange, which no panic may unwind out of.
pub fn call_back<T>(what: &str, callback: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(callback))
        .unwrap_or_else(|_| give_up(&format!("{what} panicked")))
}

pub fn give_up(reason: &str) -> ! {
    session::abort(PANICKED, reason)
}

/// This process's place in its job. It dereferences to the [`Communicator`] of all ranks.
#[derive(Debug)]
#[must_use = "a rank that exits without `leave` fails its job"]
pub struct World(Communicator);

impl World {
    /// Joins the job, which a process can do once. With no launcher, it is a job of one rank.
    ///
    /// ```
    /// let world = undying::World::join()?;
    /// assert_eq!((world.rank(), world.size()), (0, 1));
    /// assert!(undying::World::join().is_err());
    /// world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn join() -> Result<World> {
        session::init()?;
        let guard = enter()?;
        let (rank, size) = session::rank_and_size(&guard);
        Ok(World(Communicator::new(undying_runtime::Communicator::world(rank, size))))
    }

    /// Says that this rank will take checkpoints of a `T`. Call it right after joining.
    pub fn checkpoints<T>(&self) -> Checkpoints<T> {
        session::enter().keep_prologue();
        Checkpoints::new()
    }

    /// Drains the engines, brackets and streams that are still open, and waits for every rank to
    /// leave too. A rank that exits without this, as on an error, fails the job.
    pub fn leave(self) -> Result {
        enter()?.drain_all()?;
        session::finalize();
        HAS_LEFT.store(true, Relaxed);
        Ok(())
    }

    /// Ends the whole job with an exit code. No rank is restarted.
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        session::abort(code, reason)
    }
}

impl Deref for World {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.0
    }
}
