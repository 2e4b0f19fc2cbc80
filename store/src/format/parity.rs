//! The checksum and parity on every stored value, which find damage and mend a little of it.
//!
//! A value is its payload, a checksum of that and of its key, and one *stripe* of parity: the XOR
//! of all stripes before it. Damage no longer than a stripe shows there as it is, but for which
//! stripe it is in. The checksum says which.

use twox_hash::XxHash3_64;

use crate::backend::Key;

const STRIPES: usize = 256;
const CHECKSUM: usize = 4;

/// The stripe of a value that has `stored_len` bytes in all. Rows are many and small.
fn stripe_len(key: &Key, stored_len: usize) -> usize {
    let least = if let Key::Block(_) = key { 8 } else { 1 };
    (stored_len / STRIPES).max(least)
}

fn checksum(key: &Key, payload: &[u8]) -> [u8; CHECKSUM] {
    let seed = match key {
        Key::Row(bytes) => XxHash3_64::oneshot(bytes),
        Key::Block(number) => *number,
    };
    (XxHash3_64::oneshot_with_seed(seed, payload) as u32).to_le_bytes()
}

fn is_sound(key: &Key, checked: &[u8]) -> bool {
    checked.split_last_chunk().is_some_and(|(payload, sum)| checksum(key, payload) == *sum)
}

fn xor(into: &mut [u8], bytes: &[u8]) {
    for (into, byte) in into.iter_mut().zip(bytes) {
        *into ^= byte;
    }
}

/// The value that stores `payload` under `key`.
pub fn protect(key: &Key, mut payload: Vec<u8>) -> Vec<u8> {
    payload.extend(checksum(key, &payload));
    let mut len = stripe_len(key, payload.len());
    while len < stripe_len(key, payload.len() + len) {
        len += 1;
    }
    let mut parity = vec![0; len];
    for stripe in payload.chunks(len) {
        xor(&mut parity, stripe);
    }
    payload.extend(parity);
    payload
}

/// The payload of a stored value, and whether it had to be mended. `None` if that cannot be done.
pub fn open(key: &Key, mut stored: Vec<u8>) -> Option<(Vec<u8>, bool)> {
    let len = stripe_len(key, stored.len());
    let mut difference = stored.split_off(stored.len().checked_sub(len)?);
    for stripe in stored.chunks(len) {
        xor(&mut difference, stripe);
    }
    let is_damaged = difference.iter().any(|&byte| byte != 0);
    let is_whole = is_sound(key, &stored) || is_damaged && mend(key, &mut stored, difference);
    if !is_whole {
        return None;
    }
    stored.truncate(stored.len() - CHECKSUM);
    Some((stored, is_damaged))
}

fn mend(key: &Key, checked: &mut [u8], mut difference: Vec<u8>) -> bool {
    // The damage may run from the end of one stripe into the next. It starts after the longest gap.
    let len = difference.len();
    let spoiled: Vec<_> = (0..len).filter(|&at| difference[at] != 0).collect();
    let before = spoiled.iter().cycle().skip(spoiled.len() - 1);
    let gaps = spoiled.iter().zip(before).map(|(at, before)| ((at + len - before) % len, *at));
    let (_, start) = gaps.max().unwrap_or_default();
    difference.rotate_left(start);
    for at in (start..checked.len()).step_by(len) {
        xor(&mut checked[at..], &difference);
        if is_sound(key, checked) {
            return true;
        }
        xor(&mut checked[at..], &difference);
    }
    false
}

/// The key, one bit away from `key`, under which a row's value is sound.
pub fn mend_key(key: &[u8], stored: &[u8]) -> Option<Key> {
    // A name can be of any length, and the search takes its square.
    if key.len() > 1024 {
        return None;
    }
    (0..8 * key.len()).find_map(|bit| {
        let mut other = key.to_vec();
        other[bit / 8] ^= 1 << (bit % 8);
        let other = Key::Row(other);
        let checked = stored.get(..stored.len().checked_sub(stripe_len(&other, stored.len()))?)?;
        is_sound(&other, checked).then_some(other)
    })
}

#[cfg(test)]
mod tests {
    use bodycut_sim::Rng;

    use super::*;

    #[test]
    fn every_flipped_bit_is_mended_at_every_length() {
        for key in [Key::Row(b"row".into()), Key::Block(7)] {
            for len in (0..40).chain(500..520).chain([2290, 2291, 2292, 2293, 2300]) {
                let payload = Rng::new(len).bytes(len as usize);
                let stored = protect(&key, payload.clone());
                assert_eq!(open(&key, stored.clone()), Some((payload.clone(), false)));
                for at in (0..stored.len()).step_by(1 + len as usize / 100) {
                    let mut spoiled = stored.clone();
                    spoiled[at] ^= 1 << (at % 8);
                    assert_eq!(open(&key, spoiled), Some((payload.clone(), true)), "{len}, {at}");
                }
            }
        }
    }

    #[test]
    fn half_a_stripe_is_mended_wherever_it_lies_and_more_is_refused() {
        let (key, payload) = (Key::Block(1), Rng::new(1).bytes(25_600));
        let stored = protect(&key, payload.clone());
        assert_eq!(stored.len(), 25_600 + 4 + 100);
        for (at, len, is_mended) in
            [(0, 50, true), (180, 50, true), (999, 2, true), (500, 300, false)]
        {
            let mut spoiled = stored.clone();
            spoiled[at..at + len].fill(0);
            assert_eq!(open(&key, spoiled), is_mended.then(|| (payload.clone(), true)), "{at}");
        }
        assert_eq!(open(&Key::Block(2), stored), None);
    }

    #[test]
    fn a_flipped_bit_in_a_key_is_found() {
        let key = Key::Row(b"name".into());
        let stored = protect(&key, b"value".into());
        assert_eq!(mend_key(b"nbme", &stored), None);
        assert_eq!(mend_key(b"ncme", &stored), Some(key));
    }
}
