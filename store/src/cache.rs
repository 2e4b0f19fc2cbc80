//! The pools that a writer keeps in memory between commits.

use bodycut_fast::pack::{JsonCheck, Packer};
use bodycut_reference::pack::Op;
use foldhash::HashMap;

use crate::block::Columns;
use crate::catalog::Catalog;
use crate::error::unless_damaged;
use crate::pool::PoolReader;
use crate::seal::{self, Addition};
use crate::sql::{Db, PoolId, PoolRow, PoolState, SessionId};
use crate::{Labels, Result};

const DEFAULT_BUDGET: usize = 192 << 20;

/// A pool that takes bodies.
pub struct OpenPool {
    /// As it is stored.
    pub row: PoolRow,
    pub catalog: Catalog,
    pub packer: Packer,
    pub json: JsonCheck,
    /// The records that are not stored yet.
    pending: Columns,
    longest_body: usize,
}

impl OpenPool {
    pub fn new(row: PoolRow, catalog: Catalog, packer: Packer) -> Self {
        let lens = (0..packer.index().bodies()).map(|place| packer.index().body_len(place));
        let longest_body = lens.max().unwrap_or(0);
        Self {
            row,
            catalog,
            packer,
            json: JsonCheck::default(),
            pending: Columns::default(),
            longest_body,
        }
    }

    /// Cuts a body, and returns how many of its bytes were new.
    pub fn land(
        &mut self,
        session: SessionId,
        id: &str,
        labels: &Labels,
        bytes: &[u8],
        checksum: u64,
    ) -> usize {
        let ops = self.packer.cut(bytes);
        self.catalog.write(session, id, labels, checksum, &ops, &mut self.pending);
        self.longest_body = self.longest_body.max(bytes.len());
        Op::new_len(&ops) as usize
    }

    pub fn flush(&mut self, db: &Db, seal: bool) -> Result<()> {
        let columns = std::mem::take(&mut self.pending);
        if columns.checksums.is_empty() && !(seal && self.row.loose > 0) {
            return Ok(());
        }
        let text = &self.packer.pool()[self.row.text_len..];
        seal::store(db, &mut self.row, Addition { columns: &columns, text }, seal)
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + 1024 + self.packer.memory() + self.catalog.memory()
    }
}

pub enum Pool {
    Open(Box<OpenPool>),
    /// Kept for its ids, so that repeats and conflicts are still known.
    Closed(Box<PoolReader>),
}

impl Pool {
    fn load(db: &Db, mut row: PoolRow) -> Result<Self> {
        if row.state == PoolState::Open {
            if let Some((catalog, packer)) =
                unless_damaged(PoolReader::open(db, row.id)?.into_packer(db))?
            {
                return Ok(Self::Open(OpenPool::new(row, catalog, packer).into()));
            }
            // New bodies must not lean on damaged text.
            row.state = PoolState::Closed;
            db.update_pool(&row)?;
        }
        Ok(Self::Closed(PoolReader::open(db, row.id)?.into()))
    }

    pub fn catalog(&mut self) -> &mut Catalog {
        match self {
            Self::Open(pool) => &mut pool.catalog,
            Self::Closed(pool) => &mut pool.catalog,
        }
    }

    pub fn read(&mut self, db: &Db, place: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Open(pool) => {
                pool.packer.read(place, 0..pool.packer.index().body_len(place), &mut bytes)
            }
            Self::Closed(pool) => {
                pool.read(db, place, &mut bytes)?;
                pool.unload();
            }
        }
        Ok(bytes)
    }

    fn row(&mut self) -> &mut PoolRow {
        match self {
            Self::Open(pool) => &mut pool.row,
            Self::Closed(pool) => &mut pool.row,
        }
    }

    fn memory(&self) -> usize {
        match self {
            Self::Open(pool) => pool.memory(),
            Self::Closed(pool) => pool.catalog.memory() + pool.index.memory(),
        }
    }
}

struct Slot {
    pool: Pool,
    /// The batch that last used it.
    batch: u64,
    /// Its part of the cache's total.
    memory: usize,
}

