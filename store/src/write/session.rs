//! One session as its writer keeps it between commits.

use bodycut_reference::pack::Op;

use super::draft::Run;
use super::pool::OpenPool;
use super::tail::{self, Text};
use crate::ahead::Needs;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::block::{self, LOOSE};
use crate::format::keys::{self, MAX_SERIAL};
use crate::format::records::{Catalog, Columns, NewRecord, StoredNote, id_number};
use crate::format::rows::{Address, Header, Home, Offer, Packed, Piece, Pool};
use crate::read::{IdIndex, PoolReader, Source, list_record_needs, stored_pool};
use crate::{Error, Result};

/// A pool that is not in memory is loaded only if that costs about as much as a few of its bodies.
/// Otherwise a new pool starts, and packing finds most of what it repeats.
const LOADED_BODIES: usize = 8;
const ALWAYS_LOADED: usize = 512 << 10;
/// A pool's own longest body counts for at most this much there, and a record or a member for this.
const LONGEST_COUNTED: usize = 2 << 20;
const RECORD_COST: usize = 64;
const MEMBER_COST: usize = 32 << 10;

pub struct Writer {
    pub address: Address,
    /// With this commit's changes.
    pub header: Header,
    /// It differs from what is stored.
    pub is_changed: bool,
    last: Last,
    /// The records that are not stored yet.
    pending: Columns,
    /// Their text, if they come from a draft.
    drafted: Option<Text>,
    old_ids: IdIndex,
    /// The closed pool that was last asked for.
    old: Option<(u32, PoolReader)>,
}

/// How much of the last pool is in memory.
enum Last {
    Nothing,
    Records(Box<PoolReader>),
    All(Box<OpenPool>),
}

/// Where a held body is: its pool's number, and its place there.
#[derive(Clone, Copy)]
pub struct Held(u32, usize);

/// Whether loading a pool costs about as much as a few bodies of `len` bytes, or of its own.
fn is_worth_loading(pool: &Pool, len: usize) -> bool {
    let cost = pool.text_len() + RECORD_COST * pool.bodies() + MEMBER_COST * pool.tail_start();
    let usual_len = len.max(LONGEST_COUNTED.min((pool.longest_kib as usize) << 10));
    cost <= ALWAYS_LOADED.max(LOADED_BODIES * usual_len)
}

/// Asks for what a writer needs to go on from what it has in memory to what is `stored`.
pub fn list_needs(
    cached: Option<&Writer>,
    stored: &Header,
    takes_bodies: bool,
    needs: &mut Needs,
) -> Result<()> {
    let pool = &stored.pool;
    tail::list_needs(pool, 0, needs);
    if takes_bodies {
        cached.map_or(&IdIndex::default(), |writer| &writer.old_ids).list_needs(stored, needs);
    }
    let in_memory =
        cached.filter(|writer| writer.header.pool.id == pool.id).map(|writer| &writer.last);
    let (bodies, text_len) = match in_memory {
        Some(Last::All(open)) => (open.catalog.entries.len(), open.packer.pool().len()),
        _ if takes_bodies => (0, if is_worth_loading(pool, 0) { 0 } else { pool.text_len() }),
        _ => return Ok(()),
    };
    if bodies >= pool.bodies() {
        return Ok(());
    }
    // Only a segment's layout says where a member's text is, so that may take another round trip.
    if list_record_needs(pool, bodies, needs) {
        Source::fixed(pool.clone()).list_text_needs(text_len..pool.text_len(), needs)?;
    }
    Ok(())
}

impl Writer {
    pub fn new(address: Address, header: Header) -> Self {
        Self {
            address,
            header,
            is_changed: false,
            last: Last::Nothing,
            pending: Columns::default(),
            drafted: None,
            old_ids: IdIndex::default(),
            old: None,
        }
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        let last = match &self.last {
            Last::Nothing => 0,
            Last::Records(reader) => reader.memory(),
            Last::All(pool) => pool.memory(),
        };
        let old = self.old.as_ref().map_or(0, |(_, reader)| reader.memory());
        1536 + self.drafted.as_ref().map_or(0, Text::len) + last + old + self.old_ids.memory()
    }

