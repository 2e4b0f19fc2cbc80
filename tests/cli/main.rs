//! The command, end to end.

mod access;
mod calls;
mod captures;
mod cases;
mod conform;
mod copy;
mod crashes;
mod deliveries;
mod disks;
mod exchanges;
mod export;
mod fleet;
mod grep;
mod harness;
mod history;
mod logs;
mod migration;
mod operating;
mod otlp;
mod postgres;
mod proxy;
mod receiver;
#[path = "../../benches/rig/mod.rs"]
mod rig;
mod run;
mod sd_files;
mod store;
mod traces;
