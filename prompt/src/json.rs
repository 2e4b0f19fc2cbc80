//! Looking into JSON without parsing all of it.
//!
//! Real bodies hold lone surrogates, `NaN` and integers of any size, and what is stored must be the
//! sender's own bytes. So a value here is just its slice, found by brackets and quotes.

use std::borrow::Cow;
use std::fmt::Write as _;

use serde::de::IgnoredAny;

use crate::Extent;
use crate::escapes::unescape;
use crate::ignored::is_one_of;

/// Below this depth, values are left as they were written.
const RESPELLED_DEPTH: usize = 64;

/// Members that providers put into the prompt with their keys in the order given.
const ORDERED: [&str; 16] = [
    "parameters",
    "parameters_json_schema",
    "properties",
    "schema",
    "input_schema",
    "output_schema",
    "response_schema",
    "response_json_schema",
    "input_examples",
    "input",
    "args",
    "arguments",
    "output",
    "response",
    "json",
    "value",
];

/// The order in which an object's keys are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyOrder {
    Kept,
    Sorted,
    /// Sorted, except within schemas, arguments and results.
    AsProvidersSee,
}

/// The bytes of one value. Whatever is missing or malformed reads as nothing.
///
/// ```
/// let run = bodycut_prompt::Json::new(br#"{"extra": {"n": 12345678901234567890, "s": "\u00e9"}}"#);
/// assert_eq!(run.get("extra").get("n").bytes(), b"12345678901234567890");
/// assert_eq!(run.get("extra").get("s").string().unwrap(), "é");
/// assert!(run.get("inputs").get("messages").is_null());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// The value in `bytes`, less any whitespace and byte order mark around it.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii())
    }

    /// The value as it was written.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether it is `null` or missing.
    pub fn is_null(self) -> bool {
        matches!(self.0, b"" | b"null")
    }

    /// Whether it starts as an object.
    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Whether it starts as an array.
    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    /// Whether it starts as a string.
    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    /// Whether it is `true`.
    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    /// Whether it is null, `""`, `[]` or `{}`.
    pub fn is_empty(self) -> bool {
        match self.0 {
            [b'[', inner @ .., b']'] | [b'{', inner @ .., b'}'] => inner.trim_ascii().is_empty(),
            other => self.is_null() || other == b"\"\"",
        }
    }

    /// Whether it is one value whose brackets and quotes all close.
    pub fn is_whole(self) -> bool {
        Extent::default().feed(self.0) == Some(self.0.len())
    }

    /// Whether it is one value by JSON's grammar.
    pub fn is_valid(self) -> bool {
        serde_json::from_slice::<IgnoredAny>(self.0).is_ok()
    }

    /// An object's keys and values, up to any fault.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut values = self.inside(b"{");
        std::iter::from_fn(move || Some((values.next()?, values.next()?)))
    }

    /// An object's keys and values, if they are all that is in it. This takes one pass.
    pub fn all_members(self) -> Option<Vec<(Self, Self)>> {
        let members: Vec<_> = self.members().collect();
        let end = match members.last() {
            Some((_, value)) => self.0.element_offset(value.0.last()?)? + 1,
            None => 1,
        };
        let [b'{', ..] = self.0 else { return None };
        let [between @ .., b'}'] = &self.0[end..] else { return None };
        between.iter().all(|&byte| is_separator(byte)).then_some(members)
    }

    /// An array's elements, up to any fault.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.inside(b"[")
    }

    fn inside(self, open: &[u8]) -> impl Iterator<Item = Self> + use<'a> {
        let mut rest = self.0.strip_prefix(open).unwrap_or_default();
        std::iter::from_fn(move || {
            rest = &rest[rest.iter().position(|&byte| !is_separator(byte))?..];
            let len = Extent::default().feed(rest).filter(|&len| len > 0)?;
            rest.split_off(..len).map(Self)
        })
    }

    /// The first member called `key`.
    pub fn get(self, key: &str) -> Self {
        self.members().find(|(name, _)| name.is(key)).map(|(_, value)| value).unwrap_or_default()
    }

    /// The members called `keys`, in one pass.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut values = [Self::default(); N];
        for (name, value) in self.members() {
            if let Some(index) = keys.iter().position(|key| name.is(key)) {
                values[index] = value;
            }
        }
        values
    }

    /// The first element.
    pub fn first(self) -> Self {
        self.elements().next().unwrap_or_default()
    }

    /// `self`, or `other` if that is null.
    pub fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    /// Whether it is the string `text`, written without escapes.
    pub fn is(self, text: &str) -> bool {
        matches!(self.0, [b'"', inner @ .., b'"'] if inner == text.as_bytes())
    }

    /// The bytes that a string stands for. A lone surrogate is three bytes that are not UTF-8.
    pub fn unquoted(self) -> Option<Vec<u8>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        let mut bytes = Vec::new();
        if unescape(inner, &mut bytes) {
            return Some(bytes);
        }
        serde_json::from_slice::<serde_bytes::ByteBuf>(self.0).ok().map(|bytes| bytes.into_vec())
    }

    /// A string's text. A lone surrogate is spelled `\uXXXX`, and a byte that is not UTF-8 `\xNN`.
    pub fn string(self) -> Option<String> {
        match self.plain() {
            Some(text) => Some(text.into()),
            None => Some(escaped(&self.unquoted()?)),
        }
    }

    /// The text of a string that has no escapes.
    pub(crate) fn plain(self) -> Option<&'a str> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        // Most are keys, for which this is quicker than `memchr`.
        if inner.contains(&b'\\') { None } else { simdutf8::basic::from_utf8(inner).ok() }
    }

    /// [`text`](Self::text), mostly with no copy.
    pub(crate) fn word(self) -> Cow<'a, str> {
        self.plain().map_or_else(|| self.text().into(), Cow::Borrowed)
    }

    /// A string's text, or any other value as it was written. Empty for null.
    pub fn text(self) -> String {
        if self.is_null() {
            return String::new();
        }
        self.string().unwrap_or_else(|| escaped(self.0))
    }

    /// A whole number.
    pub fn number(self) -> Option<u64> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }

    /// The value on indented lines. What is not valid JSON stays as it was written.
    pub fn pretty(self) -> String {
        self.respell(KeyOrder::Kept, true)
    }

    /// The value with no spaces and one way of escaping. Numbers stay as they were written, and so
    /// does all of a value that is not valid JSON.
    pub(crate) fn compact(self, order: KeyOrder) -> String {
        self.respell(order, false)
    }

    fn respell(self, order: KeyOrder, is_pretty: bool) -> String {
        if !self.is_valid() {
            return escaped(self.0);
        }
        let mut writer = Writer { out: String::with_capacity(self.0.len()), is_pretty };
        writer.value(self, order, 0);
        writer.out
    }
}

