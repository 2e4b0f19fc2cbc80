//! Times as RFC 3339 text.

use jiff::Timestamp;

/// To the second.
pub fn from_seconds(unix_seconds: i64) -> String {
    format!("{:.0}", timestamp(unix_seconds.saturating_mul(1_000_000)))
}

/// To the millisecond.
pub fn from_micros(unix_micros: i64) -> String {
    format!("{:.3}", timestamp(unix_micros))
}

/// The present, in microseconds since 1970.
pub fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

pub(crate) fn timestamp(unix_micros: i64) -> Timestamp {
    Timestamp::from_microsecond(unix_micros.max(0)).unwrap_or(Timestamp::MAX)
}
