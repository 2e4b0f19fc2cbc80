//! Work on what has landed: packing, removing and compacting.
//!
//! Each does its reading and compressing with no lock. It then commits only if what it started from
//! is still there, and otherwise starts again.

mod compact;
mod erase;
mod pack;
mod remove;
mod segment_writer;

pub use pack::MAX_TAIL;
pub use remove::bury;
pub use segment_writer::SegmentWriter;

use crate::Result;
use crate::ahead::{Needs, Scope};
use crate::db::Db;
use crate::format::keys::{self, Id};
use crate::format::rows::{Address, Header, Pool};
use crate::read::stored_pool;

/// A pool, with the row that describes it: its session's header if it is the last.
struct PoolRow {
    address: Address,
    header: Header,
    number: u32,
    pool: Pool,
}

impl PoolRow {
    /// `None` if the session is gone.
    fn read(db: &Db, address: &Address, session: Id, number: u32) -> Result<Option<Self>> {
        let header = match db.row::<Header>(&address.key())? {
            Some(header) if header.id == session => header,
            _ => return Ok(None),
        };
        let pool = stored_pool(db, &header, number)?;
        Ok(Some(Self { address: address.clone(), header, number, pool }))
    }

    /// Asks for what [`read`](Self::read) reads.
    fn list_needs(address: &Address, session: Id, number: u32, needs: &mut Needs) {
        if needs.row::<Header>(address.key()).is_some_and(|header| number < header.closed_pools) {
            needs.value(keys::closed_pool(session, number));
        }
    }

    fn read_again_ahead<'a, 'b>(
        db: &'a Db,
        rows: impl Iterator<Item = &'b Self> + Clone,
    ) -> Result<Scope<'a>> {
        db.read_ahead(|needs| {
            for row in rows.clone() {
                Self::list_needs(&row.address, row.header.id, row.number, needs);
            }
            Ok(())
        })
    }

    /// The same pool as it is stored now.
    fn read_again(&self, db: &Db) -> Result<Option<Self>> {
        Self::read(db, &self.address, self.header.id, self.number)
    }

    fn is_closed(&self) -> bool {
        self.number < self.header.closed_pools
    }

    fn write(self, db: &Db) {
        if self.is_closed() {
            db.put(keys::closed_pool(self.header.id, self.number), &self.pool);
        } else {
            db.put(self.address.key(), &Header { pool: self.pool, ..self.header });
        }
    }
}