struct Writer {
    out: String,
    is_pretty: bool,
}

impl Writer {
    fn value(&mut self, value: Json, order: KeyOrder, depth: usize) {
        if depth >= RESPELLED_DEPTH {
            self.out += &escaped(value.0);
        } else if value.is_object() {
            self.object(value, order, depth);
        } else if value.is_array() {
            self.out.push('[');
            let mut count = 0;
            for element in value.elements() {
                self.start_item(count, depth + 1);
                self.value(element, order, depth + 1);
                count += 1;
            }
            self.close(']', count, depth);
        } else {
            self.scalar(value);
        }
    }

    fn object(&mut self, object: Json, order: KeyOrder, depth: usize) {
        let mut members: Vec<_> = object.members().collect();
        if order != KeyOrder::Kept {
            members.sort_by_cached_key(|(key, _)| key.word());
        }
        self.out.push('{');
        for (index, &(key, value)) in members.iter().enumerate() {
            self.start_item(index, depth + 1);
            self.scalar(key);
            self.out += if self.is_pretty { ": " } else { ":" };
            let is_ordered = order == KeyOrder::AsProvidersSee && is_ordered(&key.word());
            self.value(value, if is_ordered { KeyOrder::Kept } else { order }, depth + 1);
        }
        self.close('}', members.len(), depth);
    }

    fn scalar(&mut self, value: Json) {
        // Any other escape is the one that it would be given.
        if !has_other_spelling(value.0)
            && let Ok(text) = simdutf8::basic::from_utf8(value.0)
        {
            self.out += text;
            return;
        }
        match value.unquoted().map(String::from_utf8) {
            Some(Ok(text)) => self.out += &quoted(&text),
            _ => self.out += &escaped(value.0),
        }
    }

    fn start_item(&mut self, index: usize, depth: usize) {
        if index > 0 {
            self.out.push(',');
        }
        self.new_line(depth);
    }

    fn close(&mut self, bracket: char, items: usize, depth: usize) {
        if items > 0 {
            self.new_line(depth);
        }
        self.out.push(bracket);
    }

    fn new_line(&mut self, depth: usize) {
        if self.is_pretty {
            self.out.push('\n');
            self.out += &"  ".repeat(depth);
        }
    }
}

/// Whether it may have `\u` or `\/`.
fn has_other_spelling(bytes: &[u8]) -> bool {
    // With no early end, this is done many bytes at a time.
    let pairs = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    pairs.fold(false, |found, (&first, &next)| {
        found | (first == b'\\') & ((next == b'u') | (next == b'/'))
    })
}

/// Whether the order of keys within this member reaches the model.
pub(crate) fn is_ordered(key: &str) -> bool {
    is_one_of(key, &ORDERED)
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

/// The bytes as text, with escapes for those that are not UTF-8.
pub fn escaped(mut bytes: &[u8]) -> String {
    if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    while let Some(chunk) = bytes.utf8_chunks().next() {
        text += chunk.valid();
        bytes = &bytes[chunk.valid().len()..];
        let written = match *bytes {
            [] => break,
            [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, ..] => {
                bytes = &bytes[3..];
                write!(text, "\\ud{:03x}", u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f))
            }
            [byte, ..] => {
                bytes = &bytes[1..];
                write!(text, "\\x{byte:02x}")
            }
        };
        written.expect("a String takes all text");
    }
    text
}

pub(crate) fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b',' | b':')
}
