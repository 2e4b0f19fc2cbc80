//! Reading sessions, and checking them all.

use std::ops::Range;
use std::sync::Arc;

use crate::error::unless_damaged;
use crate::pool::PoolReader;
use crate::sql::{Db, Holding, SessionId};
use crate::{BodyError, Error, Labels, Result, SessionInfo, Store};

/// A session as it stood when it was opened.
pub struct Session<'a> {
    db: &'a Db,
    id: SessionId,
    info: SessionInfo,
    holdings: Vec<Holding>,
    /// The pool last used, with its position in `holdings`.
    current: Option<(usize, PoolReader)>,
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
    place: usize,
}

impl<'a> Session<'a> {
    pub(crate) fn open(db: &'a Db, tenant: &str, name: &str) -> Result<Self> {
        db.snapshot(|| {
            let (id, info) =
                db.session_info(tenant, name)?.ok_or_else(|| Error::NoSession(name.into()))?;
            Ok(Self { db, id, info, holdings: db.holdings(id)?, current: None })
        })
    }

    /// Its name and sizes.
    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    /// Its bodies in the order they landed, leaving out any whose records are damaged.
    pub fn bodies(&mut self) -> Result<Vec<BodyInfo>> {
        let mut bodies = Vec::new();
        self.for_each(|_, body| {
            bodies.push(body);
            Ok::<_, Error>(())
        })?;
        Ok(bodies)
    }

    /// Visits what [`bodies`](Self::bodies) lists, with only one pool in memory at a time.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, BodyInfo) -> Result<(), E>,
    ) -> Result<(), E> {
        for pool in 0..self.holdings.len() {
            self.bodies_in(pool, None)?.into_iter().try_for_each(|body| visit(self, body))?;
        }
        Ok(())
    }

    /// Fails if [`bodies`](Self::bodies) leaves any out.
    pub fn check_records(&mut self) -> Result<()> {
        let mut readable = 0;
        for pool in 0..self.holdings.len() {
            let (session, count) = (self.id, self.holdings[pool].records);
            readable += self
                .pool(pool)?
                .catalog
                .entries
                .iter()
                .flatten()
                .filter(|entry| entry.session == session)
                .take(count)
                .count();
        }
        match self.info.bodies.saturating_sub(readable as u64) {
            0 => Ok(()),
            lost => Err(BodyError::damaged(
                format_args!("session {:?}", self.info.name),
                lost_records(lost),
            )
            .into()),
        }
    }

    /// The body called `id`.
    pub fn find(&mut self, id: &str) -> Result<BodyInfo> {
        for pool in (0..self.holdings.len()).rev() {
            if let Some(body) = self.bodies_in(pool, Some(id))?.pop() {
                return Ok(body);
            }
        }
        // It may be among the records that cannot be read.
        self.check_records()?;

        Err(BodyError::NotFound { id: id.into() }.into())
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

    /// Where the body lies: the `spans` of the returned text, in order.
    ///
    /// For bodies of the same [`pool`](BodyInfo::pool), equal offsets hold equal bytes, so a reader
    /// can skip what it has seen. The blocks' checksums are checked, but not the body's own.
    pub fn locate(&mut self, body: &BodyInfo, spans: &mut Vec<Range<usize>>) -> Result<&[u8]> {
        let (db, pool) = (self.db, self.pool(body.pool)?);
        pool.locate(db, body.place, spans)?;
        Ok(pool.text())
    }

    fn bodies_in(&mut self, pool: usize, only: Option<&str>) -> Result<Vec<BodyInfo>> {
        let (session, count) = (self.id, self.holdings[pool].records);
        let reader = self.pool(pool)?;
        let entries = reader
            .catalog
            .entries
            .iter()
            .enumerate()
            .filter_map(|(place, entry)| Some((place, entry.as_ref()?)));
        let ours = entries.filter(|(_, entry)| entry.session == session).take(count);
        let bodies =
            ours.filter(|(_, entry)| only.is_none_or(|id| entry.id == id)).map(|(place, entry)| {
                BodyInfo {
                    id: entry.id.clone(),
                    labels: entry.labels.clone(),
                    len: reader.index.body_len(place),
                    new_len: entry.new_len,
                    pool,
                    place,
                }
            });
        Ok(bodies.collect())
    }

    fn pool(&mut self, position: usize) -> Result<&mut PoolReader> {
        let current = match self.current.take().filter(|(current, _)| *current == position) {
            Some(current) => current,
            None => (position, PoolReader::open(self.db, self.holdings[position].pool)?),
        };
        Ok(&mut self.current.insert(current).1)
    }
}

fn lost_records(count: u64) -> String {
    format!("the records of {count} of its bodies cannot be read")
}

/// What [`Store::verify`] checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verified {
    /// Bodies that rebuilt exactly.
    pub bodies: u64,
    /// Their total length.
    pub wire: u64,
}

impl Verified {
    /// Counts one more body, of `len` bytes.
    pub fn count(&mut self, len: usize) {
        self.bodies += 1;
        self.wire += len as u64;
    }
}

/// Something that [`Store::verify`] found wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// The tenant and the session, unless the database itself is at fault.
    pub session: Option<(String, String)>,
    /// The body, if its id can be read.
    pub id: Option<String>,
    /// What is wrong.
    pub why: String,
}

impl Store {
    /// Rebuilds and checks every body of every tenant, and calls `report` for each fault.
    pub fn verify(&self, mut report: impl FnMut(Damage)) -> Result<Verified> {
        let faults = self.db.structural_faults().or_else(|error| {
            if error.is_damage() { Ok(vec![error.to_string()]) } else { Err(error) }
        });
        faults?.into_iter().for_each(|why| report(Damage { why, ..Damage::default() }));
        let mut verified = Verified::default();
        for pool in self.db.pools()? {
            match self.verify_pool(pool, &mut verified, &mut report) {
                // Another process has removed it since the list was made.
                Err(Error::Moved) => {}
                result => result?,
            }
        }
        Ok(verified)
    }

    fn verify_pool(
        &self,
        pool: i64,
        verified: &mut Verified,
        report: &mut impl FnMut(Damage),
    ) -> Result<()> {
        let db = &self.db;
        let (row, mut holders, mut reader) = db.snapshot(|| {
            Ok((db.pool(pool)?, db.holders(pool)?, unless_damaged(PoolReader::open(db, pool))?))
        })?;
        let mut damage = |name: &str, id, why| {
            report(Damage { session: Some((row.tenant.clone(), name.into())), id, why })
        };
        if let Some(reader) = &mut reader {
            for place in 0..reader.catalog.entries.len() {
                let Some(entry) = reader.catalog.entries[place].clone() else { continue };
                let Ok(holder) = holders.binary_search_by_key(&entry.session, |holder| holder.0)
                else {
                    continue;
                };
                let (_, name, unseen) = &mut holders[holder];
                *unseen = unseen.saturating_sub(1);
                match reader.pieces(db, place).map(drop) {
                    Ok(()) => verified.count(reader.index.body_len(place)),
                    Err(Error::Body(BodyError::Damaged { why, .. })) => {
                        damage(name, Some(entry.id), why)
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        for (_, name, unseen) in holders.iter().filter(|holder| holder.2 > 0) {
            damage(name, None, lost_records(*unseen as u64));
        }
        Ok(())
    }
}
