//! The few things that Undying needs from Linux below the standard library.

pub mod arena;
pub mod descriptor;
pub mod fail_point;
pub mod handle;
pub mod huge_page;
pub mod interception;
pub mod lifeline;
pub mod machine;
pub mod maps;
pub mod process;
pub mod processors;
pub mod tcp;
pub mod x86_64;