    /// Asks for what it will need if another writer has added a little, before that is known.
    pub fn list_likely_needs(&self, needs: &mut Needs) {
        let pool = &self.header.pool;
        needs.blocks(keys::blocks_after(pool.id, pool.last_serial));
        tail::list_needs(pool, 4, needs);
        self.old_ids.list_needs(&self.header, needs);
    }

    /// Takes in what other writers and upkeep have done to the session since the last commit.
    pub fn catch_up(&mut self, db: &Db, stored: Header) -> Result<()> {
        let is_same_pool = stored.pool.id == self.header.pool.id;
        let has_grown = stored.bodies != self.header.bodies;
        self.header = stored;
        if is_same_pool && !has_grown {
            return Ok(());
        }
        if let Last::All(mut pool) = std::mem::replace(&mut self.last, Last::Nothing)
            && is_same_pool
            && unless_damaged(self.add_new_records(db, &mut pool))?.is_some()
        {
            self.last = Last::All(pool);
        }
        Ok(())
    }

    fn add_new_records(&self, db: &Db, pool: &mut OpenPool) -> Result<()> {
        let mut source = self.source(db, self.header.closed_pools)?;
        let text = source.text(db, pool.packer.pool().len()..self.header.pool.text_len())?;
        let mut rest = &text[..];
        let mut is_whole = true;
        for (first, _, columns) in source.records(db, pool.catalog.entries.len())? {
            let add = |ops: &[Op]| {
                let new = rest.split_off(..Op::new_len(ops) as usize);
                is_whole &= new.and_then(|new| pool.packer.add(ops, new)).is_some();
            };
            pool.catalog.read(&columns.unwrap_or_default(), first, add);
        }
        if !is_whole || pool.catalog.entries.len() != self.header.pool.bodies() {
            return Err(Error::damaged_block("records are missing"));
        }
        Ok(())
    }

    fn source(&self, db: &Db, number: u32) -> Result<Source> {
        Source::open(db, &self.address, &self.header, number)
    }

    fn reader(&self, db: &Db, number: u32) -> Result<PoolReader> {
        let source = unless_damaged(self.source(db, number))?;
        PoolReader::open(db, source.unwrap_or_else(|| Source::fixed(Pool::default())))
    }

    fn last_catalog(&mut self, db: &Db) -> Result<&mut Catalog> {
        self.store_drafted(db);
        if let Last::Nothing = self.last {
            self.last = Last::Records(self.reader(db, self.header.closed_pools)?.into());
        }
        match &mut self.last {
            Last::Records(reader) => Ok(&mut reader.catalog),
            Last::All(pool) => Ok(&mut pool.catalog),
            Last::Nothing => unreachable!("it was read above"),
        }
    }

    fn old_pool(&mut self, db: &Db, number: u32) -> Result<&mut PoolReader> {
        let old = match self.old.take() {
            Some(old) if old.0 == number => old,
            _ => (number, self.reader(db, number)?),
        };
        Ok(&mut self.old.insert(old).1)
    }

    pub fn find(&mut self, db: &Db, id: &str) -> Result<Option<Held>> {
        if id_number(id).is_some_and(|number| number > self.header.last_number) {
            return Ok(None);
        }
        if let Some(place) = self.last_catalog(db)?.find(id) {
            return Ok(Some(Held(self.header.closed_pools, place)));
        }
        for number in self.old_ids.pools_of(db, &self.header, id)? {
            if let Some(place) = self.old_pool(db, number)?.catalog.find(id) {
                return Ok(Some(Held(number, place)));
            }
        }
        Ok(None)
    }

