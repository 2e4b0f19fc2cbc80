//! The bytes of format 2, with no I/O. `docs/store-format.md` describes them.

pub mod block;
pub mod keys;
pub mod parity;
pub mod records;
pub mod rows;

/// Decodes any bytes as a stored value, a block and a pool's records, and checks what the decoders
/// promise. This is the body of a fuzz target.
///
/// # Panics
///
/// If a decoder does, or breaks a promise.
#[doc(hidden)]
pub fn check_decoders(bytes: &[u8]) {
    let key = crate::backend::Key::Block(1);
    parity::open(&key, bytes.to_vec());
    // No mutation would keep a checksum right, so the input is also protected and then spoiled.
    let mut stored = parity::protect(&key, bytes.to_vec());
    let seed = bodycut_reference::pack::content_hash(bytes) as usize;
    let at = (seed >> 3) % stored.len();
    stored[at] ^= 1 << (seed % 8);
    assert_eq!(parity::open(&key, stored), Some((bytes.to_vec(), true)));

    block::decode(bytes).ok();
    assert_eq!(block::decode(&block::encode(bytes, block::LOOSE)).ok().as_deref(), Some(bytes));
    postcard::from_bytes::<rows::Header>(bytes).ok();
    postcard::from_bytes::<rows::Segment>(bytes).ok();
    records::Layout::parse(bytes);

    let Some(columns) = records::Columns::parse(bytes) else { return };
    assert_eq!(records::Columns::parse(&columns.to_bytes()).as_ref(), Some(&columns));
    let mut catalog = records::Catalog::default();
    let mut index = bodycut_fast::pack::Index::default();
    catalog.read(&columns, 0, |ops| records::push_or_lose(&mut index, ops));
    assert_eq!(catalog.entries.len(), index.bodies());
    columns.notes().for_each(drop);
}
