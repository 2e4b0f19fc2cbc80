//! Pools, their blocks, and the marks by which they find donors.

use std::ops::Range;

use rusqlite::Row;

use super::Db;
use crate::block::{Block, Donor, Place};
use crate::{Error, Result};

pub type PoolId = i64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PoolState {
    Open,
    /// It takes no more bodies, being full or damaged.
    Closed,
    /// It holds removed bodies, and waits to be rewritten or deleted.
    Stale,
}

#[derive(Clone)]
pub struct PoolRow {
    pub id: PoolId,
    pub tenant: String,
    pub shared_by: Option<String>,
    pub state: PoolState,
    pub records: usize,
    pub text_len: usize,
    pub loose: usize,
    pub rank: u32,
}

/// A block without its bytes.
#[derive(Clone)]
pub struct BlockRow {
    pub id: i64,
    pub pool: PoolId,
    pub place: Place,
    pub level: i32,
    pub donor: Option<Donor>,
}

macro_rules! select_block {
    ($rest:literal) => {
        concat!(
            "SELECT id, pool, text_start, text_len, first_record, records, records_end, is_full, level, donor, donor_len FROM blocks ",
            $rest
        )
    };
}

fn block_row(row: &Row) -> rusqlite::Result<BlockRow> {
    let range = |column| -> rusqlite::Result<Range<usize>> {
        let (start, len): (u32, u32) = (row.get(column)?, row.get(column + 1)?);
        Ok(start as usize..start as usize + len as usize)
    };
    let place = Place {
        text: range(2)?,
        records: range(4)?,
        records_end: row.get(6)?,
        is_full: row.get(7)?,
    };
    let donor =
        row.get::<_, Option<_>>(9)?.zip(row.get(10)?).map(|(pool, len)| Donor { pool, len });
    Ok(BlockRow { id: row.get(0)?, pool: row.get(1)?, place, level: row.get(8)?, donor })
}

impl Db {
    pub fn pool(&self, id: PoolId) -> Result<PoolRow> {
        let sql = "SELECT tenant, shared_by, state, records, text_len, loose, rank FROM pools WHERE id = ?";
        let pool = self.one(sql, [id], |row| {
            let (tenant, shared_by, state, records, text_len, loose, rank): (
                _,
                _,
                u8,
                u32,
                u32,
                _,
                _,
            ) = row.try_into()?;
            let state =
                [PoolState::Open, PoolState::Closed, PoolState::Stale][usize::from(state.min(2))];
            Ok(PoolRow {
                id,
                tenant,
                shared_by,
                state,
                records: records as usize,
                text_len: text_len as usize,
                loose,
                rank,
            })
        });
        pool?.ok_or(Error::Moved)
    }

    pub fn add_pool(&self, tenant: &str, shared_by: Option<&str>) -> Result<PoolId> {
        self.insert("INSERT INTO pools (tenant, shared_by) VALUES (?, ?)", (tenant, shared_by))
    }

    pub fn update_pool(&self, pool: &PoolRow) -> Result<()> {
        let sql = "UPDATE pools SET state = ?, records = ?, text_len = ?, loose = ?, rank = ? WHERE id = ?";
        self.run(
            sql,
            (pool.state as u8, pool.records, pool.text_len, pool.loose, pool.rank, pool.id),
        )
        .map(drop)
    }

    pub fn delete_pool(&self, id: PoolId) -> Result<()> {
        self.run("DELETE FROM pools WHERE id = ?", [id]).map(drop)
    }

    pub fn shared_pool(&self, tenant: &str, group: &str) -> Result<Option<PoolId>> {
        let sql = "SELECT id FROM pools WHERE tenant = ? AND shared_by = ? AND state = 0 ORDER BY id DESC LIMIT 1";
        self.one(sql, [tenant, group], |row| row.get(0))
    }

    pub fn loose_pool(&self) -> Result<Option<PoolId>> {
        self.one("SELECT id FROM pools WHERE loose > 0 ORDER BY id LIMIT 1", [], |row| row.get(0))
    }

    pub fn pools(&self) -> Result<Vec<PoolId>> {
        self.all("SELECT id FROM pools ORDER BY id", [], |row| row.get(0))
    }

