//! Broadcasts with no matching call, and proposals that every rank votes on.

use std::cell::{RefCell, RefMut};
use std::marker::PhantomData;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_runtime::channel::{self, ChannelId, Shape, Sort};
use undying_runtime::session;

use crate::encoding::{decode, encode};
use crate::world::{call_back, enter};
use crate::{Communicator, Result};

/// A value, and the rank that sent it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<T> {
    /// The rank that sent it.
    pub source: usize,
    /// What was sent.
    pub value: T,
}

impl<T: DeserializeOwned> Message<T> {
    #[inline]
    pub(crate) fn decode(source: usize, bytes: &[u8]) -> Result<Message<T>> {
        Ok(Message { source, value: decode(bytes)? })
    }
}

/// What the ranks vote on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal<T> {
    /// The rank that made it.
    pub source: usize,
    /// The number that this rank gave it.
    pub id: u64,
    /// What is proposed.
    pub motion: T,
}

/// How a proposal ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Every rank voted yes.
    Approved,
    /// Some rank voted no.
    Rejected,
}

impl Decision {
    fn of(approved: bool) -> Decision {
        if approved { Decision::Approved } else { Decision::Rejected }
    }
}

/// A rank's part in an engine's proposals, with whatever state it needs. If it panics, the job ends.
///
/// Each rank, the proposer too, votes once on every proposal, and is then told once how it ended. One
/// origin's proposals come in order. Those of different origins come in any order, so a voter that
/// says yes should hold what it has promised until it is told.
///
/// ```
/// use undying::{Decision, Proposal, Voter};
///
/// /// Seats, each of which goes to at most one rank.
/// #[derive(Default)]
/// struct Seats(std::collections::BTreeMap<u32, (usize, u64)>);
///
/// impl Voter for Seats {
///     type Motion = u32;
///
///     fn vote(&mut self, claim: &Proposal<u32>) -> bool {
///         *self.0.entry(claim.motion).or_insert((claim.source, claim.id)) == (claim.source, claim.id)
///     }
///
///     fn approved(&mut self, claim: Proposal<u32>) {
///         println!("seat {} goes to rank {}", claim.motion, claim.source);
///     }
///
///     fn rejected(&mut self, claim: Proposal<u32>) {
///         self.0.retain(|_, holder| *holder != (claim.source, claim.id));
///     }
/// }
///
/// # let world = undying::World::join()?;
/// let mut engine = world.voting_engine::<(), _>(Seats::default())?;
/// engine.propose(1, &12)?;
/// engine.propose(2, &12)?;
/// assert_eq!((engine.wait(1)?, engine.wait(2)?), (Decision::Approved, Decision::Rejected));
/// assert_eq!(engine.close()?.0.len(), 1);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
pub trait Voter: 'static {
    /// What a proposal holds. One that does not decode as this gets a no, and is not shown.
    type Motion: Serialize + DeserializeOwned;

    /// Whether this rank agrees.
    fn vote(&mut self, proposal: &Proposal<Self::Motion>) -> bool;

    /// The action, which every rank takes exactly once if all agreed.
    fn approved(&mut self, proposal: Proposal<Self::Motion>);

    /// Some rank did not agree. This is the place to let go of what the vote held.
    fn rejected(&mut self, proposal: Proposal<Self::Motion>) {
        drop(proposal);
    }
}

/// It agrees to everything, and does nothing.
impl Voter for () {
    type Motion = ();

    fn vote(&mut self, _: &Proposal<()>) -> bool {
        true
    }

    fn approved(&mut self, _: Proposal<()>) {}
}

struct Seated<V>(RefCell<V>);

impl<V: Voter> Seated<V> {
    fn show<T>(
        &self,
        raw: &channel::Proposal,
        call: impl FnOnce(&mut V, Proposal<V::Motion>) -> T,
    ) -> Option<T> {
        call_back("a voter", || {
            let proposal =
                Proposal { source: raw.origin, id: raw.id, motion: decode(&raw.body).ok()? };
            let voter = self.0.try_borrow_mut();
            Some(call(
                &mut voter.expect("no `Engine::voter` is held across a call that serves"),
                proposal,
            ))
        })
    }
}

impl<V: Voter> session::Voter for Seated<V> {
    fn vote(&self, proposal: &channel::Proposal) -> bool {
        self.show(proposal, |voter, proposal| voter.vote(&proposal)) == Some(true)
    }

    fn decided(&self, proposal: &channel::Proposal, approved: bool) {
        self.show(proposal, if approved { V::approved } else { V::rejected });
    }
}