    /// The bytes of the body that [`find`](Self::find) has just found, in pieces.
    pub fn pieces(&mut self, db: &Db, Held(number, place): Held) -> Result<Vec<&[u8]>> {
        if number < self.header.closed_pools {
            return self.old_pool(db, number)?.pieces(db, place);
        }
        match &mut self.last {
            Last::All(pool) => {
                let packer = &pool.packer;
                Ok(packer.index().spans(place).map(|span| &packer.pool()[span]).collect())
            }
            Last::Records(reader) => reader.pieces(db, place),
            Last::Nothing => unreachable!("finding it read its pool"),
        }
    }

    /// About how many bytes [`check`](Self::check) reads, if there is anything in memory to lean on.
    pub fn check_cost(&self) -> usize {
        let Last::All(_) = self.last else { return 0 };
        let cost = |home| match home {
            Home::Own(own) => 4096 + own.stored as usize,
            Home::Packed(packed) => (512 << 10) + packed.weight as usize,
        };
        self.header.pool.pieces.iter().map(|piece| cost(piece.home)).sum()
    }

    /// Makes sure that what is in memory can still be read from the store. A database server would
    /// have to send it all again, and is trusted instead.
    pub fn check(&mut self, db: &Db) -> Result<()> {
        if let Last::All(_) = self.last
            && !db.is_remote()
            && !self.source(db, self.header.closed_pools)?.is_sound(db)?
        {
            // Read again, the pool shows its damage to whoever asks for a body.
            self.last = Last::Nothing;
            db.uncache()?;
        }
        Ok(())
    }

    /// Cuts a body into the last pool, or into a new one if that has outgrown `limit`. Returns the
    /// pool, and how many of the body's bytes were new.
    pub fn land(
        &mut self,
        db: &Db,
        record: &NewRecord,
        bytes: &[u8],
        limit: usize,
    ) -> Result<(&mut OpenPool, usize)> {
        self.store_drafted(db);
        if !matches!(self.last, Last::All(_)) {
            self.load(db, bytes.len())?;
        }
        if !matches!(&self.last, Last::All(pool) if pool.has_room(limit, bytes.len())) {
            self.close_pool(db)?;
        }
        let Last::All(pool) = &mut self.last else { unreachable!("a new pool is in memory") };
        let new_len = pool.cut(record, bytes, &mut self.pending);
        self.header.count(record.id, bytes.len());
        self.is_changed = true;
        Ok((pool, new_len))
    }

    /// Takes what a draft has cut, which goes on from just the bodies that the session has.
    pub fn add_run(&mut self, db: &Db, Run { columns, text, header }: Run) -> Result<()> {
        self.store_drafted(db);
        if header.closed_pools > self.header.closed_pools {
            self.close_pool(db)?;
        }
        self.last = Last::Nothing;
        self.pending.append(&columns);
        self.drafted = Some(text);
        self.header.index.clear();
        self.header.bodies = header.bodies;
        self.header.wire = header.wire;
        self.header.last_number = header.last_number;
        self.header.pool.longest_kib = header.pool.longest_kib;
        self.is_changed = true;
        Ok(())
    }

    /// The records and text of a pool that a draft has cut whole, and of which nothing is stored.
    pub fn whole_draft(&self) -> Option<(&Columns, &[u8])> {
        match &self.drafted {
            Some(Text::Plain(text)) if self.header.pool.pieces.is_empty() => {
                Some((&self.pending, text))
            }
            _ => None,
        }
    }

    /// Puts a member in the place of its [`whole_draft`](Self::whole_draft).
    pub fn set_packed(&mut self, packed: Packed) {
        let bodies = std::mem::take(&mut self.pending).bodies() as u32;
        let text_len = self.drafted.take().map_or(0, |text| text.len()) as u32;
        self.header.pool.pieces.push(Piece { bodies, text_len, home: Home::Packed(packed) });
    }

    /// Anything that reads the pool needs this done first.
    fn store_drafted(&mut self, db: &Db) {
        if let Some(text) = self.drafted.take() {
            text.append(db, &mut self.header.pool, &std::mem::take(&mut self.pending));
            self.offer(db);
        }
    }

