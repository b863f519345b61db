//! Error handlers.

use undying_runtime::request::Owner;
use undying_runtime::{Result, ensure, session};

use crate::abi::*;
use crate::arguments::{Address, Handle, Pointer, callback};
use crate::call::Call;
use crate::callback::{Destructor, Handler, HandlerProxy, HandlerWithState, Opaque, OwnedState};
use crate::table::Kind;

/// MPICH's C++ binding throws when it sees the code returned.
const ERRORS_THROW_EXCEPTIONS: i32 = 0x5400_0002;

pub struct Errhandler {
    action: Action,
    /// The null handle of the kind of object that it is for, unless it is predefined.
    kind: Option<i32>,
    /// The objects that have it, and the handles that the program has yet to free.
    references: usize,
    _owned: Option<OwnedState>,
}

#[derive(Clone, Copy)]
enum Action {
    Abort,
    Return,
    Call(Handler, Option<HandlerProxy>),
    CallWithState(HandlerWithState, Opaque),
}

impl Errhandler {
    pub fn predefined() -> [(i32, Errhandler); 4] {
        let actions = [
            (MPI_ERRORS_ARE_FATAL, Action::Abort),
            (MPI_ERRORS_ABORT, Action::Abort),
            (MPI_ERRORS_RETURN, Action::Return),
            (ERRORS_THROW_EXCEPTIONS, Action::Return),
        ];
        actions.map(|(handle, action)| {
            (handle, Errhandler { action, kind: None, references: 0, _owned: None })
        })
    }
}

/// The object that answers for the call, and its handler.
fn responsible(call: &Call) -> (i32, i32) {
    let of_communicator = |raw| call.communicators.find(raw).map(|entry| (raw, entry.errhandler));
    // A call that makes an object is given the handler directly, and so is the request of a freed one.
    let given = call
        .errhandlers
        .find(call.owner)
        .map(|handler| (handler.kind.unwrap_or(MPI_COMM_NULL), call.owner));
    of_communicator(call.owner)
        .or(call.sessions.find(call.owner).map(|entry| (call.owner, entry.errhandler)))
        .or(given)
        // Before MPI 4 such errors went to the world, and programs still set its handler alone.
        .or(of_communicator(MPI_COMM_SELF).filter(|found| found.1 != MPI_ERRORS_ARE_FATAL))
        .or(of_communicator(MPI_COMM_WORLD))
        .unwrap_or((MPI_COMM_NULL, MPI_ERRORS_ARE_FATAL))
}

pub fn invoke(call: &mut Call, mut code: i32) {
    let (mut object, handler) = responsible(call);
    match call.errhandlers.find(handler).map_or(Action::Abort, |handler| handler.action) {
        Action::Return => {}
        Action::Abort => {
            let codes = &call.error_codes;
            let (class, text) = (
                codes.class_of(code).filter(|class| (1..128).contains(class)),
                codes.describe(code),
            );
            let message = if text.starts_with(call.function) {
                text
            } else {
                format!("{}: error {code}: {text}", call.function)
            };
            call.guard.unlocked(|| session::abort(class.unwrap_or(MPI_ERR_OTHER), &message))
        }
        // SAFETY: the program gave this handler, and its binding this proxy, for such objects.
        Action::Call(function, proxy) => call.guard.unlocked(|| unsafe {
            match proxy {
                Some(proxy) => proxy(0, &mut object, &mut code, function),
                None => function(&mut object, &mut code, std::ptr::null::<u8>()),
            }
        }),
        Action::CallWithState(function, state) => call.guard.unlocked(|| {
            // SAFETY: the binding gave this handler and this state for such objects.
            unsafe { function(object, code, state) }
        }),
    }
}

pub(super) fn retain(call: &mut Call, raw: i32) -> i32 {
    if let Some(handler) = call.errhandlers.find_mut(raw).filter(|handler| handler.kind.is_some()) {
        handler.references += 1;
    }
    raw
}

pub(super) fn release(call: &mut Call, raw: i32) {
    if let Some(handler) = call.errhandlers.find_mut(raw).filter(|handler| handler.kind.is_some()) {
        handler.references -= 1;
        if handler.references == 0 {
            drop(call.errhandlers.remove(Handle::new(raw, "errhandler")));
        }
    }
}

/// For a communicator that is freed: its handler still answers for its requests and matched messages.
pub(super) fn outlive(call: &mut Call, comm: i32, handler: i32) {
    Owner(comm).pass_requests_to(&mut call.guard, Owner(handler));
    let matched = call.messages.made_mut().filter(|(_, owner)| *owner == comm);
    matched.for_each(|(_, owner)| *owner = handler);
    if !call.outliving_handlers.insert(handler) {
        release(call, handler);
    }
    release_outlived(call);
}

