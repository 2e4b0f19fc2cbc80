//! Looking into JSON without parsing all of it.
//!
//! Real bodies hold lone surrogates, `NaN` and integers of any size, and what is stored must be the
//! sender's own bytes. So a value here is just its slice, found by brackets and quotes.

use std::fmt::Write as _;

/// Below this depth, [`Json::canonical`] leaves values as they were written.
const CANONICAL_DEPTH: usize = 64;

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

    /// Whether it is one value whose brackets and quotes all close.
    pub fn is_whole(self) -> bool {
        Extent::default().feed(self.0) == Some(self.0.len())
    }

    /// An object's keys and values, up to any fault.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut values = self.inside(b"{");
        std::iter::from_fn(move || Some((values.next()?, values.next()?)))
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

    /// A string's text. Bytes that are not UTF-8, as those of a lone surrogate, are spelled `\xNN`.
    pub fn string(self) -> Option<String> {
        self.0.starts_with(b"\"").then_some(())?;
        let bytes = serde_json::from_slice::<serde_bytes::ByteBuf>(self.0).ok()?.into_vec();
        Some(String::from_utf8(bytes).unwrap_or_else(|error| escaped(error.as_bytes())))
    }

    /// A string's text, or any other value as it was written. Empty for null.
    pub fn text(self) -> String {
        self.string()
            .unwrap_or_else(|| if self.is_null() { String::new() } else { escaped(self.0) })
    }

    /// A whole number.
    pub fn number(self) -> Option<u64> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }

    /// One spelling for values that mean the same: keys sorted, one way of escaping, no spaces and no
    /// cache markers. Numbers stay as they were written.
    pub fn canonical(self) -> String {
        let mut out = String::new();
        self.write(&mut out, 0, false);
        out
    }

    /// [`canonical`](Self::canonical), on indented lines.
    pub fn pretty(self) -> String {
        let mut out = String::new();
        self.write(&mut out, 0, true);
        out
    }

    /// An object's members by their decoded keys, less any cache marker.
    pub(crate) fn sorted_members(self) -> Vec<(String, Self)> {
        let mut members: Vec<_> = self
            .members()
            .filter(|(key, _)| !key.is("cache_control"))
            .map(|(key, value)| (key.text(), value))
            .collect();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members
    }

    fn write(self, out: &mut String, depth: usize, is_pretty: bool) {
        let (items, brackets): (Vec<_>, _) = match self.0.first() {
            Some(b'{') if depth < CANONICAL_DEPTH => (
                self.sorted_members().into_iter().map(|(key, value)| (Some(key), value)).collect(),
                ['{', '}'],
            ),
            Some(b'[') if depth < CANONICAL_DEPTH => {
                (self.elements().map(|value| (None, value)).collect(), ['[', ']'])
            }
            _ => {
                return out.push_str(
                    &self.string().map_or_else(|| escaped(self.0), |text| quoted(&text)),
                );
            }
        };
        let new_line = |out: &mut String, depth: usize| {
            out.extend(is_pretty.then(|| format!("\n{}", "  ".repeat(depth))))
        };
        out.push(brackets[0]);
        for (index, (key, value)) in items.iter().enumerate() {
            out.extend((index > 0).then_some(','));
            new_line(out, depth + 1);
            out.extend(key.as_deref().map(|key| quoted(key) + if is_pretty { ": " } else { ":" }));
            value.write(out, depth + 1, is_pretty);
        }
        if !items.is_empty() {
            new_line(out, depth);
        }
        out.push(brackets[1]);
    }
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
        write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())
            .expect("a String takes all text");
        text
    })
}

pub(crate) fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b',' | b':')
}

/// Finds the end of the value that starts with the first byte it is fed.
#[derive(Default)]
pub(crate) struct Extent {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Extent {
    /// How many of `bytes` belong to the value, or `None` if it may go on after them.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.is_in_string && !self.is_escaped {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])?;
            }
            let byte = *bytes.get(at)?;
            at += 1;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.is_in_string,
                b'"' if self.is_in_string && self.depth == 0 => return Some(at),
                b'"' => self.is_in_string = !self.is_in_string,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Some(at),
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                _ if self.depth == 0 && (is_separator(byte) || matches!(byte, b'}' | b']')) => {
                    return Some(at - 1);
                }
                _ => {}
            }
        }
    }
}
