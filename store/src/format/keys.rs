//! The key of each kind of value. A row's key starts with a letter for its kind.

use std::ops::Range;

use bodycut_reference::pack::varint;
use twox_hash::XxHash3_128;
use uuid::Uuid;

use crate::DEFAULT_TENANT;
use crate::backend::Key;

/// A session, a pool or a segment. All come from one counter, and none is used twice.
pub type Id = u64;

/// A block's key is its owner's id, and then this many bits for its serial number.
const SERIAL_BITS: u32 = 20;
/// An owner takes nothing more once it has had this many blocks, which leaves room for upkeep.
pub const MAX_SERIAL: u32 = 1 << (SERIAL_BITS - 1);

/// The serials of a segment's layout and records have this bit, so that one range fetches them all.
pub const NOT_TEXT: u32 = 1 << (SERIAL_BITS - 1);

pub const HEADER: u8 = b'S';
pub const NAME: u8 = b'N';
pub const NOTE: u8 = b'K';
pub const OPEN_SEGMENT: u8 = b'O';
pub const CLOSED_POOL: u8 = b'P';
pub const UNPACKED: u8 = b'U';
pub const SEGMENT: u8 = b'G';
pub const TOMBSTONE: u8 = b'T';
pub const LAST_ID: u8 = b'C';
pub const DAMAGE_COUNT: u8 = b'D';

pub fn block(owner: Id, serial: u32) -> u64 {
    assert!(serial >> SERIAL_BITS == 0, "an owner is closed long before this");
    owner << SERIAL_BITS | u64::from(serial)
}

/// An owner's blocks that have a higher serial.
pub fn blocks_after(owner: Id, serial: u32) -> Range<u64> {
    block(owner, serial) + 1..block(owner + 1, 0)
}

pub fn blocks_of(owner: Id) -> Range<Key> {
    Key::Block(block(owner, 0))..Key::Block(block(owner + 1, 0))
}

pub fn all_blocks() -> Range<Key> {
    Key::Block(0)..Key::Block(i64::MAX as u64)
}

pub fn all_rows() -> Range<Key> {
    Key::Row(Vec::new())..Key::Row(vec![u8::MAX])
}

/// The rows whose keys start with `prefix`. UTF-8 has no byte 0xff, and nor has an id's length.
pub fn under(prefix: &[u8]) -> Range<Key> {
    let mut end = prefix.to_vec();
    if let [kind] = &mut end[..] {
        *kind += 1;
    } else {
        end.push(u8::MAX);
    }
    Key::Row(prefix.into())..Key::Row(end)
}

/// Whether writers to different sessions read this, so that none of them may lock it.
pub fn is_common(key: &Key) -> bool {
    match key {
        Key::Row(key) => matches!(key.first(), Some(&(SEGMENT | OPEN_SEGMENT | DAMAGE_COUNT))),
        Key::Block(_) => true,
    }
}

pub fn single(kind: u8) -> Key {
    Key::Row(vec![kind])
}

/// How a tenant's keys of one kind start. The default tenant's name is not spelled out.
pub fn prefix(kind: u8, tenant: &str) -> Vec<u8> {
    let mut key = vec![kind];
    if tenant == DEFAULT_TENANT {
        key.push(0);
    } else {
        varint::write(tenant.len() as u64 + 1, &mut key);
        key.extend(tenant.as_bytes());
    }
    key
}

/// The tenant of a key that starts with a [`prefix`], and the rest of it.
pub fn split_tenant(key: &Key) -> Option<(&str, &[u8])> {
    let Key::Row(key) = key else { return None };
    let mut rest = key.get(1..)?;
    let tenant = match varint::read(&mut rest)? {
        0 => DEFAULT_TENANT,
        len => str::from_utf8(rest.split_off(..usize::try_from(len - 1).ok()?)?).ok()?,
    };
    Some((tenant, rest))
}

/// Appends a number so that keys sort by it: its length, and then its bytes from the top.
fn with_number(mut key: Vec<u8>, number: u64) -> Vec<u8> {
    let bytes = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    key.push(bytes.len() as u8);
    key.extend(bytes);
    key
}

pub fn by_id(kind: u8, id: Id) -> Key {
    Key::Row(with_number(vec![kind], id))
}

/// The id in a key from [`by_id`].
pub fn id_in(key: &Key) -> Id {
    let Key::Row(key) = key else { return 0 };
    key.iter().skip(2).fold(0, |id, &byte| id << 8 | Id::from(byte))
}

pub fn header(tenant: &str, name: &str) -> Key {
    let mut key = prefix(HEADER, tenant);
    key.extend(name.as_bytes());
    Key::Row(key)
}

pub fn name(tenant: &str, session: Id) -> Key {
    Key::Row(with_number(prefix(NAME, tenant), session))
}

pub fn closed_pool(session: Id, number: u32) -> Key {
    Key::Row(with_number(with_number(vec![CLOSED_POOL], session), number.into()))
}

pub fn open_segment(tenant: &str) -> Key {
    Key::Row(prefix(OPEN_SEGMENT, tenant))
}

/// A UUID keeps its order, since most begin with their time, and so land on few pages. Any other
/// key is hashed, to keep the row small.
pub fn note(tenant: &str, kind: u8, key: &[u8]) -> Key {
    let mut row = prefix(NOTE, tenant);
    row.push(kind);
    match Uuid::try_parse_ascii(key) {
        Ok(uuid) if uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes() == key => {
            row.extend(uuid.as_bytes());
        }
        _ => row.extend(&XxHash3_128::oneshot(key).to_le_bytes()[..12]),
    }
    Key::Row(row)
}
