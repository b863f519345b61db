//! Rootless broadcasts, and proposals.

use std::rc::Rc;

use undying_runtime::channel::{Proposal, Shape, Sort};
use undying_runtime::session::Voter;

use super::{Message, body, create, drain, free, give, id};
use crate::arguments::{self, Pointer};
use crate::callback::Opaque;
use crate::extension::run;

const OPEN: i32 = 0;
const APPROVED: i32 = 1;
const REJECTED: i32 = 2;

type Callback<T> = Option<unsafe extern "C" fn(*const RawProposal, Opaque) -> T>;

/// `undying_proposal`
#[repr(C)]
pub struct RawProposal {
    source: i32,
    id: u64,
    data: *const u8,
    bytes: usize,
}

/// `undying_voter`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callbacks {
    vote: Callback<i32>,
    approved: Callback<()>,
    rejected: Callback<()>,
    context: Opaque,
}

impl Callbacks {
    fn call<T>(&self, callback: Callback<T>, proposal: &Proposal) -> Option<T> {
        let Message { source, data, bytes } = Message::new(proposal.origin, &proposal.body);
        let proposal = RawProposal { source, id: proposal.id, data, bytes };
        // SAFETY: the program gave this callback for this context.
        callback.map(|callback| unsafe { callback(&proposal, self.context) })
    }
}

impl Voter for Callbacks {
    fn vote(&self, proposal: &Proposal) -> bool {
        self.call(self.vote, proposal) != Some(0)
    }

    fn decided(&self, proposal: &Proposal, approved: bool) {
        self.call(if approved { self.approved } else { self.rejected }, proposal);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_engine_create(
    comm: i32,
    radix: i32,
    voter: *const Callbacks,
    engine: *mut i32,
) -> i32 {
    run("undying_engine_create", |call| {
        let radix = Some(arguments::natural(radix, "radix")?).filter(|&radix| radix != 0);
        // SAFETY: the program vouches for both pointers.
        unsafe {
            let voter = voter.as_ref().map(|&callbacks| Rc::new(callbacks) as Rc<dyn Voter>);
            create(call, comm, Shape::Engine(radix), voter, engine)
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_engine_broadcast(
    engine: i32,
    data: *const u8,
    bytes: usize,
) -> i32 {
    run("undying_engine_broadcast", |call| {
        let (channels, endpoint) = call.guard.channels()?;
        // SAFETY: the program vouches for it.
        channels.broadcast(endpoint, id(engine), unsafe { body(data, bytes) }?)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_engine_receive(engine: i32, wait: i32, out: *mut Message) -> i32 {
    run("undying_engine_receive", |call| {
        // SAFETY: the program vouches for it.
        let out = unsafe { Pointer::new(out, "message") }?;
        let mail = call.guard.pick_up(id(engine), wait != 0)?;
        Ok(give(out, mail.as_ref().map(|mail| Message::new(mail.origin, &mail.body))))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_engine_propose(
    engine: i32,
    proposal: u64,
    data: *const u8,
    bytes: usize,
) -> i32 {
    run("undying_engine_propose", |call| {
        // SAFETY: the program vouches for it.
        call.guard.propose(id(engine), proposal, unsafe { body(data, bytes) }?)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_engine_decision(engine: i32, proposal: u64, wait: i32) -> i32 {
    run("undying_engine_decision", |call| {
        Ok(match call.guard.decision(id(engine), proposal, wait != 0)? {
            None => OPEN,
            Some(true) => APPROVED,
            Some(false) => REJECTED,
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_progress() -> i32 {
    run("undying_progress", |call| Ok(call.guard.serve().map(|()| 0)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_engine_drain(engine: i32) -> i32 {
    drain("undying_engine_drain", Sort::Engine, engine)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_engine_free(engine: *mut i32) -> i32 {
    // SAFETY: the program vouches for it.
    unsafe { free("undying_engine_free", Sort::Engine, engine) }
}
