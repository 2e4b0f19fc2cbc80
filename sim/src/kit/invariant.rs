//! The names of what must hold, and the report when one does not.

use std::fmt;

use super::{Breakdown, Rule};

/// What every cutter must do. `docs/testing.md` lists them under these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Invariant {
    /// Any bytes rebuild exactly.
    RoundTrip,
    /// The same input gives the same records.
    Deterministic,
    /// The format's plain reader, given only the earlier records, accepts a record and rebuilds it.
    BackwardReferences,
    /// A record is at most a fixed multiple of its input.
    SizeBound,
    /// A body or record that is already held is answered as a repeat.
    RepeatLandsNothing,
    /// A conflict or an empty id is refused, and later records are as if it had never come.
    ErrorChangesNothing,
    /// A session read back from its records holds the same bodies and goes on.
    Reload,
    /// Damaged or missing records give errors, never wrong bytes.
    DamageIsSafe,
    /// It neither panics nor exits.
    NoCrash,
    /// It answers in time.
    NoHang,
    /// Its answers follow the protocol.
    Protocol,
    /// `provider_body/1`: records equal the reference's.
    EqualsReference,
    /// `provider_body/1`: no body lies behind more than 32 copies.
    DepthBound,
    /// `provider_body/1`: records after a reload are those of a session that never stopped.
    ReloadIsIdentical,
    /// `provider_body/1`: legal records from any writer are read, and unavailable is not damaged.
    ReadsLegalRecords,
    /// `provider_body/1`: a record that breaks a rule is refused.
    RefusesIllegalRecords,
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Which one.
    pub invariant: Invariant,
    /// The script's step, from 0. The closing checks count as the last step.
    pub step: usize,
    /// What was expected and what happened.
    pub detail: String,
    /// The member in which two records differ, and the rule that decides it.
    pub field: Option<(String, Rule)>,
    /// What went wrong, without its numbers. Shrinking keeps this as it is.
    pub(super) cause: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is broken at step {}: {}", self.invariant, self.step + 1, self.detail)
    }
}

impl Breakdown {
    pub(super) fn explain(self) -> (Invariant, String) {
        match self {
            Self::Crashed(how) => (Invariant::NoCrash, format!("crashed: {how}")),
            Self::Hung(how) => (Invariant::NoHang, format!("hung: {how}")),
            Self::Garbled(how) => (Invariant::Protocol, how),
        }
    }
}

/// Shows both sides around the first byte at which they differ.
pub(super) fn first_difference(expected: &[u8], got: &[u8]) -> String {
    let at = expected.iter().zip(got).take_while(|(a, b)| a == b).count();
    let start = at.saturating_sub(40);
    let show = |bytes: &[u8]| bytes.escape_ascii().to_string().replace("\\\"", "\"");
    let around = |bytes: &[u8]| show(&bytes[start..bytes.len().min(at + 40)]);
    format!(
        "first difference at byte {at} (lengths {} and {})\n  expected {}\n  got      {}\n           {}^",
        expected.len(),
        got.len(),
        around(expected),
        around(got),
        " ".repeat(show(&got[start..at]).len()),
    )
}
