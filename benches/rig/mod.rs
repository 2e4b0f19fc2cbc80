//! A running server and traffic for it, which the cost benchmark and the tests share.

pub mod captures;
pub mod cluster;
#[path = "../../store/tests/store/database.rs"]
pub mod database;
pub mod relay;
pub mod server;
pub mod traffic;
pub mod upstream;
