//! Attributes on communicators and datatypes.

use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use undying_protocol::launch::APPNUM_VARIABLE;
use undying_runtime::{Error, Result, ensure};

use crate::abi::*;
use crate::arguments::{Address, Handle, Pointer};
use crate::call::Call;
use crate::callback::{CopyAttribute, CopyProxy, DeleteAttribute, DeleteProxy, Opaque};

/// How a language binding holds a value: C's `void *`. Fortran's integers have other codes.
const AS_POINTER: i32 = 0;

/// The object that holds attributes.
#[derive(Clone, Copy)]
pub enum Host {
    Communicator(Handle),
    Datatype(Handle),
}

#[derive(Clone, Copy)]
pub struct Keyval {
    /// The null handle of the kind of object that it is for.
    kind: i32,
    copy: Option<CopyAttribute>,
    delete: Option<DeleteAttribute>,
    copy_proxy: Option<CopyProxy>,
    delete_proxy: Option<DeleteProxy>,
    state: Opaque,
    /// One for each attribute, and one for the program until it frees the key.
    references: usize,
    freed: bool,
}

/// In the order that they were set.
#[derive(Default)]
pub struct Attributes(Vec<Attribute>);

struct Attribute {
    keyval: i32,
    value: Opaque,
    representation: i32,
    /// C sees an integer that Fortran set through a pointer. The program sees this address, so it is
    /// on the program's heap.
    cell: *mut Opaque,
}

impl Attribute {
    fn as_seen_by(&mut self, representation: i32) -> Opaque {
        if representation != AS_POINTER || self.representation == AS_POINTER {
            return self.value;
        }
        if self.cell.is_null() {
            // SAFETY: the cell has room for the value, and is written only if it was allocated.
            unsafe {
                self.cell = libc::malloc(size_of::<Opaque>()).cast();
                self.cell.as_mut().into_iter().for_each(|cell| *cell = self.value);
            }
        }
        self.cell.cast()
    }
}

impl Drop for Attribute {
    fn drop(&mut self) {
        // SAFETY: the cell is null or came from `malloc`, and only this attribute owns it.
        unsafe { libc::free(self.cell.cast()) }
    }
}

impl Host {
    fn attributes(self, call: &mut Call) -> Result<&mut Vec<Attribute>> {
        Ok(match self {
            Host::Communicator(handle) => &mut call.communicators.get_mut(handle)?.attributes.0,
            Host::Datatype(handle) => &mut call.datatypes.get_mut(handle)?.attributes.0,
        })
    }

    fn find(self, call: &mut Call, keyval: i32) -> Result<Option<&mut Attribute>> {
        Ok(self.attributes(call)?.iter_mut().find(|attribute| attribute.keyval == keyval))
    }

    fn raw(self) -> i32 {
        let (Host::Communicator(handle) | Host::Datatype(handle)) = self;
        handle.raw
    }

    fn key(self, call: &Call, keyval: i32) -> Result<Keyval> {
        let kind = if let Host::Communicator(_) = self { MPI_COMM_NULL } else { MPI_DATATYPE_NULL };
        let key = *call.keyvals.get(Handle::new(keyval, "keyval"))?;
        ensure!(key.kind == kind, Keyval, "keyval was made for another kind of object");
        Ok(key)
    }
}

fn release(call: &mut Call, keyval: Handle) -> Result {
    let key = call.keyvals.get_mut(keyval)?;
    key.references -= 1;
    if key.references == 0 {
        call.keyvals.remove(keyval)?;
    }
    Ok(())
}

fn set(call: &mut Call, host: Host, keyval: i32, value: Opaque, representation: i32) -> Result {
    delete(call, host, keyval)?;
    call.keyvals.get_mut(Handle::new(keyval, "keyval"))?.references += 1;
    host.attributes(call)?.push(Attribute { keyval, value, representation, cell: ptr::null_mut() });
    Ok(())
}

