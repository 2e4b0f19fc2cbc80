//! JSON's grammar as a pass that can be resumed after any string or closing bracket.

use bodycut_reference::json::{MAX_NESTING, is_space};

/// A pass over one body. It does not check UTF-8.
pub struct Cursor<'a> {
    pub body: &'a [u8],
    pub at: usize,
    /// For each open container, whether it is an array.
    arrays: Vec<bool>,
}

/// The open containers as the bits of one word, under a leading 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Open(u64);

impl Default for Open {
    fn default() -> Self {
        Self(1)
    }
}

/// What a pass tells its user. In each event the cursor stands just past the token.
pub trait Listener {
    /// A value starts at `start`.
    fn value_starts(&mut self, _cursor: &Cursor, _start: usize) {}
    /// A key that started at `start` ends.
    fn key_ends(&mut self, _cursor: &Cursor, _start: usize) {}
    /// A string value that started at `start` ends.
    fn string_ends(&mut self, _cursor: &Cursor, _start: usize) {}
    /// A value ends. If `is_closed`, no further byte could have been part of it, so the pass can be
    /// resumed from here.
    fn value_ends(&mut self, cursor: &mut Cursor, is_closed: bool);
}

impl<'a> Cursor<'a> {
    /// A cursor at the start of `body`, or just past a closed value.
    pub fn new(body: &'a [u8], at: usize, open: Open) -> Self {
        let mut cursor = Self { body, at, arrays: Vec::new() };
        cursor.jump(at, open);
        cursor
    }

    pub fn jump(&mut self, at: usize, Open(bits): Open) {
        self.at = at;
        self.arrays.clear();
        self.arrays.extend((0..bits.ilog2()).rev().map(|level| bits >> level & 1 == 1));
    }

    pub fn depth(&self) -> usize {
        self.arrays.len()
    }

    /// `None` if they are too many for a word.
    pub fn open(&self) -> Option<Open> {
        self.arrays
            .iter()
            .try_fold(1u64, |bits, &array| Some(bits.checked_mul(2)? + u64::from(array)))
            .map(Open)
    }

    /// Reads to the end, and says whether the body is one JSON value.
    pub fn finish(mut self, listener: &mut impl Listener) -> bool {
        self.document(listener).is_some()
    }

    /// This and the methods below return `None` at the first byte that is not JSON.
    fn document(&mut self, listener: &mut impl Listener) -> Option<()> {
        if self.at == 0 {
            self.descend(listener)?;
        }
        while let Some(&in_array) = self.arrays.last() {
            match (self.next_byte()?, in_array) {
                (b',', true) => self.descend(listener)?,
                (b',', false) => {
                    self.key(listener)?;
                    self.descend(listener)?;
                }
                (b']', true) | (b'}', false) => {
                    self.arrays.pop();
                    listener.value_ends(self, true);
                }
                _ => return None,
            }
        }
        self.next_byte().is_none().then_some(())
    }

    /// Opens containers until it has read a scalar, or stands before the end of an empty one.
    fn descend(&mut self, listener: &mut impl Listener) -> Option<()> {
        loop {
            let first = self.next_byte()?;
            let start = self.at - 1;
            listener.value_starts(self, start);
            match first {
                b'{' | b'[' => {
                    (self.arrays.len() < MAX_NESTING).then_some(())?;
                    self.arrays.push(first == b'[');
                    let next = self.next_byte()?;
                    self.at -= 1;
                    if matches!(next, b'}' | b']') {
                        return Some(());
                    }
                    if first == b'{' {
                        self.key(listener)?;
                    }
                    continue;
                }
                b'"' => {
                    self.at = string_end(self.body, self.at)?;
                    listener.string_ends(self, start);
                }
                _ => self.at = start + bare_scalar_len(&self.body[start..])?,
            }
            listener.value_ends(self, first == b'"');
            return Some(());
        }
    }

    fn key(&mut self, listener: &mut impl Listener) -> Option<()> {
        (self.next_byte()? == b'"').then_some(())?;
        let start = self.at - 1;
        self.at = string_end(self.body, self.at)?;
        listener.key_ends(self, start);
        (self.next_byte()? == b':').then_some(())
    }

    /// Takes the next byte that is not whitespace.
    fn next_byte(&mut self) -> Option<u8> {
        loop {
            let byte = *self.body.get(self.at)?;
            self.at += 1;
            if !is_space(byte) {
                return Some(byte);
            }
        }
    }
}

/// The offset just past the closing quote of the string whose text starts at `at`.
fn string_end(body: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += plain_len(body.get(at..)?);
        match body[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                at += 6
            }
            _ => return None,
        }
    }
}

/// How many bytes come before the first quote, backslash or control, found eight at a time.
fn plain_len(text: &[u8]) -> usize {
    const EACH: u64 = u64::MAX / 0xff;
    // Sets a byte's top bit if it is under `limit`. Only bytes after the first such can be wrong.
    let under = |word: u64, limit: u64| word.wrapping_sub(EACH * limit) & !word & (EACH * 0x80);
    let (words, rest) = text.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let stops =
            under(word, 0x20) | under(word ^ (EACH * 0x22), 1) | under(word ^ (EACH * 0x5c), 1);
        if stops != 0 {
            return index * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

/// The length of the number, `true`, `false` or `null` that `text` starts with.
fn bare_scalar_len(text: &[u8]) -> Option<usize> {
    if let Some(word) =
        ["true", "false", "null"].iter().find(|word| text.starts_with(word.as_bytes()))
    {
        return Some(word.len());
    }
    let is = |at: usize, options: &[u8]| text.get(at).is_some_and(|byte| options.contains(byte));
    let digits_from = |at: usize| {
        let count = text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    };
    let mut at = usize::from(is(0, b"-"));
    at = if is(at, b"0") { at + 1 } else { digits_from(at)? };
    if is(at, b".") {
        at = digits_from(at + 1)?;
    }
    if is(at, b"eE") {
        at = digits_from(at + 1 + usize::from(is(at + 1, b"+-")))?;
    }
    Some(at)
}
