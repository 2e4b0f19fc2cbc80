//! Reading a store of format 1, for its migration. `docs/store-format.md` describes that format.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bodycut_fast::pack::Index;
use bodycut_reference::pack::{Op, checksum, content_hash, varint};
use rusqlite::types::Value;
use rusqlite::{Connection, Params, Row};

use crate::error::unless_damaged;
use crate::{Labels, Result};

/// A first block's zstd prefix is another pool's first text, in a chain of at most three.
const MAX_DONORS: u32 = 3;
/// No block has more text or records than this, and no column is longer.
const MAX_LEN: usize = 1 << 30;

pub struct Format1(Arc<Mutex<Connection>>);

pub struct Session {
    pub id: i64,
    pub tenant: String,
    pub name: String,
    pub bodies: u64,
    pub wire: u64,
    pub updated: i64,
}

/// How much of a log had landed in a session.
pub struct Source {
    pub path: Vec<u8>,
    pub is_home: bool,
    pub bodies: u64,
    pub digest: u64,
}

pub struct Record {
    pub id: String,
    pub labels: Labels,
    checksum: u64,
    place: usize,
}

/// A pool with all of its text. What is damaged is missing, or is zeros.
#[derive(Default)]
pub struct Pool {
    /// By session.
    pub records: HashMap<i64, Vec<Record>>,
    index: Index,
    text: Vec<u8>,
}

impl Pool {
    /// Replaces the contents of `out` with a body, and says whether that matches its checksum.
    pub fn read(&self, record: &Record, out: &mut Vec<u8>) -> bool {
        out.clear();
        for span in self.index.spans(record.place) {
            out.extend_from_slice(self.text.get(span).unwrap_or_default());
        }
        checksum(&record.id, content_hash(out)) == record.checksum
    }

    /// Stops at the first record that cannot be read.
    fn add_records(&mut self, mut catalog: &[u8], count: usize) -> Option<()> {
        let names = decompress(varint::read_bytes(&mut catalog)?, &[])?;
        let all_ops = decompress(varint::read_bytes(&mut catalog)?, &[])?;
        let (mut names, mut all_ops, mut ops) = (&names[..], &all_ops[..], Vec::new());
        for checksum in catalog.as_chunks().0.iter().take(count) {
            let place = self.index.bodies();
            let session = varint::read(&mut names)? as i64;
            let id = match varint::read_bytes(&mut names)? {
                [] => (place as i64).checked_add(varint::read_signed(&mut names)?)?.to_string(),
                text => str::from_utf8(text).ok()?.into(),
            };
            let labels = match varint::read_bytes(&mut names)? {
                json @ [b'{', ..] => serde_json::from_slice(json).ok()?,
                role => Labels::new(str::from_utf8(role).ok()?, ""),
            };
            Op::read_all(&mut all_ops, &mut ops)?;
            if self.index.push(&ops).is_none() {
                self.index.push_lost(self.index.pool_len() + Op::new_len(&ops) as usize);
            }
            let record = Record { id, labels, checksum: u64::from_le_bytes(*checksum), place };
            self.records.entry(session).or_default().push(record);
        }
        Some(())
    }
}

impl Format1 {
    pub fn new(connection: Arc<Mutex<Connection>>) -> Self {
        Self(connection)
    }

    /// Oldest first.
    pub fn sessions(&self) -> Result<Vec<Session>> {
        let sql = "SELECT id, CAST(tenant AS BLOB), CAST(name AS BLOB), bodies, wire, updated
            FROM sessions ORDER BY id";
        self.all(sql, [], |row| {
            // A name that damage has spoiled must not cost its session.
            let text = |column| {
                row.get(column).map(|bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into())
            };
            Ok(Session {
                id: row.get(0)?,
                tenant: text(1)?,
                name: text(2)?,
                bodies: row.get(3)?,
                wire: row.get(4)?,
                updated: row.get(5)?,
            })
        })
    }

    /// The pools that hold a session's bodies, in order.
    pub fn pools_of(&self, session: i64) -> Result<Vec<i64>> {
        let sql = "SELECT pool FROM holdings WHERE session = ? ORDER BY position";
        self.all(sql, [session], |row| row.get(0))
    }

