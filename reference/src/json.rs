//! JSON at the level of raw tokens, which is where `provider_body/1` is defined.

use std::ops::Range;

/// The most arrays and objects that may be open at once.
pub const MAX_NESTING: usize = 10_000;

/// Whether `byte` is one of JSON's four whitespace bytes.
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// Whether `text` is exactly one value, nested at most [`MAX_NESTING`] deep.
pub fn is_valid(text: &str) -> bool {
    // Skipping a value checks only its grammar, so lone surrogates and huge numbers pass.
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        && nesting(text.as_bytes()) <= MAX_NESTING
}

/// The ranges of the tokens of valid JSON: strings with their quotes, other scalars, punctuation.
///
/// ```
/// let tokens: Vec<_> = bodycut_reference::json::tokens(br#"["a", 12]"#).collect();
/// assert_eq!(tokens, [0..1, 1..4, 4..5, 6..8, 8..9]);
/// ```
pub fn tokens(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_punctuation = |byte| matches!(byte, b'{' | b'}' | b'[' | b']' | b',' | b':');
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + json[end..].iter().position(|&byte| !is_space(byte))?;
        end = start + 1;
        if json[start] == b'"' {
            loop {
                end += memchr::memchr2(b'"', b'\\', &json[end..])? + 1;
                if json[end - 1] == b'"' {
                    break;
                }
                end += 1;
            }
        } else if !is_punctuation(json[start]) {
            end += json[end..].iter().take_while(|&&b| !is_space(b) && !is_punctuation(b)).count();
        }
        Some(start..end)
    })
}

/// The most arrays and objects that valid JSON has open at once.
pub fn nesting(json: &[u8]) -> usize {
    let (mut open, mut most) = (0, 0);
    for token in tokens(json) {
        match json[token.start] {
            b'{' | b'[' => open += 1,
            b'}' | b']' => open -= 1,
            _ => {}
        }
        most = most.max(open);
    }
    most
}

/// The text of a valid string token. A surrogate escape without its partner becomes U+FFFD.
pub fn unquote(token: &str) -> String {
    let mut rest = &token[1..token.len() - 1];
    let mut text = String::with_capacity(rest.len());
    while let Some(escape) = rest.find('\\') {
        text.push_str(&rest[..escape]);
        rest = &rest[escape..];
        let mut units = Vec::new();
        while let Some(digits) = rest.strip_prefix("\\u") {
            units.push(u16::from_str_radix(&digits[..4], 16).expect("a valid token"));
            rest = &digits[4..];
        }
        if units.is_empty() {
            text.push(match rest.as_bytes()[1] {
                b'b' => '\u{8}',
                b't' => '\t',
                b'n' => '\n',
                b'f' => '\u{c}',
                b'r' => '\r',
                other => other.into(),
            });
            rest = &rest[2..];
        }
        text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }
    text + rest
}

/// The two ways in which the format writes a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// Escapes quotes, backslashes, controls, U+2028 and U+2029.
    Plain,
    /// Also escapes `<`, `>` and `&`.
    Guarded,
}

impl Spelling {
    /// Appends UTF-8 `text` to `out` as a string token.
    pub fn write(self, text: &[u8], out: &mut Vec<u8>) {
        let escape = |out: &mut Vec<u8>, code: u16| out.extend(format!("\\u{code:04x}").bytes());
        out.push(b'"');
        let mut rest = text;
        while let Some(&byte) = rest.split_off_first() {
            match byte {
                b'"' | b'\\' => out.extend([b'\\', byte]),
                0x08 => out.extend(b"\\b"),
                b'\t' => out.extend(b"\\t"),
                b'\n' => out.extend(b"\\n"),
                0x0c => out.extend(b"\\f"),
                b'\r' => out.extend(b"\\r"),
                ..0x20 => escape(out, byte.into()),
                b'<' | b'>' | b'&' if self == Self::Guarded => escape(out, byte.into()),
                0xe2 if matches!(rest, [0x80, 0xa8 | 0xa9, ..]) => {
                    escape(out, if rest[1] == 0xa8 { 0x2028 } else { 0x2029 });
                    rest = &rest[2..];
                }
                _ => out.push(byte),
            }
        }
        out.push(b'"');
    }

    /// `text` as a string token.
    pub fn quote(self, text: &str) -> String {
        let mut token = Vec::new();
        self.write(text.as_bytes(), &mut token);
        String::from_utf8(token).expect("escaping keeps UTF-8")
    }
}
