//! A running server and traffic for it, which the cost benchmark and the tests share.

pub mod captures;
pub mod server;
pub mod traffic;
pub mod upstream;
