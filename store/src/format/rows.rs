//! What each kind of row holds. They are spelled with postcard, so the order of fields is the format.

use serde::{Deserialize, Serialize};

use super::keys::{self, Id};
use super::records::id_number;

/// Where a session is found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub tenant: String,
    pub name: String,
}

impl Address {
    pub fn new(tenant: &str, name: &str) -> Self {
        Self { tenant: tenant.into(), name: name.into() }
    }

    pub fn key(&self) -> crate::backend::Key {
        keys::header(&self.tenant, &self.name)
    }
}

/// A session's totals, and its last pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub id: Id,
    pub bodies: u64,
    pub wire: u64,
    /// The highest id that is a number.
    pub last_number: u64,
    /// In Unix seconds.
    pub updated: i64,
    /// How many pools came before the last. Each has a row of its own.
    pub closed_pools: u32,
    pub pool: Pool,
    /// What a reader has worked out from just these bodies, or nothing.
    pub index: Vec<u8>,
}

impl Header {
    /// Counts one more body, in its last pool.
    pub fn count(&mut self, id: &str, len: usize) {
        self.index.clear();
        self.bodies += 1;
        self.wire += len as u64;
        self.last_number = self.last_number.max(id_number(id).unwrap_or(0));
        self.pool.longest_kib = self.pool.longest_kib.max((len >> 10) as u32);
    }
}

/// One `pack/1` session: a run of records, and the text that they add.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// It owns its blocks. A session's first pool has the session's id.
    pub id: Id,
    pub last_serial: u32,
    /// The length of its longest body, in KiB.
    pub longest_kib: u32,
    /// Whether it has a row that offers it for packing.
    pub is_offered: bool,
    /// Once it is closed, the block with the hashes of its ids.
    pub ids: Option<u32>,
    pub pieces: Vec<Piece>,
}

impl Pool {
    pub fn new(id: Id) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn bodies(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bodies as usize).sum()
    }

    pub fn text_len(&self) -> usize {
        text_len(&self.pieces)
    }

    /// Where its *tail* starts: the pieces after the last one that is packed.
    pub fn tail_start(&self) -> usize {
        let is_packed = |piece: &Piece| matches!(piece.home, Home::Packed(_));
        self.pieces.iter().rposition(is_packed).map_or(0, |last| last + 1)
    }
}

pub fn text_len(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.text_len as usize).sum()
}

/// A pool's next records and next text, which need not belong to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub bodies: u32,
    pub text_len: u32,
    pub home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    Own(Own),
    Packed(Packed),
}

/// A block of the pool's own, which holds the piece's records, if it has any, and then its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Own {
    pub serial: u32,
    pub stored: u32,
    pub level: u8,
    /// If it has records, how much text they add.
    pub new_len: Option<u32>,
}

/// A member of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packed {
    pub segment: Id,
    pub member: u32,
    /// About how many bytes it added there, before compression.
    pub weight: u32,
}

/// Pieces of many pools, cut against each other and compressed together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub last_serial: u32,
    pub members: u32,
    /// A bit for each member that was removed.
    pub removed: Vec<u8>,
    /// That of the members that are left.
    pub weight: u64,
    /// By [`Stream`].
    pub streams: [Vec<Block>; 3],
}

/// A segment's runs of bytes. Each has something of every member, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Layout,
    Records,
    Text,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Layout, Self::Records, Self::Text];
}

/// A stretch of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// `None` if it is all zeros, and is not stored.
    pub serial: Option<u32>,
    pub len: u32,
    pub stored: u32,
    pub level: u8,
}

impl Segment {
    pub fn blocks(&self, stream: Stream) -> &[Block] {
        &self.streams[stream as usize]
    }

    pub fn len(&self, stream: Stream) -> usize {
        self.blocks(stream).iter().map(|block| block.len as usize).sum()
    }

    /// The serial of a new block.
    pub fn next_serial(&mut self, stream: Stream) -> u32 {
        self.last_serial += 1;
        if stream == Stream::Text { self.last_serial } else { self.last_serial | keys::NOT_TEXT }
    }

    pub fn stored(&self) -> u64 {
        self.streams.iter().flatten().map(|block| u64::from(block.stored)).sum()
    }

    pub fn is_removed(&self, member: u32) -> bool {
        self.removed.get(member as usize / 8).is_some_and(|byte| byte >> (member % 8) & 1 == 1)
    }

    pub fn mark_removed(&mut self, packed: Packed) {
        if !self.is_removed(packed.member) {
            let byte = packed.member as usize / 8;
            self.removed.resize(self.removed.len().max(byte + 1), 0);
            self.removed[byte] |= 1 << (packed.member % 8);
            self.weight = self.weight.saturating_sub(packed.weight.into());
        }
    }
}

/// Offers a pool's tail for packing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub address: Address,
    pub session: Id,
    /// The pool's number in its session.
    pub number: u32,
}

/// A session that is gone, and whose bytes are still to be erased.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tombstone {
    pub tenant: String,
    pub header: Header,
}

/// The latest note under a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NoteRow {
    pub session: Id,
    pub value: Vec<u8>,
}
