//! Times as RFC 3339 text.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};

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

/// An age such as `2h`, a date, or an RFC 3339 time, in Unix seconds. With no offset it is in UTC.
pub fn parse_start(text: &str) -> Result<i64, String> {
    if let Ok(age) = humantime::parse_duration(text) {
        return Ok((now() / 1_000_000).saturating_sub_unsigned(age.as_secs()));
    }
    let in_utc = || format!("{}Z", text.parse::<DateTime>()?).parse();
    let time = text.parse::<Timestamp>().or_else(|_| in_utc());
    time.map(Timestamp::as_second).map_err(|_| {
        "it must be an age like 2h, a date like 2027-01-31, or a time like 2027-01-31T09:00:00Z"
            .into()
    })
}

/// Likewise, but a date stands for its last second.
pub fn parse_end(text: &str) -> Result<i64, String> {
    let is_date = text.parse::<Date>().is_ok_and(|date| date.to_string() == text);
    parse_start(text).map(|start| if is_date { start + 86_399 } else { start })
}

pub(crate) fn timestamp(unix_micros: i64) -> Timestamp {
    Timestamp::from_microsecond(unix_micros.max(0)).unwrap_or(Timestamp::MAX)
}
