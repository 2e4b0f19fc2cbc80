//! Listing tenants and sessions, without opening any.

use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::{Damage, stored_pool};
use crate::ahead::{Needs, Scope};
use crate::backend::{Key, Purpose};
use crate::db::{Db, decode_row};
use crate::error::unless_damaged;
use crate::format::keys::{self, Id};
use crate::format::rows::{Address, Header, Home, Pool, Segment};
use crate::{BodyError, Result, Store};

/// A session's name and sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionInfo {
    /// Any text but the empty one.
    pub name: String,
    /// How many bodies it has.
    pub bodies: u64,
    /// Their total length.
    pub wire: u64,
    /// The compressed bytes that hold them. A segment is divided by what each session added.
    pub landed: u64,
    /// When a body last landed in it, in Unix seconds.
    pub updated: i64,
    /// What was [kept](Store::keep_indexes) about its bodies. Empty once another has landed.
    pub index: Vec<u8>,
}

pub struct Listed {
    pub address: Address,
    pub header: Header,
}

/// For each segment met so far, its stored bytes for each of its weight.
pub type Shares = HashMap<Id, f64>;

impl Listed {
    pub fn find(db: &Db, address: Address) -> Result<Option<Self>> {
        Ok(db.row(&address.key())?.map(|header| Self { address, header }))
    }

    /// Asks for what [`info`](Self::info) reads.
    pub fn list_size_needs(&self, needs: &mut Needs) {
        let Header { id, closed_pools, pool: last, .. } = &self.header;
        let closed: Vec<Pool> = (0..*closed_pools)
            .filter_map(|number| needs.row(keys::closed_pool(*id, number)))
            .collect();
        for piece in closed.iter().chain([last]).flat_map(|pool| &pool.pieces) {
            if let Home::Packed(packed) = piece.home {
                needs.value(keys::by_id(keys::SEGMENT, packed.segment));
            }
        }
    }

    pub fn read_sizes_ahead<'a>(db: &'a Db, sessions: &[Self]) -> Result<Scope<'a>> {
        db.read_ahead(|needs| {
            sessions.iter().for_each(|session| session.list_size_needs(needs));
            Ok(())
        })
    }

    pub fn info(&self, db: &Db, shares: &mut Shares) -> Result<SessionInfo> {
        let mut landed = 0.0;
        for number in 0..=self.header.closed_pools {
            let pool = unless_damaged(stored_pool(db, &self.header, number))?.unwrap_or_default();
            for piece in pool.pieces {
                landed += match piece.home {
                    Home::Own(own) => f64::from(own.stored),
                    Home::Packed(packed) => {
                        f64::from(packed.weight) * share(db, packed.segment, shares)?
                    }
                };
            }
        }
        let Header { bodies, wire, updated, .. } = self.header;
        let name = self.address.name.clone();
        let index = self.header.index.clone();
        Ok(SessionInfo { name, bodies, wire, landed: landed.round() as u64, updated, index })
    }

    /// The sessions of a tenant or of all, oldest first. Each is stored under both its name and its
    /// id, so that losing either is seen.
    pub fn all(db: &Db, tenant: Option<&str>, report: &mut dyn FnMut(Damage)) -> Result<Vec<Self>> {
        let prefix = |kind| tenant.map_or(vec![kind], |tenant| keys::prefix(kind, tenant));
        let (headers, damage) = db.rows::<Header>(&prefix(keys::HEADER))?;
        let (names, more_damage) = db.rows::<String>(&prefix(keys::NAME))?;
        for why in damage.into_iter().chain(more_damage) {
            report(Damage { why: format!("in the list of sessions, {why}"), ..Damage::default() });
        }
        let mut sessions = Vec::new();
        for (key, header) in headers {
            let Some((tenant, name)) = keys::split_tenant(&key) else { continue };
            let address = Address::new(tenant, &String::from_utf8_lossy(name));
            sessions.push(Self { address, header });
        }
        let listed: HashSet<_> = sessions
            .iter()
            .map(|found| keys::name(&found.address.tenant, found.header.id))
            .collect();
        for (key, name) in names.into_iter().filter(|(key, _)| !listed.contains(key)) {
            let Some((tenant, _)) = keys::split_tenant(&key) else { continue };
            let address = Address::new(tenant, &name);
            // It may only have come or gone between the two scans.
            let mut both = db.fetch(&[address.key(), key.clone()])?;
            if both[1].is_none() {
                continue;
            }
            match both[0].take().map(|stored| decode_row(&address.key(), stored)) {
                Some(Ok(header)) => sessions.push(Self { address, header }),
                _ => report(Damage::in_session(&address, None, "its header cannot be read")),
            }
        }
        sessions.sort_by_key(|session| session.header.id);
        sessions.dedup_by_key(|session| session.header.id);
        Ok(sessions)
    }
}

