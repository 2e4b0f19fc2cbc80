//! `provider_body/1`, the record format of Apache SkyWalking AI Sessionizer.
//!
//! [`Reference`] is the cutter. The other items are its steps, for building another one. The
//! specification is `docs/provider-body.md`.

mod chain;
mod check;
mod cutter;
mod ledger;
mod profile;
mod read;
mod spans;
mod write;

pub use chain::{Chain, canonical};
pub use check::{Checked, check_summary};
pub use cutter::{Layout, Reference, copy_length};
pub use ledger::{Entry, Ledger};
pub use profile::Profile;
pub use spans::{Spans, SpansOf};
pub use write::{Copied, Piece, Plan, Unsplittable};

/// A string value becomes a piece when its token, quotes included, is this long.
pub const MIN_PIECE: usize = 1024;
/// The shortest front worth copying.
pub const MIN_COPY: usize = 4096;
/// The most copies that rebuilding a body may have to follow.
pub const MAX_DEPTH: u32 = 32;
/// How many chains a session remembers.
pub const MAX_TIPS: usize = 64;
/// How many tips are tried as the base of a copy.
pub const MAX_CANDIDATES: usize = 9;
/// The deepest part that SkyWalking's server takes. Its line nests three deeper.
pub const MAX_SERVED_NESTING: usize = 253;

const SCHEMA: &str = "provider_body/1";
