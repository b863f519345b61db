//! The program's own reduction operations.

use std::cell::Cell;
use std::rc::Rc;

use undying_runtime::operation::{Builtin, UserOperation};
use undying_runtime::session::Guard;
use undying_runtime::{Data, Operation, Predefined, Result, ensure};

use crate::abi::MPI_OP_NULL;
use crate::arguments::{Address, Handle, Pointer, callback};
use crate::call::{self, Call};
use crate::callback::{Destructor, OwnedState, Reduce, ReduceLarge, ReduceProxy, ReduceWithState};
use crate::predefined;
use crate::state::Definition;

pub struct UserFunction {
    convention: Convention,
    proxy: Cell<Option<ReduceProxy>>,
    commutative: bool,
}

enum Convention {
    Narrow(Reduce),
    Large(ReduceLarge),
    WithState(ReduceWithState, OwnedState),
}

/// A user function, with the datatype that it will be told about.
struct Bound {
    function: Rc<UserFunction>,
    handle: i32,
    definition: Definition,
}

impl UserFunction {
    /// Calls the program on `len` items, which must fit an `int`.
    fn call(&self, left: *mut u8, right: *mut u8, len: i32, mut datatype: i32) {
        // SAFETY: the program gave this function for buffers of this datatype.
        unsafe {
            match (&self.convention, self.proxy.get()) {
                (&Convention::Narrow(function), Some(proxy)) => {
                    proxy(left, right, len, datatype, function)
                }
                (Convention::Narrow(function), None) => {
                    function(left, right, &mut { len }, &mut datatype)
                }
                (Convention::Large(function), _) => {
                    function(left, right, &mut len.into(), &mut datatype)
                }
                (Convention::WithState(function, owned), _) => {
                    function(left, right, len.into(), datatype, owned.state)
                }
            }
        }
    }
}

impl UserOperation for Bound {
    fn is_commutative(&self) -> bool {
        self.function.commutative
    }

    fn combine(&self, guard: &mut Guard, left: &Data, right: &Data) {
        // The program may free a datatype while a collective uses it. Then it is lent a new handle.
        let datatypes = &mut call::state(guard).datatypes;
        let alive = datatypes
            .find(self.handle)
            .is_some_and(|entry| Rc::ptr_eq(&entry.definition.layout, &self.definition.layout));
        let handle =
            if alive { self.handle } else { datatypes.insert(self.definition.clone().into()) };
        for start in (0..right.count()).step_by(i32::MAX as usize) {
            let len = (right.count() - start).min(i32::MAX as usize);
            let (left, right) = (left.part(start, len).origin(), right.part(start, len).origin());
            guard.unlocked(|| self.function.call(left, right, len as i32, handle));
        }
        if !alive {
            drop(call::state(guard).datatypes.remove(Handle::new(handle, "datatype")));
        }
    }
}

#[inline(always)]
pub(super) fn bind(call: &Call, op: Handle, datatype: Handle) -> Result<Operation> {
    let definition = &call.datatypes.get(datatype)?.definition;
    if let Some(predefined) = predefined::operation(op.raw) {
        return Builtin::new(predefined, &definition.layout).map(Operation::Builtin);
    }
    let function = call.operations.get(op)?.clone();
    Ok(Operation::User(Rc::new(Bound {
        function,
        handle: datatype.raw,
        definition: definition.clone(),
    })))
}

fn create(call: &mut Call, convention: Convention, commute: i32, op: Pointer<i32>) -> Result {
    op.give(call.operations.insert(Rc::new(UserFunction {
        convention,
        proxy: Cell::new(None),
        commutative: commute != 0,
    })))
}

pub fn op_create(
    call: &mut Call,
    function: Option<Reduce>,
    commute: i32,
    op: Pointer<i32>,
) -> Result {
    create(call, Convention::Narrow(callback(function, "user_fn")?), commute, op)
}

pub fn op_create_c(
    call: &mut Call,
    function: Option<ReduceLarge>,
    commute: i32,
    op: Pointer<i32>,
) -> Result {
    create(call, Convention::Large(callback(function, "user_fn")?), commute, op)
}

pub fn op_create_x(
    call: &mut Call,
    function: Option<ReduceWithState>,
    destructor: Option<Destructor>,
    commute: i32,
    state: Address,
    op: Pointer<i32>,
) -> Result {
    let function = callback(function, "user_fn_x")?;
    create(
        call,
        Convention::WithState(function, OwnedState { state: state.raw, destructor }),
        commute,
        op,
    )
}

pub fn op_set_cxx(call: &mut Call, op: Handle, proxy: Option<ReduceProxy>) -> Result {
    call.operations.get(op)?.proxy.set(proxy);
    Ok(())
}

pub fn op_free(call: &mut Call, op: Pointer<i32>) -> Result {
    ensure!(predefined::operation(op.get()).is_none(), Op, "op is predefined and cannot be freed");
    call.operations.remove(op.handle())?;
    op.give(MPI_OP_NULL)
}

pub fn op_commutative(call: &mut Call, op: Handle, commute: Pointer<i32>) -> Result {
    let commutative = match predefined::operation(op.raw) {
        Some(predefined) => !matches!(predefined, Predefined::Replace | Predefined::Keep),
        None => call.operations.get(op)?.commutative,
    };
    commute.give(commutative.into())
}
