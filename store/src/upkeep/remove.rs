//! Removing sessions. One short commit makes them vanish and leaves tombstones. Their bytes are then
//! [erased](super::erase). If that is interrupted, the next removal, compaction or upkeep finishes it.

use super::erase::sweep;
use crate::backend::{Chore, Purpose};
use crate::db::Db;
use crate::error::{unless_damaged, until_won};
use crate::format::keys;
use crate::format::rows::{Address, Tombstone};
use crate::read::Listed;
use crate::{BodyError, Error, Result, Store};

const SESSIONS_PER_COMMIT: usize = 500;

/// Adds to the commit that a session is gone.
pub fn bury(db: &Db, Listed { address, header }: Listed) {
    db.delete(address.key());
    db.delete(keys::name(&address.tenant, header.id));
    db.put(keys::by_id(keys::TOMBSTONE, header.id), &Tombstone { tenant: address.tenant, header });
}

impl Store {
    /// Deletes a session. When this returns, its bytes are in neither the file nor its log.
    /// In PostgreSQL its rows are gone, and their bytes go when that vacuums and recycles its log.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        let address = Address::new(&self.tenant, name);
        match self.remove_where(std::slice::from_ref(&address), |_| true) {
            Ok(removed) if removed.is_empty() => Err(Error::NoSession(name.into())),
            Err(damage) if damage.is_damage() => self.remove_headless(&address, damage),
            outcome => outcome.map(drop),
        }
    }

    /// [`remove`](Self::remove) for many at once. Returns the names of those that were there.
    pub fn remove_all(&mut self, names: &[String]) -> Result<Vec<String>> {
        let addresses: Vec<_> = names.iter().map(|name| Address::new(&self.tenant, name)).collect();
        self.remove_where(&addresses, |_| true)
    }

    /// Frees the name of a session whose header is beyond mending. Nothing says any more which
    /// bytes are its own, so they cannot be erased, and the error says so.
    fn remove_headless(&mut self, address: &Address, damage: Error) -> Result<()> {
        let db = &self.db;
        if unless_damaged(Listed::find(db, address.clone()))?.is_some() {
            return Err(damage);
        }
        let (names, _) = db.rows::<String>(&keys::prefix(keys::NAME, &address.tenant))?;
        db.transact(Purpose::Freeing, || {
            db.delete(address.key());
            for (key, _) in names.into_iter().filter(|(_, name)| *name == address.name) {
                db.delete(key);
            }
            Ok(())
        })?;
        let why = "its name is free again, but its bytes cannot be found and so were not erased; \
                   `bodycut copy` makes a store without them";
        Err(BodyError::damaged(format_args!("session {:?}", address.name), why).into())
    }

    /// Deletes the tenant's sessions in which nothing has landed since `unix_seconds`, and returns
    /// their names.
    pub fn remove_idle_since(&mut self, unix_seconds: i64) -> Result<Vec<String>> {
        let is_idle = |session: &Listed| session.header.updated < unix_seconds;
        let sessions = Listed::all(&self.db, Some(&self.tenant), &mut |_| ())?;
        let idle = sessions.into_iter().filter(is_idle).map(|session| session.address);
        self.remove_where(&idle.collect::<Vec<_>>(), is_idle)
    }

    fn remove_where(
        &mut self,
        addresses: &[Address],
        goes: impl Fn(&Listed) -> bool,
    ) -> Result<Vec<String>> {
        let db = &self.db;
        let mut removed = Vec::new();
        for addresses in addresses.chunks(SESSIONS_PER_COMMIT) {
            let bury_all = || {
                let _scope = db.read_keys_ahead(addresses.iter().map(Address::key))?;
                let mut names = Vec::new();
                for address in addresses {
                    if let Some(session) = Listed::find(db, address.clone())?
                        && goes(&session)
                    {
                        bury(db, session);
                        names.push(address.name.clone());
                    }
                }
                Ok(names)
            };
            removed.extend(until_won(|| db.transact(Purpose::Freeing, bury_all))?);
        }
        sweep(db)?;
        db.backend.tidy(Chore::Erase)?;
        Ok(removed)
    }
}
