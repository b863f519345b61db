//! `libmpi.so.12`: the MPICH ABI over the runtime.
//!
//! `entry` is generated from `table/functions.txt`. Each entry point wraps its C arguments in the
//! types of `arguments`, takes the lock as a `call::Call` and runs the function of `calls` that the
//! table names.

mod abi;
mod arguments;
mod call;
mod callback;
mod calls;
mod channel;
mod checkpoint;
mod entry;
mod extension;
mod interpose;
mod predefined;
mod process;
mod section;
mod state;
mod table;
