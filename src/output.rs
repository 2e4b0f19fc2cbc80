//! What the terminal sees. Names and text come from users' data, so all of it passes through here.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use bodycut_calls::names::{escape, is_unsafe, unescape};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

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

/// The session's name or body's id that an argument stands for.
pub fn parse_name(word: &str) -> Result<String, &'static str> {
    if word.is_empty() { Err("it must not be empty") } else { Ok(unescape(word)) }
}

/// Writes a message to stderr. If that is closed, there is nobody to tell.
pub fn say(message: impl Display) {
    writeln!(io::stderr(), "bodycut: {}", harmless(&without_passwords(message.to_string()))).ok();
}

/// A URL may be given in the wrong place, and a message then quotes it as a name or a path.
pub fn without_passwords(mut message: String) -> String {
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let url = argument.find("postgres").map_or("", |at| &argument[at..]);
        if url.contains("://") {
            let shown = bodycut_store::Location::new(url).to_string();
            for quoted in [url.into(), url.escape_debug().to_string(), escape(url)] {
                message = message.replace(&quoted, &shown);
            }
        }
    }
    message
}

/// Whether the reader of stdout has left, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Makes what our libraries log come out as messages.
pub fn log_to_stderr() {
    /// It gets each event in one write.
    struct Say;
    impl Write for Say {
        fn write(&mut self, event: &[u8]) -> io::Result<usize> {
            say(String::from_utf8_lossy(event).trim());
            Ok(event.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let logger = tracing_subscriber::fmt().with_writer(|| Say);
    let logger = logger.without_time().with_level(false).with_target(false).finish();
    // The PostgreSQL driver would quote a bad line of .pgpass, with its password.
    let ours = Targets::new().with_target("bodycut", LevelFilter::INFO);
    logger.with(ours).try_init().ok();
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

/// A number for a table.
pub fn number(value: Option<u64>) -> String {
    value.map_or("-".into(), |value| value.to_string())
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

pub fn unix_seconds(time: std::time::SystemTime) -> i64 {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
}
