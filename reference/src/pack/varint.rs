//! Unsigned LEB128 numbers, and byte strings that start with their length in one.
//!
//! Readers take from the front of `input`, and return `None` if it ends too soon.

/// Appends `number`.
pub fn write(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Takes a number of at most nine bytes, which is any under 2^63.
pub fn read(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let byte = *input.split_off_first()?;
        number += u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Appends `number` in zigzag form: 0, -1, 1, -2 become 0, 1, 2, 3.
pub fn write_signed(number: i64, out: &mut Vec<u8>) {
    write(((number << 1) ^ (number >> 63)) as u64, out);
}

/// Takes a number in zigzag form.
pub fn read_signed(input: &mut &[u8]) -> Option<i64> {
    read(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Appends the length of `bytes`, and then them.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Takes a length, and then that many bytes.
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read(input)?.try_into().ok()?;
    input.split_off(..len)
}