    pub fn stale_pools(&self) -> Result<Vec<PoolId>> {
        self.all(
            "SELECT id FROM pools WHERE state = ? ORDER BY id",
            [PoolState::Stale as u8],
            |row| row.get(0),
        )
    }

    pub fn blocks(&self, pool: PoolId) -> Result<Vec<BlockRow>> {
        self.all(
            select_block!("WHERE pool = ? ORDER BY text_start, first_record, text_len"),
            [pool],
            block_row,
        )
    }

    pub fn block(&self, id: i64) -> Result<Option<BlockRow>> {
        self.one(select_block!("WHERE id = ?"), [id], block_row)
    }

    /// The block that holds the byte at `offset` of the pool's text.
    pub fn block_at(&self, pool: PoolId, offset: usize) -> Result<Option<BlockRow>> {
        let sql = select_block!(
            "WHERE pool = ? AND text_start <= ? AND text_len > 0 ORDER BY text_start DESC LIMIT 1"
        );
        Ok(self
            .one(sql, (pool, offset), block_row)?
            .filter(|block| block.place.text.contains(&offset)))
    }

    /// One of the blocks that `pool` is the donor of.
    pub fn dependent(&self, pool: PoolId) -> Result<Option<BlockRow>> {
        self.one(select_block!("WHERE donor = ? LIMIT 1"), [pool], block_row)
    }

    pub fn block_catalog(&self, id: i64) -> Result<Vec<u8>> {
        self.one("SELECT catalog FROM blocks WHERE id = ?", [id], |row| row.get(0))?
            .ok_or(Error::Moved)
    }

    pub fn block_text(&self, id: i64) -> Result<Vec<u8>> {
        self.one("SELECT text FROM blocks WHERE id = ?", [id], |row| row.get(0))?
            .ok_or(Error::Moved)
    }

    pub fn add_block(&self, pool: PoolId, block: &Block) -> Result<()> {
        let Block {
            place: Place { text, records, records_end, is_full },
            level,
            donor,
            catalog,
            text: frame,
        } = block;
        let (donor, donor_len) =
            (donor.map(|donor| donor.pool), donor.map_or(0, |donor| donor.len));
        self.run(
            "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                pool,
                text.start,
                text.len(),
                records.start,
                records.len(),
                records_end,
                is_full,
                level,
                donor,
                donor_len,
                catalog,
                frame,
            ),
        )?;
        self.run(
            "UPDATE pools SET stored = stored + ? WHERE id = ?",
            (catalog.len() + frame.len(), pool),
        )
        .map(drop)
    }

    pub fn delete_block(&self, block: &BlockRow) -> Result<()> {
        let sql = "UPDATE pools SET stored = stored - (SELECT length(catalog) + length(text) FROM blocks WHERE id = ?) WHERE id = ?";
        self.run(sql, (block.id, block.pool))?;
        self.run("DELETE FROM blocks WHERE id = ?", [block.id]).map(drop)
    }

    /// Cuts a block that cannot be read loose from its donor. It stays, so that it is reported.
    pub fn disown_block(&self, block: &BlockRow) -> Result<()> {
        self.run("UPDATE blocks SET donor = NULL WHERE id = ?", [block.id]).map(drop)
    }

    /// The pool that first had `mark`, with its rank.
    pub fn marked_pool(&self, tenant: &str, mark: u32) -> Result<Option<(PoolId, u32)>> {
        let sql = "SELECT pool, rank FROM marks m JOIN pools ON id = pool WHERE m.tenant = ? AND mark = ? AND state != 2";
        self.one(sql, (tenant, mark), |row| row.try_into())
    }

    /// Frees the marks of stale pools for others to take.
    pub fn delete_stale_marks(&self) -> Result<()> {
        self.run("DELETE FROM marks WHERE pool IN (SELECT id FROM pools WHERE state = 2)", [])
            .map(drop)
    }

    pub fn add_mark(&self, pool: &PoolRow, mark: u32) -> Result<()> {
        self.run("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", (&pool.tenant, mark, pool.id))
            .map(drop)
    }
}
