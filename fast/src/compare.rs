//! Measuring how far two byte strings agree, at the speed of `memcmp`.

/// Long enough to hide the cost of calling `memcmp`, short enough to search again by words.
const STRIDE: usize = 512;

/// The length of the longest front that `a` and `b` share.
///
/// ```
/// assert_eq!(bodycut_fast::common_prefix(b"history", b"histogram"), 5);
/// ```
pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let at = equal_blocks::<STRIDE>(a.as_chunks().0.iter(), b.as_chunks().0.iter());
    let at = at + equal_blocks::<16>(a[at..].as_chunks().0.iter(), b[at..].as_chunks().0.iter());
    at + a[at..].iter().zip(&b[at..]).take_while(|(a, b)| a == b).count()
}

/// The length of the longest end that `a` and `b` share.
///
/// ```
/// assert_eq!(bodycut_fast::common_suffix(b"history", b"story"), 5);
/// ```
pub fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    fn backwards<const N: usize>(bytes: &[u8], skip: usize) -> impl Iterator<Item = &[u8; N]> {
        bytes[..bytes.len() - skip].as_rchunks().1.iter().rev()
    }
    let at = equal_blocks::<STRIDE>(backwards(a, 0), backwards(b, 0));
    let at = at + equal_blocks::<16>(backwards(a, at), backwards(b, at));
    at + equal_blocks::<1>(backwards(a, at), backwards(b, at))
}

fn equal_blocks<'a, const N: usize>(
    a: impl Iterator<Item = &'a [u8; N]>,
    b: impl Iterator<Item = &'a [u8; N]>,
) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count() * N
}
