//! Starting, testing, waiting for and freeing requests.

use undying_runtime::request::{Owner, Quorum, RequestId, select};
use undying_runtime::{Outcome, Result, Status, error};

use crate::abi::*;
use crate::arguments::{Array, Handle, Pointer, Slice, count};
use crate::call::Call;
use crate::table::Kind;

/// How one of the calls on a list of requests behaves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Wait,
    Test,
    /// Tests, but leaves the requests as they are.
    Inspect,
}

#[inline]
pub(super) fn give(out: Pointer<i32>, id: RequestId) -> Result {
    out.give(Kind::REQUEST.encode(id.0))
}

pub(super) fn give_finished(call: &mut Call, out: Pointer<i32>) -> Result {
    give(out, RequestId::finished(&mut call.guard, Owner(call.owner), Status::EMPTY))
}

/// From here on the request's communicator answers for the call.
#[inline(always)]
pub(super) fn find(call: &mut Call, handle: Handle) -> Result<RequestId> {
    let id = Kind::REQUEST.decode(handle.raw).map(RequestId).filter(|id| id.exists(&call.guard));
    let id = id.ok_or_else(|| Kind::REQUEST.invalid(handle))?;
    call.owner = id.owner(&call.guard).0;
    Ok(id)
}

#[inline(always)]
fn find_active(call: &mut Call, handle: Handle) -> Result<Option<RequestId>> {
    if handle.raw == MPI_REQUEST_NULL {
        return Ok(None);
    }
    Ok(Some(find(call, handle)?).filter(|id| id.is_active(&call.guard)))
}

/// Completes one request, waiting if need be, and stores its status.
#[inline(always)]
fn complete(
    call: &mut Call,
    request: Pointer<i32>,
    status: Pointer<RawStatus>,
    mode: Mode,
) -> Result {
    let Some(id) = find_active(call, request.handle())? else {
        status.report_with(Status::EMPTY, MPI_SUCCESS);
        return Ok(());
    };
    let (Outcome { status: found, result }, stays) = match mode {
        Mode::Inspect => (id.outcome(&mut call.guard), true),
        _ => id.wait(&mut call.guard),
    };
    if !stays {
        request.set(MPI_REQUEST_NULL);
    }
    status.report(found);
    result
}

/// Completes the requests at `places`. Error fields are written only if one of them fails.
fn complete_many(
    call: &mut Call,
    requests: Slice<i32>,
    places: impl ExactSizeIterator<Item = usize>,
    statuses: Array<RawStatus>,
    mode: Mode,
) -> Result {
    let statuses = statuses.first(places.len())?;
    let mut failures = Vec::new();
    for (slot, place) in places.enumerate() {
        if let Err(error) = complete(call, requests.at(place), statuses.status(slot), mode) {
            failures.push((slot, place, call.owner, error));
        }
    }
    let Some((_, place, owner, first)) = failures.first() else { return Ok(()) };
    (0..statuses.len()).for_each(|slot| statuses.status(slot).report_error(MPI_SUCCESS));
    failures
        .iter()
        .for_each(|(slot, .., error)| statuses.status(*slot).report_error(call.code_of(error)));
    call.owner = *owner;
    Err(error!(InStatus, "request {place} failed: {first}"))
}

enum Picked {
    NoneActive,
    TooFew,
    Ready(Vec<u32>),
}

#[inline(always)]
fn pick(call: &mut Call, requests: Slice<i32>, quorum: Quorum, mode: Mode) -> Result<Picked> {
    let mut any_active = false;
    for place in 0..requests.len() {
        any_active |= find_active(call, requests.at(place).handle())?.is_some();
    }
    if !any_active {
        return Ok(Picked::NoneActive);
    }
    let id = |place| Kind::REQUEST.decode(requests.at(place).get()).map(RequestId);
    Ok(select(&mut call.guard, requests.len(), id, quorum, mode == Mode::Wait)
        .map_or(Picked::TooFew, Picked::Ready))
}

fn one(
    call: &mut Call,
    request: Pointer<i32>,
    flag: Pointer<i32>,
    status: Pointer<RawStatus>,
    mode: Mode,
) -> Result {
    let id = find_active(call, request.handle())?;
    let done = select(&mut call.guard, 1, |_| id, Quorum::All, false).is_some();
    flag.set(done.into());
    if done { complete(call, request, status, mode) } else { Ok(()) }
}

fn all(
    call: &mut Call,
    len: i32,
    requests: Array<i32>,
    flag: Option<Pointer<i32>>,
    statuses: Array<RawStatus>,
    mode: Mode,
) -> Result {
    let requests = requests.first(count(len, "count")?)?;
    let done = !matches!(pick(call, requests, Quorum::All, mode)?, Picked::TooFew);
    flag.inspect(|flag| flag.set(done.into()));
    if done { complete_many(call, requests, 0..requests.len(), statuses, mode) } else { Ok(()) }
}

