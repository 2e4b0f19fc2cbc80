//! Checking everything.

use std::fmt;
use std::ops::ControlFlow;

use super::{Listed, Session};
use crate::backend::{Key, Purpose};
use crate::db::{Db, decode_row};
use crate::error::unless_damaged;
use crate::format::rows::{Address, Header};
use crate::format::{keys, parity};
use crate::{BodyError, Error, Result, Store};

/// What [`Store::verify`] checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verified {
    /// Bodies that rebuilt exactly.
    pub bodies: u64,
    /// Their total length.
    pub wire: u64,
    /// Stored values that had to be mended on reading. [`Store::compact`] writes them again.
    pub mended: u64,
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

impl Damage {
    pub(crate) fn in_session(address: &Address, id: Option<&str>, why: impl ToString) -> Self {
        let session = Some((address.tenant.clone(), address.name.clone()));
        Self { session, id: id.map(Into::into), why: why.to_string() }
    }

    /// Hands damage to `report`, and passes on any other error.
    pub(crate) fn report<T>(
        outcome: Result<T>,
        address: &Address,
        id: Option<&str>,
        report: &mut dyn FnMut(Damage),
    ) -> Result<Option<T>> {
        match outcome {
            Err(Error::Body(BodyError::Damaged { why, .. })) => {
                report(Self::in_session(address, id, why));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some((_, session)) = &self.session {
            write!(f, "session {session:?}: ")?;
        }
        if let Some(id) = &self.id {
            write!(f, "body {id:?}: ")?;
        }
        f.write_str(&self.why)
    }
}

/// The values that are not as they were written.
#[derive(Default)]
pub struct Spoiled {
    pub mended: Vec<Key>,
    /// How many cannot be mended.
    pub lost: u64,
    /// What kept a scan from seeing all.
    pub gaps: Vec<String>,
}

impl Db {
    /// Checks every stored value against its checksum.
    pub fn spoiled(&self) -> Result<Spoiled> {
        let mut spoiled = Spoiled::default();
        for range in [keys::all_rows(), keys::all_blocks()] {
            let gap = self.backend.scan(range, &mut |key, stored| {
                match parity::open(&key, stored.into()) {
                    Some((_, false)) => {}
                    Some((_, true)) => spoiled.mended.push(key),
                    None => spoiled.lost += 1,
                }
                ControlFlow::Continue(())
            })?;
            spoiled.gaps.extend(gap);
        }
        Ok(spoiled)
    }
}

impl Store {
    /// Rebuilds and checks every body of every tenant, and calls `report` for each fault. Writers
    /// are told of any, and stop building on what is damaged.
    pub fn verify(&self, mut report: impl FnMut(Damage)) -> Result<Verified> {
        let db = &self.db;
        db.uncache()?;
        let mut has_damage = false;
        let mut tell = |damage| {
            has_damage = true;
            report(damage);
        };
        let mut verified = Verified::default();
        for listed in Listed::all(db, None, &mut tell)? {
            match verify_session(db, listed, &mut verified, &mut tell) {
                // Another process has removed it since the list was made.
                Err(Error::Moved) => {}
                outcome => outcome?,
            }
        }
        let Spoiled { mended, lost, gaps } = db.spoiled()?;
        verified.mended = mended.len() as u64;
        let mut faults = db.backend.faults()?;
        faults.extend(gaps);
        // Where bodies have been named, this would only say the same again.
        if lost > 0 && !has_damage {
            faults.push(format!("{lost} stored values do not match their checksums"));
        }
        has_damage |= !faults.is_empty();
        for why in faults {
            report(Damage { why, ..Damage::default() });
        }
        if has_damage {
            // A store that cannot be written has no writers to tell.
            let key = keys::single(keys::DAMAGE_COUNT);
            let count = || {
                let count = unless_damaged(db.row::<u64>(&key))?.flatten();
                db.put(key.clone(), &(count.unwrap_or(0) + 1));
                Ok(())
            };
            db.transact(Purpose::Adding, count).ok();
        }
        Ok(verified)
    }
}

fn verify_session(
    db: &Db,
    listed: Listed,
    verified: &mut Verified,
    report: &mut dyn FnMut(Damage),
) -> Result<()> {
    let address = listed.address.clone();
    let id = listed.header.id;
    // The list may hold a session that can no longer be found by its name.
    let both = db.fetch(&[address.key(), keys::name(&address.tenant, id)])?;
    match (&both[0], &both[1]) {
        (None, Some(_)) => report(Damage::in_session(&address, None, "its name does not find it")),
        (Some(stored), None) => {
            let header = decode_row::<Header>(&address.key(), stored.clone());
            if header.is_ok_and(|header| header.id == id) {
                report(Damage::in_session(&address, None, "its id does not find it"));
            }
        }
        _ => {}
    }
    let mut session = Session::open(db, listed)?;
    session.for_each(|session, body| {
        let read = session.pieces(&body).map(drop);
        if Damage::report(read, &address, Some(&body.id), report)?.is_some() {
            verified.count(body.len);
        }
        Ok::<_, Error>(())
    })?;
    Damage::report(session.check_records(), &address, None, report).map(drop)
}
