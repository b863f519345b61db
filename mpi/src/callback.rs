//! The types of the program's callbacks. A proxy is a function of a language binding that calls a
//! callback by that language's convention.

use crate::abi::RawStatus;

/// A pointer-sized value of the program's, which the library only hands back.
pub type Opaque = *mut u8;

pub type Reduce = unsafe extern "C" fn(*mut u8, *mut u8, *mut i32, *mut i32);
pub type ReduceLarge = unsafe extern "C" fn(*mut u8, *mut u8, *mut i64, *mut i32);
pub type ReduceWithState = unsafe extern "C" fn(*mut u8, *mut u8, i64, i32, Opaque);
pub type ReduceProxy = unsafe extern "C" fn(*mut u8, *mut u8, i32, i32, Reduce);

pub type Handler = unsafe extern "C" fn(*mut i32, *mut i32, ...);
pub type HandlerWithState = unsafe extern "C" fn(i32, i32, Opaque);
pub type HandlerProxy = unsafe extern "C" fn(i32, *mut i32, *mut i32, Handler);

pub type CopyAttribute =
    unsafe extern "C" fn(i32, i32, Opaque, Opaque, *mut Opaque, *mut i32) -> i32;
pub type DeleteAttribute = unsafe extern "C" fn(i32, i32, Opaque, Opaque) -> i32;
pub type CopyProxy = unsafe extern "C" fn(
    CopyAttribute,
    i32,
    i32,
    Opaque,
    i32,
    Opaque,
    *mut Opaque,
    *mut i32,
) -> i32;
pub type DeleteProxy = unsafe extern "C" fn(DeleteAttribute, i32, i32, i32, Opaque, Opaque) -> i32;

pub type Query = unsafe extern "C" fn(Opaque, *mut RawStatus) -> i32;
pub type Free = unsafe extern "C" fn(Opaque) -> i32;
pub type Cancel = unsafe extern "C" fn(Opaque, i32) -> i32;

pub type Destructor = unsafe extern "C" fn(Opaque);
pub type Unused = unsafe extern "C" fn();

/// State that a binding attaches to a callback, released with it.
pub struct OwnedState {
    pub state: Opaque,
    pub destructor: Option<Destructor>,
}

impl Drop for OwnedState {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the binding gave this destructor for this state, and it runs once.
            unsafe { destructor(self.state) }
        }
    }
}

/// `MPI_COMM_DUP_FN` and its relatives.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    _object: i32,
    _keyval: i32,
    _state: Opaque,
    value: Opaque,
    copy: *mut Opaque,
    flag: *mut i32,
) -> i32 {
    // SAFETY: whoever calls a copy callback provides both results.
    unsafe { (*copy, *flag) = (value, 1) };
    0
}
