//! The launcher: it starts a job, merges its output, and decides how it recovers.
//! On one host it is the agent too, which holds the log and restarts the daemons.

#![forbid(unsafe_code)]

mod error;
mod faults;
mod job;
mod job_dir;
pub mod native;
mod program;
mod remote;
mod spec;
mod status;
pub mod strategies;
mod streams;
mod tally;
mod time_limit;
mod toolkit;
pub mod words;

pub use error::Error;
pub use faults::{Fault, Moment};
pub use job::{resume, run};
pub use remote::strike;
pub use spec::{JobSpec, MAX_RANKS};
pub use streams::Labels;
pub use tally::Tally;
pub use time_limit::within;
pub use toolkit::{Bundle, Toolkit};
pub use undying_protocol::control::{Blow, OnDivergence, Transport, Victim};
pub use undying_protocol::launch::{Binding, Program, Unit};
pub use words::say;
