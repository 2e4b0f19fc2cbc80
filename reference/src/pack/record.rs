//! How a record is spelled. What its operations mean is each decoder's business.

use std::hash::Hasher;

use twox_hash::XxHash3_64;

use super::varint;
use crate::{Error, MAX_BODY};

/// XXH3-64 of a body.
pub fn content_hash(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// The [`content_hash`] of a body that lies in pieces.
pub fn content_hash_of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = XxHash3_64::new();
    pieces.into_iter().for_each(|piece| hasher.write(piece));
    hasher.finish()
}

/// The checksum of a record: XXH3-64 of its id, seeded with its body's [`content_hash`].
pub fn checksum(id: &str, content_hash: u64) -> u64 {
    XxHash3_64::oneshot_with_seed(content_hash, id.as_bytes())
}

/// One stretch of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The next of the record's new bytes.
    New {
        /// How many.
        len: u64,
    },
    /// A range of the pool, which by now holds this record's new bytes too.
    Pool {
        /// Where it starts.
        from: u64,
        /// Its length.
        len: u64,
    },
    /// A range of an earlier body.
    Body {
        /// How many records back that body is; 1 is the one before.
        back: u64,
        /// Where the range starts there, less where it starts here.
        shift: i64,
        /// Where it ends.
        extent: Extent,
    },
}

/// The end of a range of an earlier body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// After this many bytes.
    Len(u64),
    /// This many bytes before that body's end.
    AllBut(u64),
}

impl Op {
    /// Appends a count and that many operations.
    pub fn write_all(ops: &[Self], out: &mut Vec<u8>) {
        varint::write(ops.len() as u64, out);
        for op in ops {
            match *op {
                Self::New { len } => varint::write(len * 4, out),
                Self::Pool { from, len } => {
                    varint::write(len * 4 + 1, out);
                    varint::write(from, out);
                }
                Self::Body { back, shift, extent } => {
                    match extent {
                        Extent::Len(len) => varint::write(len * 4 + 2, out),
                        Extent::AllBut(len) => varint::write(len * 4 + 3, out),
                    }
                    varint::write(back, out);
                    varint::write_signed(shift, out);
                }
            }
        }
    }

    /// Takes what [`write_all`](Self::write_all) wrote, in place of the contents of `ops`.
    pub fn read_all(input: &mut &[u8], ops: &mut Vec<Self>) -> Option<()> {
        ops.clear();
        for _ in 0..varint::read(input)? {
            let tag = varint::read(input)?;
            let len = Some(tag / 4).filter(|&len| len <= MAX_BODY as u64)?;
            ops.push(match tag % 4 {
                0 => Self::New { len },
                1 => Self::Pool { len, from: varint::read(input)? },
                kind => Self::Body {
                    back: varint::read(input)?,
                    shift: varint::read_signed(input)?,
                    extent: if kind == 2 { Extent::Len(len) } else { Extent::AllBut(len) },
                },
            });
        }
        Some(())
    }

    /// How many new bytes `ops` take.
    pub fn new_len(ops: &[Self]) -> u64 {
        ops.iter().map(|op| if let Self::New { len } = op { *len } else { 0 }).sum()
    }
}

/// A record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The body's id.
    pub id: &'a str,
    /// The body's stretches, in order.
    pub ops: Vec<Op>,
    /// See [`checksum`].
    pub checksum: u64,
    /// What it appends to the pool.
    pub new: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads a whole record.
    pub fn parse(mut input: &'a [u8]) -> Result<Self, Error> {
        let mut read = || {
            let id =
                str::from_utf8(varint::read_bytes(&mut input)?).ok().filter(|id| !id.is_empty())?;
            let mut ops = Vec::new();
            Op::read_all(&mut input, &mut ops)?;
            let (checksum, new) = input.split_first_chunk()?;
            let is_whole = Op::new_len(&ops) == new.len() as u64;
            is_whole.then_some(Self { id, ops, checksum: u64::from_le_bytes(*checksum), new })
        };
        read().ok_or_else(|| Error::damaged("a record", "it is cut short or is not pack/1"))
    }

    /// The record's bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        varint::write_bytes(self.id.as_bytes(), &mut out);
        Op::write_all(&self.ops, &mut out);
        [&out, &self.checksum.to_le_bytes()[..], self.new].concat()
    }
}
