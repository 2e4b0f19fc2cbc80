//! Finding where a JSON value ends, without reading it.

use wide::u8x16;

use crate::json::is_separator;

/// Finds the end of the value that starts with the first byte it is fed, by brackets and quotes.
#[derive(Debug, Default)]
pub struct Extent {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    line_feed_ends_string: bool,
}

impl Extent {
    /// One for which no string spans lines, so that a stray quote does not swallow later values.
    pub fn within_lines() -> Self {
        Self { line_feed_ends_string: true, ..Self::default() }
    }

    /// How many of `bytes` belong to the value, or `None` if it may go on after them.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.is_in_string {
                at += self.end_of_string(&bytes[at..])?;
                self.is_in_string = false;
                if self.depth == 0 {
                    return Some(at);
                }
            }
            let byte = *bytes.get(at)?;
            at += 1;
            match byte {
                b'"' => self.is_in_string = true,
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

    /// Text is full of escapes, so it looks for quotes alone, and then at the backslashes before each.
    fn end_of_string(&mut self, bytes: &[u8]) -> Option<usize> {
        let start = usize::from(self.is_escaped);
        let rest = bytes.get(start..).filter(|_| !bytes.is_empty())?;
        let is_escaped =
            |at: usize| rest[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        self.is_escaped = false;
        // Most strings are keys and other short words.
        if let Some(first) = rest.first_chunk()
            && let stops = lanes(first, b'"') | lanes(first, b'\\') | lanes(first, b'\n')
            && let at @ ..LANES = stops.trailing_zeros() as usize
            && first[at] == b'"'
        {
            return Some(start + at + 1);
        }
        let (blocks, last) = rest.as_chunks();
        let mut padded = [0; BLOCK];
        for number in 0..=blocks.len() {
            let block = blocks.get(number).unwrap_or_else(|| {
                padded[..last.len()].copy_from_slice(last);
                &padded
            });
            let mut found = positions(block, b'"');
            if found != 0 {
                // One backslash alone before a quote settles it, and that is how most are.
                let backslashes = positions(block, b'\\');
                found &= !(backslashes << 1 & !(backslashes << 2) & !0b11);
            }
            if self.line_feed_ends_string {
                found |= positions(block, b'\n');
            }
            while found != 0 {
                let at = number * BLOCK + found.trailing_zeros() as usize;
                if rest[at] == b'\n' {
                    return Some(start + at);
                } else if !is_escaped(at) {
                    return Some(start + at + 1);
                }
                found &= found - 1;
            }
        }
        self.is_escaped = is_escaped(rest.len());
        None
    }
}

/// Quotes are too close together in most text for a call of `memchr` each.
const BLOCK: usize = 64;
pub(crate) const LANES: usize = 16;

/// A bit for each place in a block that has `byte`.
#[inline]
fn positions(block: &[u8; BLOCK], byte: u8) -> u64 {
    let parts = block.as_chunks().0.iter().enumerate();
    parts.fold(0, |bits, (number, part)| bits | lanes(part, byte) << (LANES * number))
}

/// The same for as many bytes as one instruction compares.
#[inline]
pub(crate) fn lanes(bytes: &[u8; LANES], byte: u8) -> u64 {
    u8x16::from_array(*bytes).simd_eq(u8x16::splat(byte)).to_bitmask().into()
}

#[cfg(test)]
mod tests {
    use bodycut_sim::Rng;

    use super::*;

    #[test]
    fn a_string_ends_where_a_plain_scan_ends_it_however_it_is_fed() {
        for seed in bodycut_sim::seeds(0..2000) {
            let mut rng = Rng::new(seed);
            let pieces: [&[u8]; 6] =
                [b"a", b"some plain words", br"\\", br#"\""#, br"\n", br#"\\\""#];
            let mut text = vec![b'"'];
            (0..rng.below(80)).for_each(|_| text.extend(*rng.pick(&pieces)));
            let end = text.len() + 1;
            text.extend(br#"","next""#);
            let mut extent = Extent::default();
            let mut at = 0;
            let found = loop {
                let len = rng.below(150).min(text.len() - at);
                match extent.feed(&text[at..at + len]) {
                    Some(len) => break at + len,
                    None => at += len,
                }
                assert!(at < end);
            };
            assert_eq!(found, end);
        }
    }
}
