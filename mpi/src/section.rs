//! The calls of `undying.h` that reach a subset of a communicator's ranks.

use undying_runtime::{Result, collective, ensure};

use crate::arguments::{self, Address, Array, Buffer, Handle, Pointer};
use crate::call::Call;
use crate::calls::comm_constructor;

fn listed(call: &Call, comm: Handle, count: i32, ranks: Array<i32>) -> Result<Vec<usize>> {
    let (count, size) =
        (arguments::natural(count, "nranks")?, call.communicator(comm)?.peers().size());
    ensure!(count <= size, Arg, "nranks is {count}, but there are only {size} ranks");
    arguments::ranks(ranks.first(count)?.iter(), size, ranks.name)
}

/// # Safety
/// `ranks` has `nranks` numbers, and `section` has room for a handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_section(
    comm: i32,
    nranks: i32,
    ranks: *mut i32,
    tag: i32,
    info: i32,
    section: *mut i32,
) -> i32 {
    Call::run("undying_section", comm, |call| {
        // SAFETY: the caller vouches for both.
        let (ranks, out) =
            unsafe { (Array::new(ranks, "ranks"), Pointer::new(section, "section")?) };
        let comm = Handle::new(comm, "comm");
        let members = listed(call, comm, nranks, ranks)?;
        comm_constructor::section(call, comm, &members, tag, Handle::new(info, "info"), out)
    })
}

/// # Safety
/// `buf` is as for `MPI_Send`, and `ranks` has `nranks` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_multicast(
    buf: *mut u8,
    count: i32,
    datatype: i32,
    nranks: i32,
    ranks: *mut i32,
    tag: i32,
    comm: i32,
) -> i32 {
    Call::run("undying_multicast", comm, |call| {
        // SAFETY: the caller vouches for both.
        let (address, ranks) = unsafe { (Address::new(buf, "buf"), Array::new(ranks, "ranks")) };
        let (comm, datatype) = (Handle::new(comm, "comm"), Handle::new(datatype, "datatype"));
        let data =
            Buffer { address, count: count.into(), count_name: "count", datatype }.data(call)?;
        let (peers, tag) = (listed(call, comm, nranks, ranks)?, arguments::tag(tag, "tag")?);
        let communicator = call.communicator(comm)?.clone();
        collective::multicast(&mut call.guard, &communicator, &peers, tag, &data)
    })
}
