//! Operations that go on while the program works.
//!
//! The scope, and not the request, answers for a buffer, so leaking a request is harmless.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use bytemuck::Pod;
use undying_runtime::collective::{Collective, Items, Task};
use undying_runtime::request::{self, Quorum, RequestId, Transfer};
use undying_runtime::session;

use crate::error::ensure;
use crate::memory::Lent;
use crate::point::OWNER;
use crate::reduce::{Reduction, bind};
use crate::world::{enter, give_up};
use crate::{Communicator, Error, Result, Status};

/// Runs `body`, which may start requests on buffers from outside it.
///
/// When `body` succeeds, the scope waits for the requests that are left. When it fails or panics,
/// receives are cancelled instead. So no buffer is touched after the scope has ended.
///
/// ```
/// # let world = undying::World::join()?;
/// let (mut left, mut right) = ([0.0], [0.0]);
/// undying::scope(|scope| {
///     let first = scope.receive(&world, 0, 1, &mut left)?;
///     std::mem::forget(scope.receive(&world, 0, 2, &mut right)?);
///     world.send(0, 2, &[2.0])?;
///     world.send(0, 1, &[1.0])?;
///     let (halo, status) = first.wait()?;
///     assert_eq!((halo[0], status.source), (1.0, 0));
///     undying::Result::Ok(())
/// })?;
/// assert_eq!(right, [2.0]);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
///
/// A buffer cannot be read while its request may be under way,
///
/// ```compile_fail,E0503
/// # let world = undying::World::join()?;
/// let mut buffer = [0u8];
/// undying::scope(|scope| {
///     std::mem::forget(scope.receive(&world, 0, 0, &mut buffer)?);
///     undying::Result::Ok(buffer[0])
/// })?;
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
///
/// and it must outlive the scope.
///
/// ```compile_fail,E0597
/// # let world = undying::World::join()?;
/// undying::scope(|scope| {
///     let mut buffer = [0u8];
///     scope.receive(&world, 0, 0, &mut buffer).map(drop)
/// })?;
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
pub fn scope<'env, T, E: From<Error>>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    let scope = Scope { open: Open::default(), lifetimes: PhantomData };
    let value = body(&scope)?;
    let left: Vec<_> = scope.open.0.borrow().keys().copied().collect();
    for id in left {
        scope.open.finish(RequestId(id))?;
    }
    Ok(value)
}

#[derive(Clone, Copy)]
enum Sort {
    Receive,
    Send,
    Collective,
}

/// The requests that have not been waited for.
#[derive(Default)]
struct Open(RefCell<BTreeMap<usize, Sort>>);

impl Open {
    fn finish(&self, id: RequestId) -> Result<undying_runtime::Status> {
        let (outcome, _) = id.wait(&mut enter()?);
        self.0.borrow_mut().remove(&id.0);
        outcome.result?;
        Ok(outcome.status)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        for (id, sort) in self.0.take() {
            let (id, guard) = (RequestId(id), &mut session::enter());
            // The scope is failing for a reason of its own, and these results have no reader.
            let _ = match sort {
                Sort::Send => id.free(guard),
                Sort::Receive => id.cancel(guard).and(id.wait(guard).0.result),
                Sort::Collective if std::thread::panicking() => {
                    give_up("a rank panicked with a collective under way")
                }
                Sort::Collective => id.wait(guard).0.result,
            };
        }
    }
}

/// Starts requests. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    open: Open,
    /// Both are invariant, and the pointer keeps the scope on its thread.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env (), *mut ())>,
}

/// An operation that is under way, and will give a `T`. If it is dropped, its scope waits for it.
pub struct Request<'scope, T> {
    id: RequestId,
    open: &'scope Open,
    result: Box<dyn FnOnce(undying_runtime::Status) -> Result<T> + 'scope>,
}

/// A buffer while a request has it.
struct Loan<'scope, T> {
    lent: Lent<'scope>,
    values: PhantomData<&'scope mut [T]>,
}

impl<'scope, T: Pod> Loan<'scope, T> {
    fn new(values: &'scope mut [T]) -> Self {
        Loan { lent: Lent::output(values), values: PhantomData }
    }

    /// # Safety
    /// The request has been waited for.
    unsafe fn end(self) -> &'scope mut [T] {
        // SAFETY: it is the slice that was lent, and the runtime has finished with it.
        unsafe {
            std::slice::from_raw_parts_mut(self.lent.data.origin().cast(), self.lent.data.count())
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    fn add<T>(
        &'scope self,
        id: RequestId,
        sort: Sort,
        result: impl FnOnce(undying_runtime::Status) -> Result<T> + 'scope,
    ) -> Request<'scope, T> {
        self.open.0.borrow_mut().insert(id.0, sort);
        Request { id, open: &self.open, result: Box::new(result) }
    }

    fn start<T: Pod>(
        &'scope self,
        task: Task,
        output: Loan<'scope, T>,
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let id = RequestId::collective(&mut enter()?, OWNER, task, false)?;
        // SAFETY: only the wait calls this.
        Ok(self.add(id, Sort::Collective, move |_| Ok(unsafe { output.end() })))
    }

