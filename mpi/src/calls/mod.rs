//! The functions of the MPI standard, one module for each section of the table.

#![allow(clippy::too_many_arguments, reason = "the standard chose the parameters")]

pub mod attribute;
pub mod buffered;
pub mod cartesian;
pub mod collective;
pub mod comm_constructor;
pub mod communicator;
pub mod conversion;
pub mod datatype;
pub mod environment;
pub mod errhandler;
pub mod error_code;
pub mod generalized;
pub mod graph;
pub mod group;
pub mod info;
pub mod lifecycle;
pub mod operation;
pub mod pack;
pub mod partitioned;
pub mod point;
pub mod probe;
pub mod reduction;
pub mod request;
pub mod session;
pub mod status;
pub mod type_constructor;
pub mod type_lookup;