fn get(
    call: &mut Call,
    host: Host,
    keyval: i32,
    out: Address,
    flag: Pointer<i32>,
    representation: i32,
) -> Result {
    let out = out.pointer()?;
    host.attributes(call)?;
    let value = match (host, predefined(call, keyval)) {
        (Host::Communicator(_), Some(cell)) if representation == AS_POINTER => {
            cell.map(|cell| cell.as_ptr().cast())
        }
        (Host::Communicator(_), Some(cell)) => {
            cell.map(|cell| ptr::without_provenance_mut(cell.load(Relaxed) as usize))
        }
        _ => {
            host.key(call, keyval)?;
            host.find(call, keyval)?.map(|attribute| attribute.as_seen_by(representation))
        }
    };
    value.inspect(|&value| out.set(value));
    flag.give(value.is_some().into())
}

/// `None` unless `keyval` is predefined; then where its value lies, if it has one.
fn predefined(call: &Call, keyval: i32) -> Option<Option<&'static AtomicI32>> {
    static CELLS: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    // Fortran's key is the C one plus 1.
    let index = usize::try_from(keyval.checked_sub(MPI_TAG_UB)?).ok()? / 2;
    let cell = CELLS.get(index)?;
    let value = match MPI_TAG_UB + 2 * index as i32 {
        MPI_TAG_UB => MAX_TAG,
        MPI_HOST => MPI_PROC_NULL,
        MPI_IO => MPI_ANY_SOURCE,
        MPI_WTIME_IS_GLOBAL => 0,
        MPI_APPNUM => match std::env::var(APPNUM_VARIABLE).ok().and_then(|it| it.parse().ok()) {
            Some(number) => number,
            None => return Some(None),
        },
        MPI_LASTUSEDCODE => call.error_codes.last_used(),
        _ => return Some(None),
    };
    cell.store(value, Relaxed);
    Some(Some(cell))
}

/// The attribute stays while its callback runs, and for good if that fails.
fn delete(call: &mut Call, host: Host, keyval: i32) -> Result {
    let key = host.key(call, keyval)?;
    let Some(&mut Attribute { value, representation, .. }) = host.find(call, keyval)? else {
        return Ok(());
    };
    if let Some(function) = key.delete {
        // SAFETY: the program gave this callback, and its binding this proxy, for this key.
        Error::from_callback(call.guard.unlocked(|| unsafe {
            match key.delete_proxy {
                Some(proxy) => {
                    proxy(function, host.raw(), keyval, representation, value, key.state)
                }
                None => function(host.raw(), keyval, value, key.state),
            }
        }))?;
    }
    let attributes = host.attributes(call)?;
    let Some(index) = attributes.iter().position(|attribute| attribute.keyval == keyval) else {
        return Ok(());
    };
    attributes.remove(index);
    release(call, Handle::new(keyval, "keyval"))
}

/// Newest first, which the standard demands of `MPI_COMM_SELF`.
pub(super) fn delete_all(call: &mut Call, host: Host) -> Result {
    while let Some(keyval) = host.attributes(call)?.last().map(|attribute| attribute.keyval) {
        delete(call, host, keyval)?;
    }
    Ok(())
}

pub(super) fn copy_all(call: &mut Call, from: Host, to: Host) -> Result {
    let keyvals: Vec<_> = from.attributes(call)?.iter().map(|attribute| attribute.keyval).collect();
    for keyval in keyvals {
        let Some(&mut Attribute { value, representation, .. }) = from.find(call, keyval)? else {
            continue;
        };
        let key = from.key(call, keyval)?;
        let Some(function) = key.copy else { continue };
        let (mut copy, mut wanted) = (ptr::null_mut(), 0);
        // SAFETY: the program gave this callback, and its binding this proxy, for this key.
        Error::from_callback(call.guard.unlocked(|| unsafe {
            match key.copy_proxy {
                Some(proxy) => proxy(
                    function,
                    from.raw(),
                    keyval,
                    key.state,
                    representation,
                    value,
                    &mut copy,
                    &mut wanted,
                ),
                None => function(from.raw(), keyval, key.state, value, &mut copy, &mut wanted),
            }
        }))?;
        if wanted != 0 {
            set(call, to, keyval, copy, representation)?;
        }
    }
    Ok(())
}

