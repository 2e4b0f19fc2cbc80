//! What is right: the [`Cutter`] contract and the plain code that defines bodycut's formats.
//!
//! Nothing here is tuned. Faster implementations are judged against it.
//!
//! ```
//! use bodycut_reference::{Body, Cutter, Outcome, provider_body::Reference};
//!
//! let mut writer = Reference::default();
//! let body = Body::request("1", br#"{"messages":["hello"]}"#);
//! let Outcome::Landed(record) = writer.cut(&body)? else { unreachable!() };
//! assert_eq!(writer.cut(&body)?, Outcome::Repeat);
//!
//! let mut reader = Reference::default();
//! reader.add(record)?;
//! assert_eq!(reader.rebuilt("1")?, body.bytes);
//! # Ok::<(), bodycut_reference::Error>(())
//! ```

mod contract;
mod digest;
pub mod json;
pub mod pack;
pub mod provider_body;
pub mod sd;

pub use bytes::Bytes;
pub use contract::{Added, Body, Cutter, Error, Keys, Labels, MAX_BODY, Outcome};
pub use digest::Digest;
