//! One MPI call in progress: it holds the lock, and sends a failure to the right error handler.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use undying_runtime::session::{self, Guard};
use undying_runtime::{Communicator, Datatype, Error, Result, ensure, error};

use crate::abi::{MPI_COMM_NULL, MPI_SUCCESS};
use crate::arguments::Handle;
use crate::calls::errhandler;
use crate::state::State;

pub const NO_OWNER: i32 = MPI_COMM_NULL;

/// Reached only through a [`Call`].
static mut STATE: Option<Box<State>> = None;

/// Dereferences to the [`State`]. Releasing the lock takes `&mut self.guard`, so no borrow of the
/// state can outlast the lock.
pub struct Call {
    pub guard: Guard,
    pub function: &'static str,
    /// The communicator, session or error handler that answers for a failure.
    pub owner: i32,
}

impl Call {
    /// Returns the error code for C.
    #[inline]
    pub fn run(function: &'static str, owner: i32, body: impl FnOnce(&mut Call) -> Result) -> i32 {
        let mut call = Call { guard: session::enter(), function, owner };
        let state = &raw mut STATE;
        // SAFETY: the lock is held, and a call that released it holds no borrow of the state.
        unsafe {
            if (*state).is_none() {
                *state = Some(State::new());
            }
        }
        match body(&mut call) {
            Ok(()) => MPI_SUCCESS,
            Err(error) => call.raise(error),
        }
    }

    #[cold]
    #[inline(never)]
    fn raise(&mut self, error: Error) -> i32 {
        let error = self.lifecycle.explain(error);
        let code = self.code_of(&error);
        errhandler::invoke(self, code);
        code
    }

    pub fn code_of(&mut self, error: &Error) -> i32 {
        let function = self.function;
        self.error_codes.encode(function, error)
    }

    /// Whether this is a large-count function.
    pub fn is_large(&self) -> bool {
        self.function.ends_with("_c")
    }

    #[inline]
    pub fn communicator(&self, handle: Handle) -> Result<&Rc<Communicator>> {
        Ok(&self.communicators.get(handle)?.communicator)
    }

    #[inline]
    pub fn intracommunicator(&self, handle: Handle) -> Result<&Rc<Communicator>> {
        let communicator = self.communicator(handle)?;
        ensure!(
            communicator.remote_group().is_none(),
            Comm,
            "{} is an intercommunicator",
            handle.name
        );
        Ok(communicator)
    }

    pub fn layout(&self, handle: Handle) -> Result<&Rc<Datatype>> {
        Ok(&self.datatypes.get(handle)?.definition.layout)
    }

    #[inline]
    pub fn committed(&self, handle: Handle) -> Result<&Rc<Datatype>> {
        let definition = &self.datatypes.get(handle)?.definition;
        ensure!(definition.committed, Type, "{} has not been committed", handle.name);
        Ok(&definition.layout)
    }
}

/// The state, for code that the runtime calls back with only the lock.
pub fn state(_lock: &mut Guard) -> &mut State {
    // SAFETY: the borrow of the guard keeps the lock held and every other borrow of the state out.
    unsafe { (*std::ptr::addr_of_mut!(STATE)).as_deref_mut() }.expect("a call came first")
}

impl Deref for Call {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        // SAFETY: `run` made the state, and this borrow of the call keeps the lock held.
        unsafe { (*std::ptr::addr_of!(STATE)).as_deref().unwrap_unchecked() }
    }
}

impl DerefMut for Call {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        state(&mut self.guard)
    }
}

#[cold]
#[inline(never)]
pub fn unsupported(function: &'static str, owner: i32, area: &str) -> i32 {
    Call::run(function, owner, |_| {
        Err(error!(UnsupportedOperation, "not supported by Undying ({area})"))
    })
}
