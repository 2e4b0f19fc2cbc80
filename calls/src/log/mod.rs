//! Logs.

pub mod input;
