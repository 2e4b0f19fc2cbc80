//! Reading one session.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{IdIndex, Listed, PoolReader, Source, list_record_needs};
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::rows::Pool;
use crate::{BodyError, Error, Labels, Result, SessionInfo};

/// Past its two latest pools, a session keeps only this many bytes of them.
const KEPT_BYTES: usize = 64 << 20;

/// A session as it stood when it was opened.
pub struct Session<'a> {
    db: &'a Db,
    listed: Listed,
    info: SessionInfo,
    /// The pools last used with their numbers, latest first.
    pools: VecDeque<(usize, PoolReader)>,
    /// How many records can be read in each pool that has been opened.
    readable: Vec<Option<usize>>,
    ids: IdIndex,
}

/// One body of a session.
#[derive(Clone, Debug)]
pub struct BodyInfo {
    /// Its id.
    pub id: String,
    /// Its labels.
    pub labels: Arc<Labels>,
    /// Its length.
    pub len: usize,
    /// How many of its bytes were new to its session, before compression.
    pub new_len: usize,
    /// Which of the session's pools holds it. A session has one, unless it is huge.
    pub pool: usize,
    pub(crate) place: usize,
}

/// Names a body of one session in a few bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BodyKey {
    pool: u32,
    place: u32,
}

impl BodyInfo {
    /// Keys sort in the order that their bodies landed.
    pub fn key(&self) -> BodyKey {
        BodyKey { pool: self.pool as u32, place: self.place as u32 }
    }
}

impl<'a> Session<'a> {
    pub(crate) fn open(db: &'a Db, listed: Listed) -> Result<Self> {
        let _scope = db.read_ahead(|needs| {
            list_record_needs(&listed.header.pool, 0, needs);
            listed.list_size_needs(needs);
            Ok(())
        })?;
        let mut session = Self {
            db,
            info: listed.info(db, &mut Default::default())?,
            pools: VecDeque::new(),
            readable: vec![None; listed.header.closed_pools as usize + 1],
            ids: IdIndex::default(),
            listed,
        };
        // Its records have come with its sizes, and are at hand only now.
        if db.is_remote() {
            session.pool(session.pool_count() - 1)?;
        }
        Ok(session)
    }

    /// Its name and sizes.
    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    /// Its bodies in the order they landed, leaving out any whose records are damaged.
    pub fn bodies(&mut self) -> Result<Vec<BodyInfo>> {
        let mut bodies = Vec::new();
        for pool in 0..self.pool_count() {
            bodies.append(&mut self.bodies_in(pool)?);
        }
        Ok(bodies)
    }

