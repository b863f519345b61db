//! The launcher: it starts a job, merges its output, and decides how it recovers.
//! On one host it is the agent too, which holds the log and restarts the daemons.

#![forbid(unsafe_code)]

mod error;
mod faults;
mod job;
mod job_dir;
mod program;
mod spec;
mod streams;
mod toolkit;
mod words;

pub use error::Error;
pub use faults::{Fault, Moment, Victim};
pub use job::{resume, run};
pub use spec::{JobSpec, MAX_RANKS};
pub use toolkit::{Bundle, Toolkit};
pub use undying_protocol::control::{OnDivergence, Transport};
pub use words::say;
