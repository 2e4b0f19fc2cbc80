//! Sessions' names and bodies' ids, which may be any text, as one harmless word each.

use std::borrow::Cow;

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// Whether a character can move a terminal's cursor, hide text or reorder it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// A name with `%XX` for spaces, controls, `%` and a leading `-`.
///
/// ```
/// use bodycut_calls::names::{escape, unescape};
///
/// assert_eq!(escape("my chat"), "my%20chat");
/// assert_eq!(unescape("my%20chat"), "my chat");
/// ```
pub fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for (at, c) in name.char_indices() {
        if is_unsafe(c) || c.is_whitespace() || c == '%' || (at == 0 && c == '-') {
            escaped.extend(name[at..at + c.len_utf8()].bytes().map(percent_encode_byte));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The name that a word stands for.
pub fn unescape(word: &str) -> String {
    percent_decode_str(word).decode_utf8().map_or_else(|_| word.into(), Cow::into_owned)
}
