//! What the terminal sees. Names and text come from users' data, so all of it passes through here.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};

use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// Whether a character can move the cursor, hide text or reorder it.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// `text` with escapes for all that a terminal would obey, line feeds and tabs aside.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let needs_escape = |c| is_unsafe(c) && !matches!(c, '\n' | '\t');
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars()
        .map(|c| if needs_escape(c) { c.escape_unicode().to_string() } else { c.into() })
        .collect()
}

/// A session's name or a body's id as one harmless word that every command accepts.
pub fn spell_name(name: &str) -> String {
    let mut spelled = String::with_capacity(name.len());
    for (at, c) in name.char_indices() {
        if is_unsafe(c) || c.is_whitespace() || c == '%' || (at == 0 && c == '-') {
            spelled.extend(name[at..at + c.len_utf8()].bytes().map(percent_encode_byte));
        } else {
            spelled.push(c);
        }
    }
    spelled
}

/// The name that an argument spells.
pub fn parse_name(spelled: &str) -> Result<String, &'static str> {
    let name =
        percent_decode_str(spelled).decode_utf8().map_or_else(|_| spelled.into(), Cow::into_owned);
    if name.is_empty() { Err("it must not be empty") } else { Ok(name) }
}

/// Writes a message to stderr. If that is closed, there is nobody to tell.
pub fn say(message: impl Display) {
    writeln!(io::stderr(), "bodycut: {}", harmless(&message.to_string())).ok();
}

pub fn stdout() -> BufWriter<io::StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Writes one line of `--json` output.
pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

pub fn size(bytes: impl TryInto<u64>) -> String {
    indicatif::HumanBytes(bytes.try_into().unwrap_or(u64::MAX)).to_string()
}

/// `1 call`, `2 calls`, `3 bodies`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match (number.try_into().unwrap_or(u64::MAX), noun) {
        (1, _) => format!("1 {noun}"),
        (number, "body") => format!("{number} bodies"),
        (number, _) => format!("{number} {noun}s"),
    }
}

pub fn landed_pct(landed: u64, wire: u64) -> Option<f64> {
    (wire > 0).then(|| 100.0 * landed as f64 / wire as f64)
}

/// Three significant digits.
pub fn percent(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| {
        format!("{value:.*}%", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
    })
}

/// RFC 3339, to the second.
pub fn time(unix_seconds: i64) -> String {
    humantime::format_rfc3339_seconds(instant(unix_seconds.saturating_mul(1_000_000))).to_string()
}

/// RFC 3339, to the millisecond.
pub fn precise_time(unix_micros: i64) -> String {
    humantime::format_rfc3339_millis(instant(unix_micros)).to_string()
}

fn instant(unix_micros: i64) -> std::time::SystemTime {
    const YEAR_9999: i64 = 253_402_300_799_000_000;
    UNIX_EPOCH + Duration::from_micros(unix_micros.clamp(0, YEAR_9999) as u64)
}

/// A bar on stderr, if that is a terminal, over `total` bytes or an unknown number of them.
pub fn progress_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes} {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// Rows for people, or with `--json` one object per line for programs.
pub struct Report {
    out: BufWriter<io::StdoutLock<'static>>,
    /// A heading that starts with `>` is of a column aligned to the right. `None` for JSON.
    headings: Option<Vec<&'static str>>,
    rows: Vec<Vec<String>>,
}

impl Report {
    /// A longer table is printed in several, so that memory stays bounded.
    const MAX_ROWS: usize = 50_000;
    /// One long cell does not widen its whole column.
    const MAX_WIDTH: usize = 60;

    pub fn new(json: bool, headings: &[&'static str]) -> Self {
        Self { out: stdout(), headings: (!json).then(|| headings.into()), rows: Vec::new() }
    }

    pub fn row(
        &mut self,
        object: &impl Serialize,
        cells: impl FnOnce() -> Vec<String>,
    ) -> io::Result<()> {
        if self.headings.is_none() {
            return json_line(&mut self.out, object);
        }
        self.rows.push(cells());
        if self.rows.len() == Self::MAX_ROWS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if let Some(headings) = self.headings.as_ref().filter(|_| !self.rows.is_empty()) {
            let mut rows = vec![
                headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect(),
            ];
            rows.append(&mut self.rows);
            let width = |column: usize| {
                rows.iter().map(|row| row[column].width()).filter(|&w| w <= Self::MAX_WIDTH).max()
            };
            let widths: Vec<_> =
                (0..headings.len()).map(|column| width(column).unwrap_or(0)).collect();
            for row in &rows {
                let mut line = String::new();
                for ((cell, heading), width) in row.iter().zip(headings).zip(&widths) {
                    let padding = " ".repeat(width.saturating_sub(cell.width()));
                    let (left, right) =
                        if heading.starts_with('>') { (&padding, cell) } else { (cell, &padding) };
                    write!(line, "{left}{right}  ").expect("a String takes all text");
                }
                writeln!(self.out, "{}", harmless(line.trim_end()).replace('\n', "\\n"))?;
            }
        }
        self.out.flush()
    }
}

pub fn unix_seconds(time: std::time::SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
}
