//! Communicators, and making them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use undying_protocol::Tag;

use crate::Result;
use crate::error::ensure;
use crate::world::enter;

pub(crate) type Inner = Rc<undying_runtime::Communicator>;

/// The communicators that the program holds, whose counters a checkpoint must carry.
#[derive(Default)]
pub(crate) struct Registry {
    pub live: BTreeMap<u64, Inner>,
    pub made: u64,
    /// `made` at the end of the prologue.
    pub early: Option<u64>,
}

thread_local! {
    pub(crate) static REGISTRY: RefCell<Registry> = RefCell::default();
}

/// Some ranks, numbered from 0, with a space of messages of their own.
///
/// A send never waits, since it only appends to the log. Messages from one rank to another arrive in
/// order. Every member must make the same collective calls, in the same order; those that make
/// communicators, engines, brackets and streams are among them.
pub struct Communicator {
    pub(crate) inner: Inner,
    serial: u64,
}

pub(crate) fn tag(value: i32) -> Result<Tag> {
    ensure!(value >= 0, Argument, "the tag is {value}, which is negative");
    Ok(Tag(value))
}

impl Communicator {
    pub(crate) fn new(inner: undying_runtime::Communicator) -> Communicator {
        let inner = Rc::new(inner);
        REGISTRY.with_borrow_mut(|registry| {
            registry.made += 1;
            registry.live.insert(registry.made, inner.clone());
            Communicator { inner, serial: registry.made }
        })
    }

    #[inline]
    pub(crate) fn member(&self, rank: usize, role: &str) -> Result<usize> {
        let last = self.size() - 1;
        ensure!(rank <= last, Argument, "the {role} is {rank}, but the ranks are 0 to {last}");
        Ok(rank)
    }

    /// This process's number among the members.
    #[inline]
    pub fn rank(&self) -> usize {
        self.inner.rank()
    }

    /// How many members there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner.size()
    }

    /// The same ranks, with messages that never mix with this one's. It is collective.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// let private = world.duplicate()?;
    /// private.send(0, 7, &[1u8])?;
    /// assert_eq!(world.try_probe(0, 7)?, None);
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn duplicate(&self) -> Result<Communicator> {
        let _guard = enter()?;
        Ok(Communicator::new(self.inner.duplicate()))
    }

    /// Ranks that give the same `color` end up together, ordered by `key` and then by their rank
    /// here. It is collective.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// let row = world.split(world.rank() / 4, 0)?;
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn split(&self, color: usize, key: i64) -> Result<Communicator> {
        let part = self.inner.split(&mut enter()?, Some(color as u64), key)?;
        Ok(Communicator::new(part.expect("a rank that gives a color is in a part")))
    }

    /// A communicator of `members`, in that order, or `None` if this rank is not one. It sends nothing,
    /// and only the members need call it, each with the same list and `tag`. Its broadcasts are
    /// logged once.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// let even: Vec<_> = (0..world.size()).step_by(2).collect();
    /// if let Some(section) = world.section(&even, 0)? {
    ///     let mut count = [1];
    ///     section.all_reduce(&mut count, undying::reduce::Sum)?;
    ///     assert_eq!(count, [even.len()]);
    /// }
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn section(&self, members: &[usize], tag: i32) -> Result<Option<Communicator>> {
        let _guard = enter()?;
        Ok(self.inner.section(members, self::tag(tag)?)?.map(Communicator::new))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank(), self.size())
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // The registry is gone already if this is in a thread-local value that is dropped later.
        let _ = REGISTRY.try_with(|registry| registry.borrow_mut().live.remove(&self.serial));
    }
}