    /// Brings the last pool into memory, if it is sound and worth that for a body of `len` bytes.
    fn load(&mut self, db: &Db, len: usize) -> Result<()> {
        let pool = &self.header.pool;
        if pool.bodies() == 0 {
            self.last = Last::All(Box::default());
            return Ok(());
        }
        if !is_worth_loading(pool, len) {
            return Ok(());
        }
        self.last_catalog(db)?;
        if let Last::Records(reader) = std::mem::replace(&mut self.last, Last::Nothing)
            && let Some((catalog, packer)) = unless_damaged(reader.into_packer(db))?
        {
            self.last = Last::All(OpenPool::resume(catalog, packer).into());
            // Its blocks may have come from the cache.
            self.check(db)?;
        }
        Ok(())
    }

    fn close_pool(&mut self, db: &Db) -> Result<()> {
        self.store_pending(db, true)?;
        let hashes = IdIndex::hashes(self.last_catalog(db)?);
        let mut pool = std::mem::replace(&mut self.header.pool, Pool::new(db.new_id()?));
        pool.last_serial += 1;
        pool.ids = Some(pool.last_serial);
        db.put_block(pool.id, pool.last_serial, block::encode(&hashes, LOOSE));
        db.put(keys::closed_pool(self.header.id, self.header.closed_pools), &pool);
        self.header.closed_pools += 1;
        self.last = Last::All(Box::default());
        self.is_changed = true;
        Ok(())
    }

    pub fn add_note(&mut self, kind: u8, key: &[u8], value: &[u8]) {
        let place = self.header.pool.bodies() + self.pending.bodies();
        self.pending.add_note(&StoredNote { place, kind, key, value });
        self.is_changed = true;
    }

    fn store_pending(&mut self, db: &Db, merges: bool) -> Result<()> {
        self.store_drafted(db);
        let columns = std::mem::take(&mut self.pending);
        let pool = &mut self.header.pool;
        if columns.is_empty() {
            return if merges { tail::merge_tail(db, pool) } else { Ok(()) };
        }
        let mut open = if let Last::All(open) = &mut self.last { Some(open) } else { None };
        let text = open.as_ref().map_or(&[][..], |open| &open.packer.pool()[pool.text_len()..]);
        if !tail::append(db, pool, &columns, text, merges)?
            && let Some(open) = &mut open
        {
            open.is_unsound = true;
        }
        self.offer(db);
        Ok(())
    }

    fn offer(&mut self, db: &Db) {
        let Header { id: session, closed_pools: number, pool, .. } = &mut self.header;
        if !pool.is_offered {
            pool.is_offered = true;
            let offer = Offer { address: self.address.clone(), session: *session, number: *number };
            db.put(keys::by_id(keys::UNPACKED, pool.id), &offer);
        }
    }

    /// Adds to the commit that the session is at `address`. This writer is then of no more use.
    pub fn move_to(&mut self, db: &Db, address: Address) -> Result<()> {
        self.flush(db)?;
        let session = self.header.id;
        for number in 0..=self.header.closed_pools {
            let pool = unless_damaged(stored_pool(db, &self.header, number))?;
            if let Some(pool) = pool.filter(|pool| pool.is_offered) {
                let offer = Offer { address: address.clone(), session, number };
                db.put(keys::by_id(keys::UNPACKED, pool.id), &offer);
            }
        }
        db.delete(self.address.key());
        db.put(address.key(), &self.header);
        db.put(keys::name(&address.tenant, session), &address.name);
        Ok(())
    }

    /// Adds its changes to the commit.
    pub fn flush(&mut self, db: &Db) -> Result<()> {
        if self.header.pool.last_serial >= MAX_SERIAL && self.is_changed {
            self.close_pool(db)?;
        }
        if std::mem::take(&mut self.is_changed) {
            self.store_pending(db, false)?;
            db.put(self.address.key(), &self.header);
        }
        Ok(())
    }
}
