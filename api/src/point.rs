//! Messages from one rank to another.

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_runtime::collective::multicast;
use undying_runtime::point::{Route, Selector};
use undying_runtime::request::Owner;

use crate::communicator::tag;
use crate::encoding::{decode, encode};
use crate::memory::{self, Lent};
use crate::world::enter;
use crate::{Communicator, Result};

/// In place of a source: whichever rank's message comes first.
pub const ANY_SOURCE: Option<usize> = None;
/// In place of a tag: whatever tag the message has.
pub const ANY_TAG: Option<i32> = None;

/// Only C has handlers for a request's errors.
pub(crate) const OWNER: Owner = Owner(0);

/// What is known of a message besides its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: i32,
    /// Its size.
    pub bytes: usize,
}

impl Status {
    pub(crate) fn of(status: undying_runtime::Status) -> Status {
        Status { source: status.source as usize, tag: status.tag, bytes: status.bytes }
    }

    /// How many `T` it holds. It fails unless that is a whole number.
    pub fn count<T: Pod>(&self) -> Result<usize> {
        memory::count::<T>(self.bytes)
    }
}

/// Messages from one rank to another. A source is a rank or [`ANY_SOURCE`], and a tag to receive is
/// a number from 0 or [`ANY_TAG`].
impl Communicator {
    #[inline]
    pub(crate) fn route(&self, to: usize, with: i32) -> Result<Route> {
        Ok(Route::new(&self.inner, self.member(to, "receiver")?, tag(with)?))
    }

    pub(crate) fn selector(&self, from: Option<usize>, with: Option<i32>) -> Result<Selector> {
        let from = from.map(|from| self.member(from, "source")).transpose()?;
        Ok(Selector::new(&self.inner, from, with.map(tag).transpose()?))
    }

    /// Sends a slice. It never waits for the receiver.
    #[inline]
    pub fn send<T: Pod>(&self, to: usize, tag: i32, values: &[T]) -> Result {
        let (route, bytes) = (self.route(to, tag)?, memory::bytes(values));
        route.send_bytes(&mut enter()?, bytes, memory::element::<T>());
        Ok(())
    }

    /// Sends a slice to each of several distinct ranks, which receive it like any other message.
    /// A large one is logged once.
    pub fn multicast<T: Pod>(&self, to: &[usize], tag: i32, values: &[T]) -> Result {
        let (tag, values) = (self::tag(tag)?, Lent::input(values));
        Ok(multicast(&mut enter()?, &self.inner, to, tag, &values.data)?)
    }

    /// Sends a slice, and waits until a receive has matched it.
    pub fn send_synchronous<T: Pod>(&self, to: usize, tag: i32, values: &[T]) -> Result {
        self.route(to, tag)?.send_synchronously(&mut enter()?, &Lent::input(values).data);
        Ok(())
    }

    /// Waits for a message, and puts it at the start of `buffer`.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// world.send(0, 3, &[1.5, 2.5])?;
    /// let mut buffer = [0.0; 4];
    /// let status = world.receive_into(0, undying::ANY_TAG, &mut buffer)?;
    /// assert_eq!((status.tag, status.count::<f64>()?), (3, 2));
    /// assert_eq!(buffer, [1.5, 2.5, 0.0, 0.0]);
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn receive_into<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
        buffer: &mut [T],
    ) -> Result<Status> {
        let selector = self.selector(from.into(), tag.into())?;
        let outcome = selector.receive(&mut enter()?, &Lent::output(buffer).data);
        outcome.result?;
        let status = Status::of(outcome.status);
        status.count::<T>().map(|_| status)
    }

    /// Waits for a message of any length. One that is no whole number of `T` is left where it is.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// world.send(0, 0, &[1u16, 2, 3])?;
    /// assert!(world.receive::<u32>(0, 0).is_err());
    /// assert_eq!(world.receive::<u16>(0, 0)?.0, [1, 2, 3]);
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn receive<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<(Vec<T>, Status)> {
        let status = self.probe(from, tag)?;
        let mut values = memory::zeroed(status.count::<T>()?)?;
        self.receive_into(status.source, status.tag, &mut values)?;
        Ok((values, status))
    }

    /// Sends any serde value. It never waits for the receiver.
    pub fn send_value<T: Serialize + ?Sized>(&self, to: usize, tag: i32, value: &T) -> Result {
        self.send(to, tag, &encode(value)?)
    }

    /// Waits for a message that [`send_value`](Communicator::send_value) sent.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// world.send_value(0, 0, &Some(("width", 80)))?;
    /// let (setting, _) = world.receive_value::<Option<(String, i32)>>(0, 0)?;
    /// assert_eq!(setting, Some(("width".into(), 80)));
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn receive_value<T: DeserializeOwned>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.receive(from, tag)?;
        Ok((decode(&bytes)?, status))
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        let found = self.selector(from.into(), tag.into())?.probe(&mut enter()?, true);
        Ok(Status::of(found.expect("it blocks")))
    }

    /// Describes a message if one has come. A replay gets the same answers.
    pub fn try_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Option<Status>> {
        Ok(self.selector(from.into(), tag.into())?.probe(&mut enter()?, false).map(Status::of))
    }
}
