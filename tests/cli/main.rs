//! The command, end to end.

mod access;
mod captures;
mod conform;
mod crashes;
mod deliveries;
mod harness;
mod history;
mod logs;
mod receiver;
#[path = "../../benches/rig/mod.rs"]
mod rig;
mod sd_files;
mod store;