    /// By session.
    pub fn sources(&self) -> Result<HashMap<i64, Vec<Source>>> {
        let sql = "SELECT session, path, is_home, bodies, digest FROM sources";
        let sources = self.all(sql, [], |row| {
            let (session, path, is_home, bodies, digest): (_, _, _, _, i64) = row.try_into()?;
            Ok((session, Source { path, is_home, bodies, digest: digest as u64 }))
        });
        sources.map(by_session)
    }

    /// The runs whose posts are in each session.
    pub fn routes(&self) -> Result<HashMap<i64, Vec<String>>> {
        let routes = self.all("SELECT session, run FROM routes", [], |row| {
            let run = match row.get(1)? {
                Value::Blob(bytes) => {
                    uuid::Uuid::from_slice(&bytes).unwrap_or_default().to_string()
                }
                _ => row.get(1)?,
            };
            Ok((row.get(0)?, run))
        });
        routes.map(by_session)
    }

    pub fn pool(&self, id: i64) -> Result<Pool> {
        let sql = "SELECT id, text_start, text_len, first_record, records, records_end FROM blocks
            WHERE pool = ? ORDER BY text_start, first_record, text_len";
        let blocks: Vec<(i64, u32, u32, u32, u32, u32)> =
            self.all(sql, [id], |row| row.try_into())?;
        let mut pool = Pool::default();
        for (block, text_start, text_len, first_record, records, records_end) in blocks {
            let (text_start, end_of_records) =
                (text_start as usize, first_record as usize + records as usize);
            if text_start > MAX_LEN || end_of_records > MAX_LEN / 64 {
                continue;
            }
            if text_len > 0
                && let Some(text) = self.text(block, MAX_DONORS)?
            {
                pool.text.resize(text_start, 0);
                pool.text.extend(text);
            }
            if records > 0 && first_record as usize == pool.index.bodies() {
                let catalog = self.column("SELECT catalog FROM blocks WHERE id = ?", block)?;
                pool.add_records(&catalog, records as usize);
                for _ in pool.index.bodies()..end_of_records {
                    pool.index.push_lost(records_end as usize);
                }
            }
        }
        Ok(pool)
    }

    /// A block's text, unless it is damaged.
    fn text(&self, block: i64, donors: u32) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT first.id, own.donor_len FROM blocks own JOIN blocks first
            ON first.pool = own.donor AND first.text_start = 0 AND first.text_len > 0 WHERE own.id = ?";
        let donor: Option<Vec<(i64, usize)>> =
            unless_damaged(self.all(sql, [block], |row| row.try_into()))?;
        let mut prefix = Vec::new();
        if let Some([(first, len)]) = donor.as_deref()
            && donors > 0
        {
            prefix = self.text(*first, donors - 1)?.unwrap_or_default();
            prefix.truncate(*len);
        }
        Ok(decompress(&self.column("SELECT text FROM blocks WHERE id = ?", block)?, &prefix))
    }

    /// Nothing, if it is damaged.
    fn column(&self, sql: &str, block: i64) -> Result<Vec<u8>> {
        let values = unless_damaged(self.all(sql, [block], |row| row.get(0)))?;
        Ok(values.unwrap_or_default().pop().unwrap_or_default())
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let connection = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut statement = connection.prepare_cached(sql)?;
        Ok(statement.query_map(params, read)?.collect::<Result<_, _>>()?)
    }
}

fn by_session<T>(rows: Vec<(i64, T)>) -> HashMap<i64, Vec<T>> {
    let mut map = HashMap::<_, Vec<_>>::new();
    for (session, row) in rows {
        map.entry(session).or_default().push(row);
    }
    map
}

fn decompress(frame: &[u8], prefix: &[u8]) -> Option<Vec<u8>> {
    let len = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    let mut bytes = Vec::with_capacity(usize::try_from(len).ok().filter(|&len| len <= MAX_LEN)?);
    let mut context = zstd::zstd_safe::DCtx::create();
    context.ref_prefix(prefix).and_then(|_| context.decompress(&mut bytes, frame)).ok()?;
    Some(bytes)
}