/// A progress engine. Any rank broadcasts an `M` at any time, and the others find it in their
/// mailboxes, in each origin's order. With a [`Voter`], any rank may also make proposals.
///
/// A rank relays for others inside every call that waits or polls. It runs the voters of all its
/// engines only in the calls that *serve*: those of an engine, brackets or a stream that wait or poll.
///
/// An engine that is dropped goes on relaying and voting, until [`World::leave`](crate::World::leave)
/// drains it.
///
/// ```
/// # let world = undying::World::join()?;
/// let mut engine = world.engine::<f64>()?;
/// let mut best = 100.0 - world.rank() as f64;
/// engine.broadcast(&best)?;
/// engine.drain()?;
/// while let Some(bound) = engine.receive()? {
///     best = best.min(bound.value);
/// }
/// assert_eq!(best, 101.0 - world.size() as f64);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
pub struct Engine<M, V: Voter = ()> {
    id: ChannelId,
    voter: Rc<Seated<V>>,
    mail: PhantomData<fn(M) -> M>,
}

/// Making engines is collective, though it sends nothing. A communicator may have several.
impl Communicator {
    /// An engine for broadcasts of an `M`.
    pub fn engine<M>(&self) -> Result<Engine<M>> {
        self.voting_engine(())
    }

    /// An engine for broadcasts of an `M`, and for proposals that `voter` votes on.
    pub fn voting_engine<M, V: Voter>(&self, voter: V) -> Result<Engine<M, V>> {
        self.open_engine(None, voter)
    }

    /// Like [`voting_engine`](Communicator::voting_engine), with trees of this radix instead of 8.
    /// With 2 the origin sends least; with the number of ranks, nobody relays.
    pub fn engine_with_radix<M, V: Voter>(&self, radix: usize, voter: V) -> Result<Engine<M, V>> {
        self.open_engine(Some(radix), voter)
    }

    fn open_engine<M, V: Voter>(&self, radix: Option<usize>, voter: V) -> Result<Engine<M, V>> {
        let voter = Rc::new(Seated(RefCell::new(voter)));
        let id = enter()?.open_channel(&self.inner, Shape::Engine(radix), Some(voter.clone()))?;
        Ok(Engine { id, voter, mail: PhantomData })
    }
}

impl<M: Serialize + DeserializeOwned, V: Voter> Engine<M, V> {
    /// Sends `value` to every other rank's mailbox. It never waits.
    pub fn broadcast(&mut self, value: &M) -> Result {
        let (bytes, mut guard) = (encode(value)?, enter()?);
        let (channels, endpoint) = guard.channels()?;
        Ok(channels.broadcast(endpoint, self.id, &bytes)?)
    }

    fn pick_up(&mut self, blocking: bool) -> Result<Option<Message<M>>> {
        let mail = enter()?.pick_up(self.id, blocking)?.take();
        mail.map(|mail| Message::decode(mail.origin, &mail.body)).transpose()
    }

    /// Serves until there is mail. `None` if the engine is drained and the mailbox empty.
    pub fn receive(&mut self) -> Result<Option<Message<M>>> {
        self.pick_up(true)
    }

    /// Serves, and gives mail if there is any.
    pub fn try_receive(&mut self) -> Result<Option<Message<M>>> {
        self.pick_up(false)
    }

    /// Puts `motion` to every rank, and serves. `id` must differ from this rank's open proposals'.
    pub fn propose(&mut self, id: u64, motion: &V::Motion) -> Result {
        let bytes = encode(motion)?;
        Ok(enter()?.propose(self.id, id, &bytes)?)
    }

    /// Serves, and says how this rank's proposal ended, if it has. Then the id is forgotten.
    pub fn poll(&mut self, id: u64) -> Result<Option<Decision>> {
        Ok(enter()?.decision(self.id, id, false)?.map(Decision::of))
    }

    /// Serves until this rank's proposal has ended. The other ranks must serve meanwhile.
    pub fn wait(&mut self, id: u64) -> Result<Decision> {
        Ok(Decision::of(enter()?.decision(self.id, id, true)?.expect("it blocks")))
    }

    /// Casts the votes and takes the actions that are due, in every engine. It never waits.
    pub fn serve(&mut self) -> Result {
        Ok(enter()?.serve()?)
    }

    /// This rank's voter, as when its state goes into a checkpoint or comes out of one.
    /// Drop it before any call that serves.
    pub fn voter(&mut self) -> RefMut<'_, V> {
        self.voter.0.borrow_mut()
    }

    /// Sends no more, and serves until every rank drains too. Then all mail is in the mailbox, and
    /// every proposal has ended.
    pub fn drain(&mut self) -> Result {
        Ok(enter()?.drain(self.id, Sort::Engine)?)
    }

    /// Drains, drops the mail that is left, and gives the voter back.
    pub fn close(self) -> Result<V> {
        enter()?.free_channel(self.id, Sort::Engine)?;
        let seated = Rc::into_inner(self.voter).expect("the runtime has let go of it");
        Ok(seated.0.into_inner())
    }
}
