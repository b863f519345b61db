//! Versions, clocks, memory and the host.

use undying_runtime::{Result, ensure, error, session};

use super::info::{self, Info, info_create};
use crate::abi::*;
use crate::arguments::{Address, Handle, Pointer, Text, natural};
use crate::call::Call;

pub fn get_version(_call: &mut Call, version: Pointer<i32>, subversion: Pointer<i32>) -> Result {
    version.set(MPI_VERSION);
    subversion.give(MPI_SUBVERSION)
}

pub fn get_library_version(_call: &mut Call, version: Text, len: Pointer<i32>) -> Result {
    let text = concat!("Undying ", env!("CARGO_PKG_VERSION"), ", with the MPICH ABI");
    len.give(version.write(text.as_bytes(), MPI_MAX_LIBRARY_VERSION_STRING)?)
}

/// Asked as the program would ask, outside the lock, so that a replay gets the same answer.
pub(super) fn host_name(call: &mut Call) -> Vec<u8> {
    let mut name = [0u8; MPI_MAX_PROCESSOR_NAME as usize];
    // SAFETY: the length is the buffer's.
    call.guard.unlocked(|| unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) });
    name.into_iter().take_while(|&byte| byte != 0).collect()
}

pub fn get_processor_name(call: &mut Call, name: Text, len: Pointer<i32>) -> Result {
    len.give(name.write(&host_name(call), MPI_MAX_PROCESSOR_NAME)?)
}

/// The standard lets it name no resource.
pub fn get_hw_resource_info(call: &mut Call, out: Pointer<i32>) -> Result {
    info_create(call, out)
}

pub fn wtime() -> f64 {
    session::wtime()
}

pub fn wtick() -> f64 {
    1e-9
}

/// The program sees this address, so it comes from the program's own heap, which replays.
pub fn alloc_mem(call: &mut Call, size: i64, hints: Handle, base: Address) -> Result {
    let (size, base, hints) =
        (natural(size, "size")?, base.pointer()?, info::optional(call, hints)?);
    let requested = hints
        .get(b"mpi_minimum_memory_alignment")
        .and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let alignment = requested
        .filter(|bytes: &usize| bytes.is_power_of_two())
        .unwrap_or(0)
        .max(align_of::<libc::max_align_t>());
    let mut memory = std::ptr::null_mut();
    // SAFETY: the alignment is a power of two, and a multiple of a pointer's size.
    let failure = unsafe { libc::posix_memalign(&mut memory, alignment, size.max(1)) };
    ensure!(failure == 0, NoMemory, "cannot allocate the {size} bytes of size");
    base.give(memory)
}

pub fn free_mem(_call: &mut Call, base: Address) -> Result {
    // SAFETY: the standard requires an address from `MPI_Alloc_mem`.
    unsafe { libc::free(base.raw.cast()) };
    Ok(())
}

/// Only a profiler that replaces it has anything to do.
pub fn pcontrol(_call: &mut Call, _level: i32) -> Result {
    Ok(())
}

/// -1 says that this is not the standard ABI of MPI 5.
pub fn abi_get_version(_call: &mut Call, major: Pointer<i32>, minor: Pointer<i32>) -> Result {
    major.set(-1);
    minor.give(-1)
}

pub fn abi_get_info(call: &mut Call, out: Pointer<i32>) -> Result {
    let mut info = Info::default();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        info.set(key, size_of::<i64>().to_string());
    }
    out.give(call.infos.insert(info))
}

pub fn abi_get_fortran_info(call: &mut Call, out: Pointer<i32>) -> Result {
    let mut info = Info::default();
    let defaults = [
        ("logical", MPI_LOGICAL),
        ("integer", MPI_INTEGER),
        ("real", MPI_REAL),
        ("double_precision", MPI_DOUBLE_PRECISION),
    ];
    for (name, datatype) in defaults {
        info.set(
            format!("mpi_{name}_size"),
            call.layout(Handle::new(datatype, name))?.size().to_string(),
        );
    }
    let sized = [
        ("logical", &[1, 2, 4, 8, 16][..]),
        ("integer", &[1, 2, 4, 8, 16]),
        ("real", &[2, 4, 8, 16]),
        ("complex", &[4, 8, 16, 32]),
    ];
    for (name, sizes) in sized {
        sizes.iter().for_each(|size| info.set(format!("mpi_{name}{size}_supported"), "true"));
    }
    info.set("mpi_double_complex_supported", "true");
    out.give(call.infos.insert(info))
}

pub fn abi_get_fortran_booleans(
    _call: &mut Call,
    size: i32,
    truth: Address,
    falsehood: Address,
    is_set: Pointer<i32>,
) -> Result {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "logical_size is {size}, which no LOGICAL has");
    for (address, value) in [(truth, 1u128), (falsehood, 0)] {
        address.bytes().fill(size as usize, value.to_le_bytes().into_iter())?;
    }
    is_set.give(1)
}

/// Binding libraries announce their compiler's layouts as they start. Ours are fixed, so the call
/// fails as the standard says it does when they are already set.
pub fn abi_set_fortran_info(_call: &mut Call, _info: Handle) -> Result {
    Err(error!(Abi, "the Fortran types are already set"))
}

pub fn abi_set_fortran_booleans(
    call: &mut Call,
    _size: i32,
    _truth: Address,
    _falsehood: Address,
) -> Result {
    abi_set_fortran_info(call, Handle::new(MPI_INFO_NULL, "info"))
}

pub fn gpu_query_support(_call: &mut Call, _kind: i32, supported: Pointer<i32>) -> Result {
    supported.give(no_gpu())
}

/// Buffers must be in host memory.
pub fn no_gpu() -> i32 {
    0
}
