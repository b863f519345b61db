//! Generalized requests.

use std::cell::Cell;
use std::mem::transmute;
use std::rc::Rc;

use undying_runtime::request::{Generalized, Owner, RequestId};
use undying_runtime::session::Guard;
use undying_runtime::{Error, Outcome, Result, Status};

use super::request;
use crate::abi::{MPI_SUCCESS, RawStatus};
use crate::arguments::{Address, Handle, Pointer};
use crate::call::Call;
use crate::callback::{Cancel, Free, Opaque, Query};

type FortranQuery = unsafe extern "C" fn(Opaque, *mut RawStatus, *mut i32);
type FortranFree = unsafe extern "C" fn(Opaque, *mut i32);
type FortranCancel = unsafe extern "C" fn(Opaque, *mut i32, *mut i32);

struct Hooks {
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: Opaque,
    /// The callbacks take their arguments by reference, and their error code as the last.
    fortran: Cell<bool>,
}

/// Runs `callback`, if there is one, with the lock released and a place for its error code.
fn run<F>(guard: &mut Guard, callback: Option<F>, invoke: impl FnOnce(F, &mut i32)) -> Result {
    let mut code = MPI_SUCCESS;
    if let Some(callback) = callback {
        guard.unlocked(|| invoke(callback, &mut code));
    }
    Error::from_callback(code)
}

impl Generalized for Hooks {
    fn query(&self, guard: &mut Guard) -> Outcome {
        let mut status = RawStatus::new(Status::EMPTY, MPI_SUCCESS);
        // SAFETY: the program gave this callback for this state, in the language that it named.
        let result = run(guard, self.query, |query, code| unsafe {
            match self.fortran.get() {
                true => transmute::<Query, FortranQuery>(query)(self.state, &mut status, code),
                false => *code = query(self.state, &mut status),
            }
        });
        Outcome { status: status.status(), result }
    }

    fn cancel(&self, guard: &mut Guard, complete: bool) -> Result {
        // SAFETY: as in `query`.
        run(guard, self.cancel, |cancel, code| unsafe {
            match self.fortran.get() {
                true => transmute::<Cancel, FortranCancel>(cancel)(
                    self.state,
                    &mut complete.into(),
                    code,
                ),
                false => *code = cancel(self.state, complete.into()),
            }
        })
    }

    fn free(&self, guard: &mut Guard) -> Result {
        // SAFETY: as in `query`.
        run(guard, self.free, |free, code| unsafe {
            match self.fortran.get() {
                true => transmute::<Free, FortranFree>(free)(self.state, code),
                false => *code = free(self.state),
            }
        })
    }
}

pub fn grequest_start(
    call: &mut Call,
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: Address,
    out: Pointer<i32>,
) -> Result {
    call.lifecycle.running()?;
    let hooks = Rc::new(Hooks { query, free, cancel, state: state.raw, fortran: Cell::new(false) });
    request::give(out, RequestId::generalized(&mut call.guard, Owner(call.owner), hooks))
}

pub fn grequest_complete(call: &mut Call, handle: Handle) -> Result {
    request::find(call, handle)?.mark_complete(&mut call.guard)
}

pub fn grequest_set_lang_f77(call: &mut Call, handle: Handle) -> Result {
    if let Some(hooks) =
        request::find(call, handle)?.hooks(&mut call.guard)?.downcast_ref::<Hooks>()
    {
        hooks.fortran.set(true);
    }
    Ok(())
}
