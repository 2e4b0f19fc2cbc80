//! Migrating a store of format 1: each session is read and landed again.

use std::num::NonZero;

use bodycut_reference::pack::{content_hash, varint};
use lru::LruCache;

use crate::backend::sqlite::format1::{self, Format1};
use crate::backend::sqlite::{Sqlite, Upgrade};
use crate::copy::COMMIT_TIME;
use crate::format::rows::Address;
use crate::{Batch, Body, Error, Result, Store, Target};

/// Sessions that shared a pool lie among others, so a few pools are kept.
const KEPT_POOLS: NonZero<usize> = NonZero::new(4).unwrap();

/// The kinds of note that take the place of format 1's `sources` and `routes`.
const LOG_HOME: u8 = b'h';
const LOG_PROGRESS: u8 = b'p';
const ROUTE: u8 = b'r';

/// Migrates the file, or else a temporary copy, which can only be read.
pub fn migrate(upgrade: Upgrade, progress: &mut dyn FnMut(u64, u64)) -> Result<Sqlite> {
    let in_place = upgrade.in_place().and_then(|new| fill(&upgrade.old(), new, progress));
    let why = match in_place.and_then(|()| upgrade.switch()) {
        Ok(()) => return upgrade.reopen(),
        Err(why @ (Error::ReadOnly | Error::Full)) => why,
        Err(damage) if damage.is_damage() => damage,
        Err(error) => return Err(error),
    };
    let why = format!("it has format 1, and cannot be migrated where it is: {why}");
    let copy = upgrade.in_copy()?;
    let read_only = copy.read_only(upgrade.refusal(why))?;
    fill(&upgrade.old(), copy, progress)?;
    Ok(read_only)
}

fn fill(old: &Format1, new: Sqlite, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
    let sessions = old.sessions()?;
    let total = sessions.iter().map(|session| session.wire).fold(0, u64::saturating_add);
    let mut sources = old.sources()?;
    let mut routes = old.routes()?;
    let mut done = 0;
    progress(done, total);
    let mut advance = |len: usize| {
        done += len as u64;
        progress(done, total);
    };
    let mut pools = LruCache::new(KEPT_POOLS);
    let mut store = Store::with_backend(Box::new(new));
    store.write(|batch| {
        for session in &sessions {
            land_session(old, session, &mut pools, batch, &mut advance)?;
            for source in sources.remove(&session.id).unwrap_or_default() {
                note_source(batch, &session.name, &source)?;
            }
            for run in routes.remove(&session.id).unwrap_or_default() {
                batch.set_note(&session.name, ROUTE, run.as_bytes(), &[])?;
            }
        }
        Ok::<_, Error>(())
    })?;
    store.seal()
}

fn land_session(
    old: &Format1,
    session: &format1::Session,
    pools: &mut LruCache<i64, format1::Pool>,
    batch: &mut Batch,
    advance: &mut dyn FnMut(usize),
) -> Result<()> {
    let address = Address::new(&session.tenant, &session.name);
    let target = Target::named(&session.name);
    batch.backdate(session.updated);
    batch.header_mut(&address)?;
    let mut bytes = Vec::new();
    for id in old.pools_of(session.id)? {
        let pool = pools.try_get_or_insert(id, || old.pool(id))?;
        for record in pool.records.get(&session.id).into_iter().flatten() {
            if batch.is_due(COMMIT_TIME) {
                batch.commit_and_go_on()?;
            }
            // A damaged body lands as no bytes with a wrong checksum, so that it is still reported.
            let mut hash = !content_hash(&[]);
            if pool.read(record, &mut bytes) {
                hash = content_hash(&bytes);
            } else {
                bytes.clear();
            }
            let body = Body { id: &record.id, labels: &record.labels, bytes: &bytes };
            batch.land(target, &body, hash)?;
            advance(bytes.len());
        }
    }
    // Bodies whose records are lost still count, so that their loss is still reported.
    let header = batch.header_mut(&address)?;
    header.bodies = header.bodies.max(session.bodies);
    header.wire = session.wire;
    Ok(())
}

fn note_source(batch: &mut Batch, session: &str, source: &format1::Source) -> Result<()> {
    let mut value = Vec::new();
    varint::write(source.bodies, &mut value);
    value.extend(source.digest.to_le_bytes());
    if source.is_home && batch.note(LOG_HOME, &source.path)?.is_none() {
        return batch.set_note(session, LOG_HOME, &source.path, &value);
    }
    let key = [&source.path[..], b"\0", session.as_bytes()].concat();
    batch.set_note(session, LOG_PROGRESS, &key, &value)
}
