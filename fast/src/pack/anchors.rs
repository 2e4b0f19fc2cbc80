//! Content-defined anchors: positions that the same text picks wherever it stands.

use twox_hash::XxHash3_64;

/// An anchor's key covers this many bytes before it.
pub const WINDOW: usize = 48;
/// About one position in this many is an anchor. The sparse ones are among the dense ones.
pub const DENSE: u64 = 32;
pub const SPARSE: u64 = 256;
/// Keeps a run of one byte, in which every position may qualify, from being all anchors.
const MIN_GAP: usize = 8;

/// So many positions are tested with no branch between them.
const BLOCK: usize = 32;

/// The last anchor of `bytes` that lies after `floor`.
pub fn last(bytes: &[u8], floor: usize, spacing: u64) -> Option<usize> {
    let limit = u64::MAX / spacing;
    let first = (floor + 1).max(WINDOW);
    let is_anchor =
        |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x9e37_79b9_7f4a_7c15) < limit;
    let mut rest = bytes.get(first - 8..)?;
    while let Some((before, block)) = rest.split_last_chunk::<{ BLOCK + 7 }>() {
        let mut end = 0;
        for at in 0..BLOCK {
            let word = block[at..].first_chunk().expect("the block has room");
            end = std::hint::select_unpredictable(is_anchor(word), at + 1, end);
        }
        if end > 0 {
            return Some(first + before.len() + end - 1);
        }
        rest = &rest[..rest.len() - BLOCK];
    }
    Some(first + rest.array_windows().rposition(is_anchor)?)
}

/// Where to look for the anchor before the one at `at`.
pub fn before(at: usize) -> usize {
    at - MIN_GAP
}

/// The key of the [`WINDOW`] bytes before `at`. It is a hint, and never proof of a match.
pub fn key(bytes: &[u8], at: usize) -> u32 {
    XxHash3_64::oneshot(&bytes[at - WINDOW..at]) as u32
}

/// All dense anchors of `bytes`, last first.
pub fn all(bytes: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::successors(last(bytes, 0, DENSE), |&at| last(&bytes[..before(at)], 0, DENSE))
}