fn any(
    call: &mut Call,
    len: i32,
    requests: Array<i32>,
    index: Pointer<i32>,
    flag: Option<Pointer<i32>>,
    status: Pointer<RawStatus>,
    mode: Mode,
) -> Result {
    let requests = requests.first(count(len, "count")?)?;
    let picked = pick(call, requests, Quorum::Any, mode)?;
    flag.inspect(|flag| flag.set(i32::from(!matches!(picked, Picked::TooFew))));
    match picked {
        Picked::Ready(places) => {
            index.set(places[0] as i32);
            return complete(call, requests.at(places[0] as usize), status, mode);
        }
        Picked::NoneActive => status.report_with(Status::EMPTY, MPI_SUCCESS),
        Picked::TooFew => {}
    }
    index.give(MPI_UNDEFINED)
}

fn some(
    call: &mut Call,
    len: i32,
    requests: Array<i32>,
    outcount: Pointer<i32>,
    indices: Array<i32>,
    statuses: Array<RawStatus>,
    mode: Mode,
) -> Result {
    let requests = requests.first(count(len, "incount")?)?;
    match pick(call, requests, Quorum::Some, mode)? {
        Picked::NoneActive => outcount.give(MPI_UNDEFINED),
        Picked::TooFew => outcount.give(0),
        Picked::Ready(places) => {
            outcount.set(places.len() as i32);
            indices.fill(places.len(), places.iter().map(|&place| place as i32))?;
            complete_many(
                call,
                requests,
                places.iter().map(|&place| place as usize),
                statuses,
                mode,
            )
        }
    }
}

#[inline]
pub fn wait(call: &mut Call, request: Pointer<i32>, status: Pointer<RawStatus>) -> Result {
    complete(call, request, status, Mode::Wait)
}

pub fn test(
    call: &mut Call,
    request: Pointer<i32>,
    flag: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    one(call, request, flag, status, Mode::Test)
}

pub fn request_get_status(
    call: &mut Call,
    Handle { mut raw, name }: Handle,
    flag: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    // SAFETY: `raw` outlives the pointer.
    one(call, unsafe { Pointer::new(&raw mut raw, name) }?, flag, status, Mode::Inspect)
}

pub fn waitall(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    statuses: Array<RawStatus>,
) -> Result {
    all(call, count, requests, None, statuses, Mode::Wait)
}

pub fn testall(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    flag: Pointer<i32>,
    statuses: Array<RawStatus>,
) -> Result {
    all(call, count, requests, Some(flag), statuses, Mode::Test)
}

pub fn request_get_status_all(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    flag: Pointer<i32>,
    statuses: Array<RawStatus>,
) -> Result {
    all(call, count, requests, Some(flag), statuses, Mode::Inspect)
}

pub fn waitany(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    index: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    any(call, count, requests, index, None, status, Mode::Wait)
}

pub fn testany(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    index: Pointer<i32>,
    flag: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    any(call, count, requests, index, Some(flag), status, Mode::Test)
}

pub fn request_get_status_any(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    index: Pointer<i32>,
    flag: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    any(call, count, requests, index, Some(flag), status, Mode::Inspect)
}

pub fn waitsome(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    outcount: Pointer<i32>,
    indices: Array<i32>,
    statuses: Array<RawStatus>,
) -> Result {
    some(call, count, requests, outcount, indices, statuses, Mode::Wait)
}

pub fn testsome(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    outcount: Pointer<i32>,
    indices: Array<i32>,
    statuses: Array<RawStatus>,
) -> Result {
    some(call, count, requests, outcount, indices, statuses, Mode::Test)
}

pub fn request_get_status_some(
    call: &mut Call,
    count: i32,
    requests: Array<i32>,
    outcount: Pointer<i32>,
    indices: Array<i32>,
    statuses: Array<RawStatus>,
) -> Result {
    some(call, count, requests, outcount, indices, statuses, Mode::Inspect)
}

pub fn start(call: &mut Call, request: Pointer<i32>) -> Result {
    find(call, request.handle())?.start(&mut call.guard)
}

pub fn startall(call: &mut Call, len: i32, requests: Array<i32>) -> Result {
    let requests = requests.first(count(len, "count")?)?;
    (0..requests.len()).try_for_each(|place| start(call, requests.at(place)))
}

pub fn cancel(call: &mut Call, request: Pointer<i32>) -> Result {
    find(call, request.handle())?.cancel(&mut call.guard)
}

pub fn request_free(call: &mut Call, request: Pointer<i32>) -> Result {
    let id = find(call, request.handle())?;
    id.check_freeable(&call.guard)?;
    request.set(MPI_REQUEST_NULL);
    id.free(&mut call.guard)
}
