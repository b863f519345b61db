//! The launcher, which starts a job, merges its output and decides what concerns all of it, and the
//! agent of each host, which holds the log and restarts processes. On one host they share a process.

#![forbid(unsafe_code)]

mod agent;
mod error;
mod faults;
mod frames;
mod job;
mod job_dir;
mod messages;
pub mod native;
mod program;
mod remote;
mod rollback;
mod signals;
mod spec;
pub mod status;
pub mod strategies;
mod streams;
mod tally;
mod time_limit;
mod toolkit;
mod wire;
pub mod words;

pub use agent::serve_host;
pub use error::{During, Error};
pub use faults::{Fault, Moment};
pub use job::{Move, resume, run};
pub use remote::{RunningJob, migrate};
pub use spec::{JobSpec, MAX_RANKS};
pub use streams::Labels;
pub use tally::Tally;
pub use time_limit::within;
pub use toolkit::{Bundle, Toolkit};
pub use undying_protocol::control::{Blow, OnDivergence, Transport, Victim};
pub use undying_protocol::launch::{Binding, Program, Unit};
pub use words::say;
