//! A harness for running real jobs, killing parts of them, and checking what they leave.
//!
//! ```no_run
//! use undying_integration_tests::{Run, program};
//!
//! let run = Run::new(4, program("rounds.c")).arg("100");
//! let clean = run.clone().succeed();
//! let killed = run.kill("rank:1@msg:50").succeed();
//! killed.assert_same_lines(&clean);
//! assert_eq!(killed.restarted_ranks(), [1]);
//! ```

#![forbid(unsafe_code)]

mod job;
mod lab;
mod outcome;
pub mod peers;
mod processes;
mod programs;
mod run;
mod stepper;
mod store;
mod usage;

pub use job::Job;
pub use lab::Lab;
pub use outcome::Outcome;
pub use processes::{Process, descriptors};
pub use programs::{
    installed, lammps, program, program_built_by, program_built_with, python, root, rust_example,
    source, undying,
};
pub use run::{Run, Transport};
pub use rustix::process::Signal;
pub use stepper::Stepper;
pub use store::{files_in, lines, resume, start_until, stopped_at};
pub use usage::Usage;

/// Makes `NAME::shared_memory` and `NAME::tcp` tests of each `fn NAME(transport: Transport)`.
#[macro_export]
macro_rules! on_both_transports {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn shared_memory() {
                super::$name($crate::Transport::SharedMemory);
            }

            #[test]
            fn tcp() {
                super::$name($crate::Transport::Tcp);
            }
        }
    )*};
}
