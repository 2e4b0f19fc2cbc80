//! The contestants and the workloads of the cutter comparison, which both benchmarks run.

pub mod contestants;
pub mod workloads;