/// Lets go of the handlers of freed communicators that have nothing left to answer for.
pub fn release_outlived(call: &mut Call) {
    for handler in call.outliving_handlers.clone() {
        let is_needed = Owner(handler).has_requests(&call.guard)
            || call.messages.made().any(|&(_, owner)| owner == handler);
        if !is_needed {
            call.outliving_handlers.remove(&handler);
            release(call, handler);
        }
    }
}

fn suitable(call: &Call, handler: Handle, kind: i32) -> Result<i32> {
    let fits = call.errhandlers.get(handler)?.kind.is_none_or(|own| own == kind);
    ensure!(fits, Errhandler, "errhandler was made for another kind of object");
    Ok(handler.raw)
}

/// The handler for a new object whose null handle is `kind`.
pub(super) fn initial(call: &Call, handler: Handle, kind: i32) -> Result<i32> {
    if handler.raw == Kind::ERRHANDLER.null {
        Ok(MPI_ERRORS_ARE_FATAL)
    } else {
        suitable(call, handler, kind)
    }
}

fn create(
    call: &mut Call,
    kind: i32,
    action: Action,
    owned: Option<OwnedState>,
    out: Pointer<i32>,
) -> Result {
    out.give(call.errhandlers.insert(Errhandler {
        action,
        kind: Some(kind),
        references: 1,
        _owned: owned,
    }))
}

fn create_with_state(
    call: &mut Call,
    kind: i32,
    function: Option<HandlerWithState>,
    owned: OwnedState,
    out: Pointer<i32>,
) -> Result {
    create(
        call,
        kind,
        Action::CallWithState(callback(function, "errhandler_fn_x")?, owned.state),
        Some(owned),
        out,
    )
}

pub fn comm_create_errhandler(
    call: &mut Call,
    function: Option<Handler>,
    out: Pointer<i32>,
) -> Result {
    create(
        call,
        MPI_COMM_NULL,
        Action::Call(callback(function, "comm_errhandler_fn")?, None),
        None,
        out,
    )
}

pub fn session_create_errhandler(
    call: &mut Call,
    function: Option<Handler>,
    out: Pointer<i32>,
) -> Result {
    create(
        call,
        MPI_SESSION_NULL,
        Action::Call(callback(function, "session_errhandler_fn")?, None),
        None,
        out,
    )
}

pub fn comm_create_errhandler_x(
    call: &mut Call,
    function: Option<HandlerWithState>,
    destructor: Option<Destructor>,
    state: Address,
    out: Pointer<i32>,
) -> Result {
    create_with_state(
        call,
        MPI_COMM_NULL,
        function,
        OwnedState { state: state.raw, destructor },
        out,
    )
}

pub fn session_create_errhandler_x(
    call: &mut Call,
    function: Option<HandlerWithState>,
    destructor: Option<Destructor>,
    state: Address,
    out: Pointer<i32>,
) -> Result {
    create_with_state(
        call,
        MPI_SESSION_NULL,
        function,
        OwnedState { state: state.raw, destructor },
        out,
    )
}

pub fn errhandler_set_cxx(call: &mut Call, handler: Handle, proxy: Option<HandlerProxy>) -> Result {
    if let Action::Call(_, slot) = &mut call.errhandlers.get_mut(handler)?.action {
        *slot = proxy;
    }
    Ok(())
}

fn exchange(call: &mut Call, old: i32, new: i32) -> Result {
    retain(call, new);
    release(call, old);
    Ok(())
}

pub fn comm_set_errhandler(call: &mut Call, comm: Handle, handler: Handle) -> Result {
    call.communicators.get(comm)?;
    let new = suitable(call, handler, MPI_COMM_NULL)?;
    let old = std::mem::replace(&mut call.communicators.get_mut(comm)?.errhandler, new);
    exchange(call, old, new)
}

pub fn session_set_errhandler(call: &mut Call, session: Handle, handler: Handle) -> Result {
    call.sessions.get(session)?;
    let new = suitable(call, handler, MPI_SESSION_NULL)?;
    let old = std::mem::replace(&mut call.sessions.get_mut(session)?.errhandler, new);
    exchange(call, old, new)
}

pub fn comm_get_errhandler(call: &mut Call, comm: Handle, out: Pointer<i32>) -> Result {
    out.give(retain(call, call.communicators.get(comm)?.errhandler))
}

pub fn session_get_errhandler(call: &mut Call, session: Handle, out: Pointer<i32>) -> Result {
    out.give(retain(call, call.sessions.get(session)?.errhandler))
}

pub fn comm_call_errhandler(call: &mut Call, comm: Handle, code: i32) -> Result {
    call.communicators.get(comm)?;
    invoke(call, code);
    Ok(())
}

pub fn session_call_errhandler(call: &mut Call, session: Handle, code: i32) -> Result {
    call.sessions.get(session)?;
    invoke(call, code);
    Ok(())
}

pub fn errhandler_free(call: &mut Call, handler: Pointer<i32>) -> Result {
    call.errhandlers.get(handler.handle())?;
    release(call, handler.get());
    handler.give(MPI_ERRHANDLER_NULL)
}
