//! Whole jobs, as a user runs them. They share one binary so that linking stays cheap.

mod building;
mod channels;
mod chaos;
mod checkpoints;
mod endings;
mod fail_points;
mod faults;
mod images;
mod inspect;
mod kills;
mod lab;
mod lammps;
mod libraries;
mod log_limits;
mod mpiexec;
mod netpipe;
mod output;
mod privacy;
mod replay;
mod rounds;
mod snapshots;
mod standard;
mod storm;
mod strategies;
mod usage;
mod wrappers;