fn share(db: &Db, segment: Id, shares: &mut Shares) -> Result<f64> {
    if let Some(&share) = shares.get(&segment) {
        return Ok(share);
    }
    let row =
        unless_damaged(db.peek_row::<Segment>(&keys::by_id(keys::SEGMENT, segment)))?.flatten();
    let share = row.map_or(0.0, |row| row.stored() as f64 / row.weight.max(1) as f64);
    shares.insert(segment, share);
    Ok(share)
}

impl Store {
    /// The tenants that have sessions, sorted.
    pub fn tenants(&self) -> Result<Vec<String>> {
        let mut tenants = Vec::new();
        let mut range = keys::under(&[keys::HEADER]);
        loop {
            // One sound row names a tenant, and the scan then jumps past its others.
            let mut next: Option<(String, Key)> = None;
            self.db.backend.scan(
                range.clone(),
                &mut |key, stored| match keys::split_tenant(&key) {
                    Some((tenant, _)) if decode_row::<Header>(&key, stored.into()).is_ok() => {
                        let end = keys::under(&keys::prefix(keys::HEADER, tenant)).end;
                        next = Some((tenant.into(), end));
                        ControlFlow::Break(())
                    }
                    _ => ControlFlow::Continue(()),
                },
            )?;
            match next {
                Some((tenant, end)) if end > range.start => {
                    tenants.push(tenant);
                    range.start = end;
                }
                _ => break,
            }
        }
        tenants.sort();
        Ok(tenants)
    }

    /// The tenant's sessions, oldest first. It fails if damage may hide any.
    pub fn sessions(&self) -> Result<Vec<SessionInfo>> {
        let mut damage = None;
        let sessions = self.readable_sessions(|found| damage = Some(found))?;
        match damage {
            Some(damage) => Err(BodyError::damaged("the store", damage).into()),
            None => Ok(sessions),
        }
    }

    /// Keeps the [`index`](SessionInfo::index) of each of these sessions that has not changed since
    /// it was read. It fails rather than wait long for other writers.
    pub fn keep_indexes(&self, sessions: &[SessionInfo]) -> Result<()> {
        self.db.transact(Purpose::Indexing, || {
            let keys = sessions.iter().map(|session| keys::header(&self.tenant, &session.name));
            let _scope = self.db.read_keys_ahead(keys)?;
            for session in sessions {
                let found = Listed::find(&self.db, Address::new(&self.tenant, &session.name));
                if let Some(Listed { address, mut header }) = unless_damaged(found)?.flatten()
                    && header.bodies == session.bodies
                    && header.wire == session.wire
                {
                    header.index.clone_from(&session.index);
                    self.db.put(address.key(), &header);
                }
            }
            Ok(())
        })
    }

    /// The tenant's sessions that can be listed, oldest first. Damage goes to `report`.
    pub fn readable_sessions(&self, mut report: impl FnMut(Damage)) -> Result<Vec<SessionInfo>> {
        self.infos(&Listed::all(&self.db, Some(&self.tenant), &mut report)?)
    }

    /// Those of these sessions that are there and can be listed. None is opened.
    pub fn sessions_named(&self, names: &[&str]) -> Result<Vec<SessionInfo>> {
        let addresses: Vec<_> = names.iter().map(|name| Address::new(&self.tenant, name)).collect();
        let _scope = self.db.read_keys_ahead(addresses.iter().map(Address::key))?;
        let mut sessions = Vec::new();
        for address in addresses {
            sessions.extend(unless_damaged(Listed::find(&self.db, address))?.flatten());
        }
        self.infos(&sessions)
    }

    fn infos(&self, sessions: &[Listed]) -> Result<Vec<SessionInfo>> {
        let mut shares = Shares::default();
        let _scope = Listed::read_sizes_ahead(&self.db, sessions)?;
        sessions.iter().map(|session| session.info(&self.db, &mut shares)).collect()
    }
}
