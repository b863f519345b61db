//! Durable checkpoints of the program's own state.

use std::io::{self, Write};
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::communicator::{Inner, REGISTRY};
use crate::encoding::{decode, encode};
use crate::error::ensure;
use crate::world::enter;
use crate::{Error, ErrorKind, Result};

/// Saves a rank's state, a `T`, so that `undying resume` can go on after every process is gone.
///
/// What the program does before [`restore`](Checkpoints::restore) is its *prologue*. A restored
/// process runs that again, against the log, and then jumps to its checkpoint. So make communicators,
/// engines, brackets and streams in the prologue: a checkpoint holds all that is in flight in them.
///
/// ```
/// let world = undying::World::join()?;
/// let checkpoints = world.checkpoints::<(u64, Vec<f64>)>();
/// let (mut step, mut field) = checkpoints.restore()?.unwrap_or_else(|| (0, vec![1.0; 100]));
/// while step < 30 {
///     field.iter_mut().for_each(|cell| *cell *= 0.5);
///     step += 1;
///     if step % 10 == 0 {
///         checkpoints.save(&(step, field.clone()))?;
///     }
/// }
/// world.leave()?;
/// # undying::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Checkpoints<T>(PhantomData<*mut T>);

fn communicators() -> Vec<Inner> {
    REGISTRY.with_borrow(|registry| registry.live.values().cloned().collect())
}

/// What is still in the buffer would be lost by a jump, or written twice.
fn flush_stdout() -> Result {
    io::stdout().flush().map_err(|error| {
        Error::new(ErrorKind::System, format!("standard output cannot be flushed: {error}"))
    })
}

impl<T> Checkpoints<T> {
    pub(crate) fn new() -> Checkpoints<T> {
        Checkpoints(PhantomData)
    }
}

impl<T: Serialize + DeserializeOwned> Checkpoints<T> {
    /// Ends the prologue. Gives the saved state, if this process is to go on from a checkpoint.
    pub fn restore(&self) -> Result<Option<T>> {
        flush_stdout()?;
        let mut guard = enter()?;
        let restored = guard.end_prologue()?;
        REGISTRY.with_borrow_mut(|registry| registry.early = Some(registry.made));
        let Some(mut restored) = restored else { return Ok(None) };
        guard.objects.restore_counters(&communicators(), &restored.objects);
        drop(guard);
        decode(&restored.read_bytes()).map(Some)
    }

    /// Saves `state`. It waits for no other rank and no disk, but every rank must save now and then.
    ///
    /// It fails with [`ErrorKind::Busy`] while a request is under way, or while a communicator,
    /// engine, set of brackets or stream that was made after the prologue is live.
    pub fn save(&self, state: &T) -> Result {
        let is_late = REGISTRY.with_borrow(|registry| {
            registry.early.is_some_and(|early| registry.live.keys().any(|&serial| serial > early))
        });
        ensure!(!is_late, Busy, "a communicator that was made after the prologue is not dropped");
        let bytes = encode(state)?;
        flush_stdout()?;
        let mut guard = enter()?;
        let objects = guard.objects.save_counters(&communicators());
        Ok(guard.checkpoint(objects, &[("value", &bytes)])?)
    }
}