    /// Visits what [`bodies`](Self::bodies) lists, with few pools in memory at a time.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, BodyInfo) -> Result<(), E>,
    ) -> Result<(), E> {
        for pool in 0..self.pool_count() {
            for body in self.bodies_in(pool)? {
                visit(self, body)?;
            }
        }
        Ok(())
    }

    /// Fails if [`bodies`](Self::bodies) leaves any out.
    pub fn check_records(&mut self) -> Result<()> {
        for pool in 0..self.pool_count() {
            if self.readable[pool].is_none() {
                self.pool(pool)?;
            }
        }
        let readable: usize = self.readable.iter().flatten().sum();
        let lost = self.info.bodies.saturating_sub(readable as u64);
        if lost == 0 {
            return Ok(());
        }
        let why = format!("the records of {lost} of its bodies cannot be read");
        Err(BodyError::damaged(format_args!("session {:?}", self.info.name), why).into())
    }

    /// The body called `id`.
    pub fn find(&mut self, id: &str) -> Result<BodyInfo> {
        let last = self.pool_count() - 1;
        if let Some(body) = self.find_in(last, id)? {
            return Ok(body);
        }
        for pool in self.ids.pools_of(self.db, &self.listed.header, id)? {
            if let Some(body) = self.find_in(pool as usize, id)? {
                return Ok(body);
            }
        }
        // It may be among the records that cannot be read.
        self.check_records()?;
        Err(BodyError::NotFound { id: id.into() }.into())
    }

    /// The body that has this [key](BodyInfo::key).
    pub fn body(&mut self, key: BodyKey) -> Result<BodyInfo> {
        let number = key.pool as usize;
        let body = body_info(self.pool(number)?, number, key.place as usize);
        body.ok_or_else(|| Error::damaged_block("a record is unreadable"))
    }

    /// Replaces the contents of `out` with the body's exact bytes.
    pub fn read(&mut self, body: &BodyInfo, out: &mut Vec<u8>) -> Result<()> {
        let db = self.db;
        self.pool(body.pool)?.read(db, body.place, out)
    }

    /// The body's exact bytes without copying them, in pieces that follow each other.
    pub fn pieces(&mut self, body: &BodyInfo) -> Result<Vec<&[u8]>> {
        let db = self.db;
        self.pool(body.pool)?.pieces(db, body.place)
    }

    /// Gives `take` the body in chunks of 1 MiB, so that a huge one needs little memory. The last
    /// chunk comes only if the whole has matched its checksum.
    pub fn stream<E: From<Error>>(
        &mut self,
        body: &BodyInfo,
        take: impl FnMut(Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let db = self.db;
        self.pool(body.pool)?.stream(db, body.place, take)
    }

    /// Where the body lies: the `spans` of the returned text, in order.
    ///
    /// For bodies of the same [`pool`](BodyInfo::pool), equal offsets hold equal bytes, so a reader
    /// can skip what it has seen. The blocks' checksums are checked, but not the body's own.
    pub fn locate(&mut self, body: &BodyInfo, spans: &mut Vec<Range<usize>>) -> Result<&[u8]> {
        let db = self.db;
        let pool = self.pool(body.pool)?;
        pool.locate(db, body.place, spans)?;
        Ok(pool.text())
    }

    /// How many pools it has. Each holds a bounded number of bodies.
    pub fn pool_count(&self) -> usize {
        self.readable.len()
    }

    fn find_in(&mut self, pool: usize, id: &str) -> Result<Option<BodyInfo>> {
        let reader = self.pool(pool)?;
        Ok(reader.catalog.find(id).and_then(|place| body_info(reader, pool, place)))
    }

    /// Those of [`bodies`](Self::bodies) that are in one pool.
    pub fn bodies_in(&mut self, pool: usize) -> Result<Vec<BodyInfo>> {
        let reader = self.pool(pool)?;
        let places = 0..reader.catalog.entries.len();
        Ok(places.filter_map(|place| body_info(reader, pool, place)).collect())
    }

    pub(crate) fn pool(&mut self, number: usize) -> Result<&mut PoolReader> {
        match self.pools.iter().position(|(kept, _)| *kept == number) {
            Some(0) => {}
            Some(at) => self.pools.make_contiguous()[..=at].rotate_right(1),
            None => {
                let mut bytes: usize = self.pools.iter().map(|(_, pool)| pool.memory()).sum();
                while self.pools.len() > 1 && bytes > KEPT_BYTES {
                    bytes -= self.pools.pop_back().map_or(0, |(_, pool)| pool.memory());
                }
                let Listed { address, header } = &self.listed;
                let source = unless_damaged(Source::open(self.db, address, header, number as u32))?;
                let source = source.unwrap_or_else(|| Source::fixed(Pool::default()));
                let reader = PoolReader::open(self.db, source)?;
                self.readable[number] = Some(reader.catalog.entries.iter().flatten().count());
                self.pools.push_front((number, reader));
            }
        }
        Ok(&mut self.pools[0].1)
    }
}

fn body_info(reader: &PoolReader, pool: usize, place: usize) -> Option<BodyInfo> {
    let entry = reader.catalog.entry(place).ok()?;
    Some(BodyInfo {
        id: entry.id.clone(),
        labels: entry.labels.clone(),
        len: reader.index.body_len(place),
        new_len: entry.new_len,
        pool,
        place,
    })
}