    /// Starts [`Communicator::receive_into`]. The request gives the part of `buffer` that was filled.
    pub fn receive<T: Pod>(
        &'scope self,
        on: &Communicator,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<i32>>,
        buffer: &'scope mut [T],
    ) -> Result<Request<'scope, (&'scope mut [T], Status)>> {
        let (selector, loan) = (Some(on.selector(from.into(), tag.into())?), Loan::new(buffer));
        let transfer = Transfer::Receive { selector, data: loan.lent.data.clone() };
        let id = RequestId::transfer(&mut enter()?, OWNER, transfer, false);
        Ok(self.add(id, Sort::Receive, move |status| {
            // SAFETY: only the wait calls this.
            let (status, buffer) = (Status::of(status), unsafe { loan.end() });
            Ok((&mut buffer[..status.count::<T>()?], status))
        }))
    }

    /// Starts [`Communicator::send_synchronous`]. Any other send is over as soon as it is made.
    pub fn send_synchronous<T: Pod>(
        &'scope self,
        on: &Communicator,
        to: usize,
        tag: i32,
        values: &[T],
    ) -> Result<Request<'scope, ()>> {
        let (route, data) = (Some(on.route(to, tag)?), Lent::input(values).data);
        // It copies the values into the log before it returns.
        let transfer = Transfer::Send { route, data, synchronous: true };
        let id = RequestId::transfer(&mut enter()?, OWNER, transfer, false);
        Ok(self.add(id, Sort::Send, |_| Ok(())))
    }

    /// Starts [`Communicator::barrier`].
    pub fn barrier(&'scope self, on: &Communicator) -> Result<Request<'scope, ()>> {
        let task = on.task(Collective::Barrier, Items::Absent, Items::Absent);
        let id = RequestId::collective(&mut enter()?, OWNER, task, false)?;
        Ok(self.add(id, Sort::Collective, |_| Ok(())))
    }

    /// Starts [`Communicator::broadcast`]. The request gives `values` back.
    pub fn broadcast<T: Pod>(
        &'scope self,
        on: &Communicator,
        root: usize,
        values: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let values = Loan::new(values);
        self.start(on.broadcast_task(root, &values.lent)?, values)
    }

    /// Starts [`Communicator::all_reduce`]. The request gives `values` back.
    pub fn all_reduce<T: Pod>(
        &'scope self,
        on: &Communicator,
        values: &'scope mut [T],
        with: impl Reduction<T>,
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let values = Loan::new(values);
        self.start(on.all_reduce_task(&values.lent, bind(with)), values)
    }

    /// Starts [`Communicator::all_gather`]. The request gives `all` back.
    pub fn all_gather<T: Pod>(
        &'scope self,
        on: &Communicator,
        own: &'scope [T],
        all: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let all = Loan::new(all);
        self.start(on.all_gather_task(&Lent::input(own), &all.lent)?, all)
    }

    /// Starts [`Communicator::all_to_all`]. The request gives `incoming` back.
    pub fn all_to_all<T: Pod>(
        &'scope self,
        on: &Communicator,
        outgoing: &'scope [T],
        incoming: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let incoming = Loan::new(incoming);
        self.start(on.all_to_all_task(&Lent::input(outgoing), &incoming.lent)?, incoming)
    }
}

impl<T> Request<'_, T> {
    /// Waits for the operation to end.
    pub fn wait(self) -> Result<T> {
        (self.result)(self.open.finish(self.id)?)
    }

    /// Whether [`wait`](Request::wait) would return at once. A replay gets the same answers.
    pub fn is_done(&self) -> Result<bool> {
        Ok(request::select(&mut enter()?, 1, |_| Some(self.id), Quorum::All, false).is_some())
    }

    /// Withdraws a receive. It gives the result instead if a message has matched already.
    /// No other request can be withdrawn, so for those it only waits.
    pub fn cancel(self) -> Result<Option<T>> {
        if matches!(self.open.0.borrow()[&self.id.0], Sort::Receive) {
            self.id.cancel(&mut enter()?)?;
        }
        let status = self.open.finish(self.id)?;
        (!status.cancelled).then(|| (self.result)(status)).transpose()
    }

    /// Waits for any of `requests`, and removes it. Gives the place that it had, and its result.
    ///
    /// ```
    /// # let world = undying::World::join()?;
    /// let mut buffers = [[0u8]; 2];
    /// undying::scope(|scope| {
    ///     let each = (0..).zip(&mut buffers).map(|(tag, it)| scope.receive(&world, 0, tag, it));
    ///     let mut requests = each.collect::<Result<Vec<_>, _>>()?;
    ///     world.send(0, 1, &[9u8])?;
    ///     let (place, (values, _)) = undying::Request::wait_any(&mut requests)?;
    ///     assert_eq!((place, values[0]), (1, 9));
    ///     assert!(requests.remove(0).cancel()?.is_none());
    ///     undying::Result::Ok(())
    /// })?;
    /// # world.leave()?;
    /// # undying::Result::Ok(())
    /// ```
    pub fn wait_any(requests: &mut Vec<Self>) -> Result<(usize, T)> {
        ensure!(!requests.is_empty(), Argument, "there is no request to wait for");
        let id = |place: usize| Some(requests[place].id);
        let places = request::select(&mut enter()?, requests.len(), id, Quorum::Any, true);
        let place = places.expect("it blocks")[0] as usize;
        Ok((place, requests.remove(place).wait()?))
    }
}
