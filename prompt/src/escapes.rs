//! Undoing JSON's escapes.

use crate::extent::{LANES, lanes};

/// Appends `text` with its escapes undone. Whatever is no escape stays as it is, a lone surrogate
/// too, and it returns whether there was nothing of that kind.
pub fn unescape(text: &[u8], out: &mut Vec<u8>) -> bool {
    let mut is_regular = true;
    let (mut from, mut to) = (0, out.len());
    // No escape is shorter than what it stands for.
    out.resize(to + text.len(), 0);
    while from < text.len() {
        let plain = copy_plain(&text[from..], &mut out[to..]);
        from += plain;
        to += plain;
        let (meant, len) = match text[from..] {
            [] => break,
            [_, b'n', ..] => ('\n', 2),
            [_, b't', ..] => ('\t', 2),
            [_, b'r', ..] => ('\r', 2),
            [_, b'b', ..] => ('\x08', 2),
            [_, b'f', ..] => ('\x0c', 2),
            [_, byte @ (b'"' | b'\\' | b'/'), ..] => (byte.into(), 2),
            _ => character(&text[from..]).unwrap_or(('\\', 1)),
        };
        is_regular &= len > 1;
        from += len;
        to += meant.encode_utf8(&mut out[to..]).len();
    }
    out.truncate(to);
    is_regular
}

/// Copies at least all before the first backslash, and returns how much that is. Code has an escape
/// every few words, which is too often for a call of `memchr` and a copy each.
#[inline]
fn copy_plain(text: &[u8], out: &mut [u8]) -> usize {
    let mut at = 0;
    while let Some(step) = text[at..].first_chunk() {
        out[at..at + LANES].copy_from_slice(step);
        let found = lanes(step, b'\\');
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += LANES;
    }
    out[at..text.len()].copy_from_slice(&text[at..]);
    text[at..].iter().position(|&byte| byte == b'\\').map_or(text.len(), |more| at + more)
}

/// The character of one or two `\uXXXX`, and how many bytes they take.
fn character(text: &[u8]) -> Option<(char, usize)> {
    let unit = |escape: &[u8]| {
        let add = |unit: u16, &digit: &u8| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
        escape.strip_prefix(b"\\u")?.iter().try_fold(0, add)
    };
    let meant = char::decode_utf16(text.chunks_exact(6).take(2).map_while(unit)).next()?.ok()?;
    Some((meant, 6 * meant.len_utf16()))
}

#[cfg(test)]
mod tests {
    use bodycut_sim::Rng;

    use super::*;

    #[test]
    fn it_agrees_with_a_json_parser() {
        let pieces = [
            "a",
            "é→",
            "seventeen letters",
            r"\\",
            r#"\""#,
            r"\n",
            r"\t",
            r"\r",
            r"\b",
            r"\f",
            r"\/",
            r"\u003C",
            r"\u2192",
            r"\ud83d\ude00",
            r"\ud83d",
            r"\u+123",
            r"\x",
        ];
        for seed in bodycut_sim::seeds(0..3000) {
            let mut rng = Rng::new(seed);
            let usable = &pieces[..pieces.len() - rng.below(4)];
            let text: String = (0..rng.below(12)).map(|_| *rng.pick(usable)).collect();
            let mut out = b"kept".to_vec();
            let ours = unescape(text.as_bytes(), &mut out).then_some(out);
            let theirs = serde_json::from_str::<String>(&format!("\"kept{text}\"")).ok();
            assert_eq!(ours, theirs.map(String::into_bytes), "{text}");
        }
    }
}
