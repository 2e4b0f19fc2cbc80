//! Splitting a log into its bodies, a buffer at a time. Only framing is ever dropped.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use bodycut_prompt::{Extent, Json};
use bodycut_reference::MAX_BODY;

use super::framing::{self, Framing};
use super::{har, kind, text};

/// Small enough that a read is still in the cache when it is searched.
const READ: usize = 128 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// Some bodies in one buffer.
#[derive(Default)]
pub struct Chunk {
    buffer: Vec<u8>,
    ranges: Vec<Range<usize>>,
    /// In an archive, each body's response, with its status.
    answers: Vec<Option<(u16, Vec<u8>)>>,
    pub notices: Vec<Notice>,
}

/// The response that an archive holds for a request.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub status: u16,
    pub bytes: &'a [u8],
}

impl Chunk {
    pub fn bodies(&self) -> impl Iterator<Item = (&[u8], Option<Answer<'_>>)> {
        self.ranges.iter().enumerate().map(|(index, range)| {
            let answer = self.answers.get(index).and_then(Option::as_ref);
            let answer = answer.map(|(status, bytes)| Answer { status: *status, bytes });
            (&self.buffer[range.clone()], answer)
        })
    }

    /// Drops the first `count` bodies.
    pub fn skip(&mut self, count: usize) {
        self.ranges.drain(..count);
        self.answers.drain(..count.min(self.answers.len()));
    }

    /// Empties it for another use, unless its buffer is too large to keep around.
    pub fn recycle(self) -> Vec<u8> {
        if self.buffer.len() <= 32 << 20 { self.buffer } else { Vec::new() }
    }
}

/// Part of a log that did not become a body.
pub enum Notice {
    /// It ends in something that may still be being written.
    Pending(String),
    Refused(String),
    /// The rest cannot be read.
    Unreadable(String),
}

pub struct Splitter {
    reader: Box<dyn Read + Send>,
    framing: Framing,
    /// Holds `filled` bytes of input, of which `searched` end no body. The rest is spare room.
    buffer: Vec<u8>,
    filled: usize,
    searched: usize,
    is_at_end: bool,
    /// How many lines or values have ended.
    ended: u64,
    /// The line in progress is too long, and is being thrown away.
    is_discarding: bool,
    /// The value in progress.
    value: Option<Extent>,
    is_in_array: bool,
    exchanges: std::vec::IntoIter<har::Exchange>,
}

impl Splitter {
    pub fn new(raw: impl Read + Send + 'static, kind: &str, buffer: Vec<u8>) -> Result<Self> {
        let mut splitter = Self {
            reader: Box::new(text(raw)?),
            framing: Framing::Lines,
            buffer,
            filled: 0,
            searched: 0,
            is_at_end: false,
            ended: 0,
            is_discarding: false,
            value: None,
            is_in_array: false,
            exchanges: Default::default(),
        };
        splitter.framing = loop {
            splitter.read()?;
            if let Some(framing) =
                framing::detect(kind, &splitter.buffer[..splitter.filled], splitter.is_at_end)?
            {
                break framing;
            }
        };
        Ok(splitter)
    }

    /// The next bodies, as soon as there are any. `spare` gives a buffer to go on reading in.
    pub fn next(&mut self, spare: impl FnOnce() -> Vec<u8>) -> Result<Option<Chunk>> {
        if self.is_at_end && self.filled == 0 && self.exchanges.len() == 0 {
            return Ok(None);
        }
        let mut chunk = Chunk::default();
        let taken = loop {
            let taken = match self.framing {
                Framing::Lines => self.split_lines(&mut chunk),
                Framing::Values | Framing::Array => self.split_values(&mut chunk)?,
                Framing::Har => return self.split_har(),
            };
            if taken > 0 || self.is_at_end {
                break taken;
            }
            self.read()?;
        };
        let rest = &self.buffer[taken..self.filled];
        let mut spare = spare();
        spare.resize(spare.len().max(rest.len()), 0);
        spare[..rest.len()].copy_from_slice(rest);
        self.filled = rest.len();
        self.searched -= taken;
        chunk.buffer = std::mem::replace(&mut self.buffer, spare);
        Ok(Some(chunk))
    }

    pub fn into_buffer(self) -> Vec<u8> {
        Chunk { buffer: self.buffer, ..Chunk::default() }.recycle()
    }