pub struct Cache {
    pub budget: usize,
    slots: HashMap<PoolId, Slot>,
    memory: usize,
    batch: u64,
    /// The pools that this batch has used. After a failure they are ahead of the database.
    touched: Vec<PoolId>,
    /// The pool last handed out, which may have grown since.
    lent: Option<PoolId>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            budget: DEFAULT_BUDGET,
            slots: HashMap::default(),
            memory: 0,
            batch: 0,
            touched: Vec::new(),
            lent: None,
        }
    }
}

impl Cache {
    pub fn begin(&mut self) {
        std::mem::take(&mut self.touched).into_iter().for_each(|id| self.forget(id));
        self.batch += 1;
    }

    pub fn committed(&mut self) {
        self.touched.clear();
    }

    fn forget(&mut self, id: PoolId) {
        self.memory -= self.slots.remove(&id).map_or(0, |slot| slot.memory);
    }

    pub fn pool(&mut self, db: &Db, id: PoolId) -> Result<&mut Pool> {
        self.make_room(db, id)?;
        if self.slots.get(&id).is_none_or(|slot| slot.batch != self.batch) {
            self.touched.push(id);
            // Between batches, another process may have appended to it or removed from it.
            let row = db.pool(id)?;
            match self.slots.get_mut(&id).map(|slot| (&mut slot.batch, slot.pool.row())) {
                Some((batch, held)) if (held.records, held.state) == (row.records, row.state) => {
                    (*batch, *held) = (self.batch, row)
                }
                _ => {
                    self.forget(id);
                    self.slots.insert(
                        id,
                        Slot { pool: Pool::load(db, row)?, batch: self.batch, memory: 0 },
                    );
                }
            }
        }
        self.lent = Some(id);
        Ok(&mut self.slots.get_mut(&id).expect("found or loaded above").pool)
    }

    /// Whether the pool can take another body. One that has outgrown its limit is closed here.
    pub fn has_room(&mut self, db: &Db, id: PoolId) -> Result<bool> {
        let budget = self.budget;
        let Pool::Open(pool) = self.pool(db, id)? else { return Ok(false) };
        // Removing one session rewrites a shared pool, so those stay smaller.
        let limit = if pool.row.shared_by.is_some() { budget / 6 } else { budget / 3 * 2 };
        // A new pool starts with a whole body, so closing one of about that size would gain nothing.
        if pool.row.state == PoolState::Open && pool.memory() <= limit.max(3 * pool.longest_body) {
            return Ok(true);
        }
        pool.flush(db, true)?;
        pool.row.state = PoolState::Closed;
        db.update_pool(&pool.row)?;
        self.forget(id);
        Ok(false)
    }

    /// Stores all pending records.
    pub fn flush(&mut self, db: &Db, seal: bool) -> Result<()> {
        for id in &self.touched {
            if let Some(Slot { pool: Pool::Open(pool), .. }) = self.slots.get_mut(id) {
                pool.flush(db, seal)?;
            }
        }
        Ok(())
    }

    /// Over budget, it lets go of the pools unused for longest, but never of `needed`.
    fn make_room(&mut self, db: &Db, needed: PoolId) -> Result<()> {
        if let Some(slot) = self.lent.take().and_then(|id| self.slots.get_mut(&id)) {
            self.memory -= std::mem::replace(&mut slot.memory, slot.pool.memory());
            self.memory += slot.memory;
        }
        if self.memory <= self.budget {
            return Ok(());
        }
        let mut by_age: Vec<_> = self
            .slots
            .iter()
            .filter(|(id, _)| **id != needed)
            .map(|(&id, slot)| (slot.batch, id))
            .collect();
        by_age.sort_unstable();
        for (_, id) in by_age {
            // Freeing more than is needed spreads the cost of sorting.
            if self.memory <= self.budget / 8 * 7 {
                break;
            }
            if let Some(Slot { pool: Pool::Open(pool), .. }) = self.slots.get_mut(&id) {
                // A pool's first text is cheaper to seal now, against a donor, than to write twice.
                pool.flush(db, pool.row.text_len == 0)?;
            }
            self.forget(id);
        }
        Ok(())
    }
}
