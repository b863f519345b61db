//! What a job writes down about itself in `JOB_DIR/record/`, and how it is watched while it runs.
//!
//! Nothing here is needed to run or to recover, so no failure here stops a job.

#![forbid(unsafe_code)]

mod chronicle;
mod copier;
pub mod format;
mod join;
mod observe;
mod scribe;
pub mod tally;
mod witness;

pub use chronicle::Chronicle;
pub use observe::{Activity, RankState, Sighting, monotonic_ns, observe, survey};
pub use scribe::Scribe;
pub use witness::{Berth, Testimony, Witness};