    fn read(&mut self) -> Result<()> {
        self.buffer.resize(self.buffer.len().max(self.filled + READ), 0);
        let len = loop {
            match self.reader.read(&mut self.buffer[self.filled..self.filled + READ]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.filled += len;
        self.is_at_end = len == 0;
        Ok(())
    }

    /// This and `split_values` return how much of the buffer they are done with.
    fn split_lines(&mut self, chunk: &mut Chunk) -> usize {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.buffer[self.searched..self.filled])
            .map(|end| self.searched + end)
        {
            self.ended += 1;
            if !std::mem::take(&mut self.is_discarding) {
                add(chunk, "line", self.ended, unframed(&self.buffer, start..end));
            }
            start = end + 1;
        }
        self.searched = self.filled;
        let last = unframed(&self.buffer, start..self.filled);
        if self.is_discarding {
            return self.filled;
        } else if last.len() > MAX_BODY {
            self.is_discarding = true;
        } else if !self.is_at_end {
            return start;
        } else if !last.is_empty() && !is_complete(&self.buffer[last.clone()]) {
            let line = self.ended + 1;
            chunk.notices.push(Notice::Pending(format!(
                "line {line} has no line feed and is not complete JSON"
            )));
            return self.filled;
        }
        add(chunk, "line", self.ended + 1, last);
        self.filled
    }

    fn split_values(&mut self, chunk: &mut Chunk) -> Result<usize> {
        let mut taken = 0;
        while let Some(end) = self.end_of_value(&mut taken) {
            let value = &mut self.buffer[taken..end];
            if [&b"//"[..], b"/*", b"#"].iter().any(|comment| value.starts_with(comment)) {
                // The values before it land first.
                if !chunk.ranges.is_empty() {
                    self.searched = taken;
                    return Ok(taken);
                }
                bail!("a comment stands after value {}; remove it", self.ended);
            }
            self.ended += 1;
            let len = to_line_feeds(value);
            add(chunk, "value", self.ended, taken..taken + len);
            taken = end;
        }
        let value = self.ended + 1;
        let open = self.filled - taken;
        ensure!(open <= MAX_BODY, "value {value} is over the limit of 256 MiB, or never ends");
        if self.is_at_end && open > 0 {
            let why = format!("value {value} is not complete after {open} bytes");
            chunk.notices.push(Notice::Pending(why));
            return Ok(self.filled);
        }
        Ok(taken)
    }

    /// Moves `start` past what lies between values. Values are found by their brackets and quotes
    /// alone, so a broken one is still kept.
    fn end_of_value(&mut self, start: &mut usize) -> Option<usize> {
        while self.value.is_none() {
            match self.buffer[..self.filled].get(*start)? {
                b'[' if self.framing == Framing::Array && !self.is_in_array => {
                    self.is_in_array = true
                }
                b']' => self.is_in_array = false,
                b',' | b' ' | b'\t' | b'\r' | b'\n' | b'\x0c' => {}
                _ => {
                    self.value = Some(Extent::within_lines());
                    break;
                }
            }
            *start += 1;
            self.searched = *start;
        }
        let unsearched = &self.buffer[self.searched..self.filled];
        let Some(len) = self.value.as_mut()?.feed(unsearched) else {
            self.searched = self.filled;
            return None;
        };
        self.value = None;
        // A stray bracket or colon is a value by itself.
        self.searched = (self.searched + len).max(*start + 1);
        Some(self.searched)
    }

    /// A HAR is read in one go, and its bodies are then handed out a few at a time.
    fn split_har(&mut self) -> Result<Option<Chunk>> {
        let mut chunk = Chunk::default();
        if !self.is_at_end || self.filled > 0 {
            let bodies = har::read(self.buffer[..self.filled].chain(&mut self.reader))?;
            self.exchanges = bodies.exchanges.into_iter();
            self.filled = 0;
            self.is_at_end = true;
            if bodies.elsewhere > 0 {
                chunk.notices.push(Notice::Refused(format!(
                    "{} of its bodies are in other files, and were not cut; record it with its content embedded",
                    bodies.elsewhere
                )));
            }
        }
        while chunk.buffer.len() < READ
            && let Some(exchange) = self.exchanges.next()
        {
            let start = chunk.buffer.len();
            chunk.buffer.extend(&exchange.request);
            self.ended += 1;
            add(&mut chunk, "request", self.ended, start..start + exchange.request.len());
            if chunk.answers.len() < chunk.ranges.len() {
                chunk.answers.push(exchange.response);
            }
        }
        Ok(Some(chunk))
    }
}

/// Turns each line end into a line feed, and returns the new length. In JSON a raw carriage return
/// can only be a line end, or the start of one.
fn to_line_feeds(value: &mut [u8]) -> usize {
    let Some(first) = memchr::memchr(b'\r', value) else { return value.len() };
    let mut len = first;
    for at in first..value.len() {
        if !value[at..].starts_with(b"\r\n") {
            value[len] = if value[at] == b'\r' { b'\n' } else { value[at] };
            len += 1;
        }
    }
    len
}

fn add(chunk: &mut Chunk, unit: &str, number: u64, range: Range<usize>) {
    if range.len() > MAX_BODY {
        chunk.notices.push(Notice::Refused(format!(
            "{unit} {number} is over the limit of 256 MiB, and was not cut"
        )));
    } else if !range.is_empty() {
        chunk.ranges.push(range);
    }
}

/// A line without its carriage return, or a byte order mark left by joining logs. Empty if blank.
fn unframed(buffer: &[u8], Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    if buffer[start..end].starts_with(BOM) {
        start += BOM.len();
    }
    end -= usize::from(buffer[start..end].ends_with(b"\r"));
    if buffer[start..end].trim_ascii_start().is_empty() { start..start } else { start..end }
}

/// A number is never known to be complete, since more digits could follow.
fn is_complete(line: &[u8]) -> bool {
    Json::new(line).is_valid() && !line.last().is_some_and(u8::is_ascii_digit)
}

/// Whether a file is one JSON object, pretty-printed or named `.json`, and so no log.
pub fn is_one_body(path: &Path) -> Result<bool> {
    let kind = kind(path);
    let mut splitter = Splitter::new(File::open(path)?, &kind, Vec::new())?;
    if splitter.framing != Framing::Values && (splitter.framing != Framing::Lines || kind != "json")
    {
        return Ok(false);
    }
    let mut found = 0;
    while let Some(chunk) = splitter.next(Vec::new)? {
        found += chunk.ranges.len() + 2 * chunk.notices.len();
        if found > 1 {
            break;
        }
    }
    Ok(found == 1)
}
