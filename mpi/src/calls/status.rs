//! Reading and filling in statuses.

use undying_runtime::{Result, Status, error};

use crate::abi::RawStatus;
use crate::arguments::{self, Handle, Integer, Pointer};
use crate::call::Call;

fn update(status: Pointer<RawStatus>, change: impl FnOnce(Status) -> Status) -> Result {
    status.report(change(status.read()?.status()));
    Ok(())
}

pub fn get_count(
    call: &mut Call,
    status: Pointer<RawStatus>,
    datatype: Handle,
    count: Integer,
) -> Result {
    let (bytes, size) = (status.read()?.status().bytes, call.layout(datatype)?.size());
    count.give_if_defined(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
}

pub fn get_elements(
    call: &mut Call,
    status: Pointer<RawStatus>,
    datatype: Handle,
    count: Integer,
) -> Result {
    count.give_if_defined(call.layout(datatype)?.basics_in(status.read()?.status().bytes))
}

pub fn status_set_elements(
    call: &mut Call,
    status: Pointer<RawStatus>,
    datatype: Handle,
    count: i64,
) -> Result {
    let bytes = call.layout(datatype)?.bytes_of(arguments::count(count, "count")?);
    let bytes =
        bytes.ok_or_else(|| error!(Count, "count is {count}, which datatype cannot hold"))?;
    update(status, |status| Status { bytes, ..status })
}

pub fn test_cancelled(_call: &mut Call, status: Pointer<RawStatus>, flag: Pointer<i32>) -> Result {
    flag.give(status.read()?.status().cancelled.into())
}

pub fn status_set_cancelled(_call: &mut Call, status: Pointer<RawStatus>, flag: i32) -> Result {
    update(status, |status| Status { cancelled: flag != 0, ..status })
}

pub fn status_get_source(
    _call: &mut Call,
    status: Pointer<RawStatus>,
    source: Pointer<i32>,
) -> Result {
    source.give(status.read()?.source)
}

pub fn status_get_tag(_call: &mut Call, status: Pointer<RawStatus>, tag: Pointer<i32>) -> Result {
    tag.give(status.read()?.tag)
}

pub fn status_get_error(
    _call: &mut Call,
    status: Pointer<RawStatus>,
    error: Pointer<i32>,
) -> Result {
    error.give(status.read()?.error)
}

pub fn status_set_source(_call: &mut Call, status: Pointer<RawStatus>, source: i32) -> Result {
    update(status, |status| Status { source, ..status })
}

pub fn status_set_tag(_call: &mut Call, status: Pointer<RawStatus>, tag: i32) -> Result {
    update(status, |status| Status { tag, ..status })
}

pub fn status_set_error(_call: &mut Call, status: Pointer<RawStatus>, error: i32) -> Result {
    status.read().map(|_| status.report_error(error))
}

/// The C form and both Fortran forms have one layout.
pub fn convert(_call: &mut Call, from: AnyStatus, into: AnyStatus) -> Result {
    into.0.read()?;
    into.0.give(from.0.read()?)
}

pub struct AnyStatus(Pointer<RawStatus>);

impl<T: Copy> From<Pointer<T>> for AnyStatus {
    fn from(pointer: Pointer<T>) -> AnyStatus {
        AnyStatus(pointer.cast())
    }
}
