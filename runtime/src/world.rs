//! Untyped messages, for Rust programs that depend on this crate. The crate in `api/` has far more.

use std::io;
use std::marker::PhantomData;

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_protocol::{Class, Context, Envelope, Pattern, Rank, Tag};

use crate::session::{self, CheckpointError, Destination, InitError};

/// No communicator has this context.
const CONTEXT: Context = Context(u64::MAX - 1);

/// This process's place in its job.
///
/// ```
/// let world = undying_runtime::World::join()?;
/// let checkpoints = world.checkpoints::<u64>();
/// assert_eq!(checkpoints.restore()?, None);
/// world.send(world.size - 1, 7, b"token");
/// checkpoints.save(&1)?;
/// assert_eq!(world.receive(world.rank, 7), b"token");
/// world.leave();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct World {
    pub rank: u32,
    pub size: u32,
}

fn envelope(peer: u32, tag: i32) -> Envelope {
    Envelope { peer: Rank(peer), context: CONTEXT, tag: Tag(tag), class: Class::Point }
}

impl World {
    /// Joins the job. With no launcher, this process is a job of one rank.
    pub fn join() -> Result<World, InitError> {
        session::init()?;
        let (Rank(rank), size) = session::rank_and_size(&session::enter());
        Ok(World { rank, size })
    }

    /// Never waits for the receiver.
    pub fn send(&self, to: u32, tag: i32, bytes: &[u8]) {
        session::enter().endpoint.send(envelope(to, tag), bytes);
    }

    /// Waits for the next message from `from` with `tag`.
    pub fn receive(&self, from: u32, tag: i32) -> Vec<u8> {
        let mut session = session::enter();
        let (message, announced) =
            session.probe(Pattern::exactly(&envelope(from, tag)), true).expect("it blocks");
        session.endpoint.claim(message);
        let ticket =
            session.endpoint.post_claimed(message, Destination::Owned(vec![0; announced.size]));
        session.wait_until(|session| session.endpoint.is_done(ticket).then_some(()));
        match session.endpoint.take_with_buffer(ticket).1 {
            Destination::Owned(bytes) => bytes,
            _ => unreachable!("it was posted as owned"),
        }
    }

    /// Keeps the inputs of the prologue from the start. Call it right after joining.
    pub fn checkpoints<T>(&self) -> Checkpoints<T> {
        session::enter().keep_prologue();
        Checkpoints(PhantomData)
    }

    /// Waits for every rank to do the same. A rank that exits without this fails the job.
    pub fn leave(self) {
        session::finalize();
    }
}

/// Durable checkpoints of a rank's state, a `T`.
pub struct Checkpoints<T>(PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Checkpoints<T> {
    /// Ends the prologue. Gives the saved state, if this process is to go on from a checkpoint.
    pub fn restore(&self) -> Result<Option<T>, CheckpointError> {
        let Some(mut restored) = session::enter().end_prologue()? else { return Ok(None) };
        Ok(Some(restored.read_value().map_err(io::Error::other)?))
    }

    /// Saves `state`. It is local to the rank: there is no barrier.
    pub fn save(&self, state: &T) -> Result<(), CheckpointError> {
        let bytes = bincode::options().serialize(state).map_err(io::Error::other)?;
        io::Write::flush(&mut io::stdout())?;
        session::enter().checkpoint(Vec::new(), &[("state", &bytes)])
    }
}
