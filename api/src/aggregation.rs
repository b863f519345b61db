//! Many small messages, combined and routed together.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use undying_runtime::channel::{ChannelId, Shape, Sort};

use crate::encoding::encode_into;
use crate::world::enter;
use crate::{Communicator, Message, Result, Routing};

/// What brackets and streams have in common.
#[derive(Debug)]
struct Handle<T> {
    id: ChannelId,
    /// The message that is being sent or read.
    bytes: Vec<u8>,
    /// The pointer keeps it on its thread.
    values: PhantomData<*mut T>,
}

/// Names one iteration of a set of [`Brackets`]. It may be kept in a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Iteration(u64);

impl Iteration {
    /// How many iterations were begun before it.
    pub fn number(self) -> u64 {
        self.0
    }
}

/// Iterations in which any rank sends any number of `T` to any others, and none needs to know what to
/// expect. Every rank begins and ends each iteration; several may be open at once.
///
/// ```
/// # let world = undying::World::join()?;
/// let mut brackets = world.brackets::<(u64, f64)>(undying::Routing::Auto)?;
/// let iteration = brackets.begin()?;
/// for cell in 0..1000 {
///     brackets.send(iteration, cell as usize % world.size(), &(cell, 0.5))?;
/// }
/// let updates = brackets.end(iteration)?;
/// assert_eq!(updates[0].value, (world.rank() as u64, 0.5));
/// # assert_eq!(updates.len(), 1000);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Brackets<T>(Handle<T>);

/// Small messages outside any bracket. Each sender's arrive in order. A message leaves when its
/// bundle is full, before this rank next waits for anything, or once it only polls.
///
/// ```
/// # let world = undying::World::join()?;
/// let mut stream = world.stream::<String>(undying::Routing::Auto)?;
/// stream.send(world.rank(), &"to myself".to_owned())?;
/// assert_eq!(stream.receive()?.unwrap().value, "to myself");
/// stream.drain()?;
/// assert_eq!(stream.receive()?, None);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Stream<T>(Handle<T>);

/// Making brackets and streams is collective, though it sends nothing. One that is dropped goes on
/// relaying, until [`World::leave`](crate::World::leave) drains it.
impl Communicator {
    fn open<T>(&self, shape: Shape) -> Result<Handle<T>> {
        let id = enter()?.open_channel(&self.inner, shape, None)?;
        Ok(Handle { id, bytes: Vec::new(), values: PhantomData })
    }

    /// Brackets for messages of type `T`.
    pub fn brackets<T>(&self, routing: Routing) -> Result<Brackets<T>> {
        self.open(Shape::Brackets(routing)).map(Brackets)
    }

    /// A stream for messages of type `T`.
    pub fn stream<T>(&self, routing: Routing) -> Result<Stream<T>> {
        self.open(Shape::Stream(routing)).map(Stream)
    }
}

impl<T: Serialize + DeserializeOwned> Brackets<T> {
    /// Begins the next iteration. It never waits.
    pub fn begin(&mut self) -> Result<Iteration> {
        Ok(Iteration(enter()?.channels()?.0.begin(self.0.id)?))
    }

    /// Sends `value` in an iteration that this rank has not sealed or ended. It never waits.
    pub fn send(&mut self, iteration: Iteration, to: usize, value: &T) -> Result {
        encode_into(&mut self.0.bytes, value)?;
        let mut guard = enter()?;
        let (channels, endpoint) = guard.channels()?;
        Ok(channels.send_in(endpoint, self.0.id, iteration.0, to, &self.0.bytes)?)
    }

    /// Says that this rank will send no more in the iteration, so that others can end it while this
    /// one works on. It never waits.
    pub fn seal(&mut self, iteration: Iteration) -> Result {
        let mut guard = enter()?;
        let (channels, endpoint) = guard.channels()?;
        Ok(channels.seal(endpoint, self.0.id, iteration.0)?)
    }

    /// Seals the iteration, and serves until all that was sent to this rank in it is here. The
    /// messages come by source and then as they were sent, whatever the timing.
    pub fn end(&mut self, iteration: Iteration) -> Result<Vec<Message<T>>> {
        let mut guard = enter()?;
        guard.end_iteration(self.0.id, iteration.0)?;
        let mut parcels = guard.channels()?.0.take_delivered(self.0.id, iteration.0)?;
        drop(guard);
        std::iter::from_fn(|| parcels.read().map(|(source, bytes)| Message::decode(source, bytes)))
            .collect()
    }

    /// Ends the iterations that are open, and drops what they bring.
    pub fn close(self) -> Result {
        Ok(enter()?.free_channel(self.0.id, Sort::Brackets).map(drop)?)
    }
}

impl<T: Serialize + DeserializeOwned> Stream<T> {
    /// Adds `value` to a bundle. It never waits.
    pub fn send(&mut self, to: usize, value: &T) -> Result {
        encode_into(&mut self.0.bytes, value)?;
        let mut guard = enter()?;
        let (channels, endpoint) = guard.channels()?;
        Ok(channels.stream(endpoint, self.0.id, to, &self.0.bytes)?)
    }

    /// Sends every bundle now, as before a long spell of work.
    pub fn flush(&mut self) -> Result {
        let mut guard = enter()?;
        let (channels, endpoint) = guard.channels()?;
        Ok(channels.flush(endpoint, self.0.id)?)
    }

    fn next(&mut self, blocking: bool) -> Result<Option<Message<T>>> {
        let source = enter()?.streamed(self.0.id, blocking)?.read().map(|(source, bytes)| {
            bytes.clone_into(&mut self.0.bytes);
            source
        });
        source.map(|source| Message::decode(source, &self.0.bytes)).transpose()
    }

    /// Serves until there is a message. `None` if the stream is drained and none is left.
    pub fn receive(&mut self) -> Result<Option<Message<T>>> {
        self.next(true)
    }

    /// Gives a message if one has come.
    pub fn try_receive(&mut self) -> Result<Option<Message<T>>> {
        self.next(false)
    }

    /// Sends no more, and serves until every rank drains too and all that was sent here has come.
    pub fn drain(&mut self) -> Result {
        Ok(enter()?.drain(self.0.id, Sort::Stream)?)
    }

    /// Drains, and drops the messages that are left.
    pub fn close(self) -> Result {
        Ok(enter()?.free_channel(self.0.id, Sort::Stream).map(drop)?)
    }
}