fn create(
    call: &mut Call,
    kind: i32,
    copy: Option<CopyAttribute>,
    delete: Option<DeleteAttribute>,
    out: Pointer<i32>,
    state: Address,
) -> Result {
    let key = Keyval {
        kind,
        copy,
        delete,
        copy_proxy: None,
        delete_proxy: None,
        state: state.raw,
        references: 1,
        freed: false,
    };
    out.give(call.keyvals.insert(key))
}

pub fn comm_create_keyval(
    call: &mut Call,
    copy: Option<CopyAttribute>,
    delete: Option<DeleteAttribute>,
    out: Pointer<i32>,
    state: Address,
) -> Result {
    create(call, MPI_COMM_NULL, copy, delete, out, state)
}

pub fn type_create_keyval(
    call: &mut Call,
    copy: Option<CopyAttribute>,
    delete: Option<DeleteAttribute>,
    out: Pointer<i32>,
    state: Address,
) -> Result {
    create(call, MPI_DATATYPE_NULL, copy, delete, out, state)
}

/// Libraries make window keys as they start, whether or not they will ever make a window.
pub fn win_create_keyval(
    call: &mut Call,
    copy: Option<CopyAttribute>,
    delete: Option<DeleteAttribute>,
    out: Pointer<i32>,
    state: Address,
) -> Result {
    create(call, MPI_WIN_NULL, copy, delete, out, state)
}

pub fn free_keyval(call: &mut Call, keyval: Pointer<i32>) -> Result {
    if !std::mem::replace(&mut call.keyvals.get_mut(keyval.handle())?.freed, true) {
        release(call, keyval.handle())?;
    }
    keyval.give(MPI_KEYVAL_INVALID)
}

pub fn keyval_set_proxy(
    call: &mut Call,
    keyval: i32,
    copy: Option<CopyProxy>,
    delete: Option<DeleteProxy>,
) -> Result {
    let key = call.keyvals.get_mut(Handle::new(keyval, "keyval"))?;
    (key.copy_proxy, key.delete_proxy) = (copy, delete);
    Ok(())
}

pub fn comm_set_attr(call: &mut Call, comm: Handle, keyval: i32, value: Address) -> Result {
    comm_set_attr_as(call, comm, keyval, value, AS_POINTER)
}

pub fn comm_set_attr_as(
    call: &mut Call,
    comm: Handle,
    keyval: i32,
    value: Address,
    representation: i32,
) -> Result {
    set(call, Host::Communicator(comm), keyval, value.raw, representation)
}

pub fn comm_get_attr(
    call: &mut Call,
    comm: Handle,
    keyval: i32,
    value: Address,
    flag: Pointer<i32>,
) -> Result {
    comm_get_attr_as(call, comm, keyval, value, flag, AS_POINTER)
}

pub fn comm_get_attr_as(
    call: &mut Call,
    comm: Handle,
    keyval: i32,
    value: Address,
    flag: Pointer<i32>,
    representation: i32,
) -> Result {
    get(call, Host::Communicator(comm), keyval, value, flag, representation)
}

pub fn comm_delete_attr(call: &mut Call, comm: Handle, keyval: i32) -> Result {
    delete(call, Host::Communicator(comm), keyval)
}

pub fn type_set_attr(call: &mut Call, datatype: Handle, keyval: i32, value: Address) -> Result {
    type_set_attr_as(call, datatype, keyval, value, AS_POINTER)
}

pub fn type_set_attr_as(
    call: &mut Call,
    datatype: Handle,
    keyval: i32,
    value: Address,
    representation: i32,
) -> Result {
    set(call, Host::Datatype(datatype), keyval, value.raw, representation)
}

pub fn type_get_attr(
    call: &mut Call,
    datatype: Handle,
    keyval: i32,
    value: Address,
    flag: Pointer<i32>,
) -> Result {
    type_get_attr_as(call, datatype, keyval, value, flag, AS_POINTER)
}

pub fn type_get_attr_as(
    call: &mut Call,
    datatype: Handle,
    keyval: i32,
    value: Address,
    flag: Pointer<i32>,
    representation: i32,
) -> Result {
    get(call, Host::Datatype(datatype), keyval, value, flag, representation)
}

pub fn type_delete_attr(call: &mut Call, datatype: Handle, keyval: i32) -> Result {
    delete(call, Host::Datatype(datatype), keyval)
}
