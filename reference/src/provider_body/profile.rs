//! The ways in which writers of the format differ.

/// Whose records to write. Every profile reads them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// SkyWalking before 0.5.0: a request has no `call` on its record.
    Early,
    /// SkyWalking as of 2026-09-23.
    #[default]
    Matched,
    /// SkyWalking today: no `why` or `run` in the manifest, and deep parts are left out.
    Current,
    /// [`Matched`](Self::Matched), except that a body with a part too deep for SkyWalking's server
    /// is written whole. This is for files, since it loses nothing.
    Served,
}
