//! Summing up each session. What is worked out is kept in the session's index, until a body lands.

use bodycut_prompt::Usage;
use bodycut_store::{Damage, SessionInfo, Store};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

use crate::names::escape;
use crate::{Call, Calls, Filter, Outcome, Result, time};

/// An index starts with this. Raise it when a better reader should go over old sessions.
const INDEX_VERSION: u8 = 2;
const INDEXES_PER_COMMIT: usize = 1000;

/// What a session's calls come to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overview {
    /// How many there are.
    pub calls: u64,
    /// Whether any is a framework's view.
    pub is_traced: bool,
    /// How the latest work went.
    pub outcome: Outcome,
    /// When the first call started, in Unix seconds, if that is known.
    pub started: Option<i64>,
    /// When the last call ended, or else started.
    pub ended: Option<i64>,
    /// The totals of those that have counts.
    pub usage: Usage,
}

/// A session in a list.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Its name and sizes.
    pub info: SessionInfo,
    /// What its calls come to.
    pub overview: Overview,
}

impl Calls<'_> {
    /// What the calls come to.
    pub fn overview(&mut self) -> Result<Overview> {
        if let Some(overview) = Overview::indexed(self.info()) {
            return Ok(overview);
        }
        let mut overview = Overview {
            is_traced: self.is_traced(),
            outcome: self.outcome()?,
            ..Overview::default()
        };
        for index in 0..self.len() {
            overview.add(&self.get(index)?);
        }
        Ok(overview)
    }
}

impl Overview {
    /// Counts one more call.
    pub fn add(&mut self, call: &Call) {
        let [started, ended] = [call.started, call.ended].map(|at| Some(at? / 1_000_000));
        self.calls += 1;
        self.usage += call.usage;
        self.started = self.started.into_iter().chain(started).min();
        self.ended = self.ended.max(ended.or(started));
    }

    fn indexed(session: &SessionInfo) -> Option<Self> {
        postcard::from_bytes(session.index.strip_prefix(&[INDEX_VERSION])?).ok()
    }

    fn to_index(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![INDEX_VERSION]).expect("a Vec takes all bytes")
    }
}

/// The tenant's sessions, oldest first. Damage that may hide some goes to `report`.
///
/// It opens only those in which a body has landed since they were last listed.
pub fn list(store: &Store, report: impl FnMut(Damage)) -> Result<Vec<Listed>> {
    let mut sessions = Vec::new();
    let mut unread = Vec::new();
    for info in store.readable_sessions(report)? {
        let overview = Overview::indexed(&info);
        if overview.is_none() {
            unread.push(sessions.len());
        }
        sessions.push(Some(Listed { info, overview: overview.unwrap_or_default() }));
    }
    let names: Vec<_> = unread
        .iter()
        .flat_map(|&at| &sessions[at])
        .map(|session| session.info.name.clone())
        .collect();
    let mut places = unread.into_iter();
    let mut indexed = Vec::new();
    crate::for_each_session(store, &names, read, |_, outcome| {
        let session = &mut sessions[places.next().expect("a place for each name")];
        match outcome {
            Ok(listed) => {
                if !listed.info.index.is_empty() {
                    indexed.push(listed.info.clone());
                }
                *session = Some(listed);
            }
            Err(error) if error.is_gone() => *session = None,
            Err(error) if error.is_damage() => {}
            Err(error) => return Err(error),
        }
        Ok(true)
    })?;
    // A store that is busy, full or read-only only makes the next list as slow as this one.
    indexed.chunks(INDEXES_PER_COMMIT).try_for_each(|chunk| store.keep_indexes(chunk)).ok();
    Ok(sessions.into_iter().flatten().collect())
}

/// The names of those sessions, among the `named` or else among all, that `filter` takes.
pub fn choose(
    store: &Store,
    named: &[String],
    filter: &Filter,
    report: impl FnMut(Damage),
) -> Result<Vec<String>> {
    let mut names = named.to_vec();
    if filter.is_by_name() {
        if named.is_empty() {
            names.extend(store.readable_sessions(report)?.into_iter().map(|session| session.name));
        }
        names.retain(|name| name.starts_with(&filter.prefix));
        return Ok(names);
    }
    let sessions = match named {
        [] => list(store, report)?,
        _ => named.iter().map(|name| read(store, name)).collect::<Result<_>>()?,
    };
    Ok(sessions
        .into_iter()
        .filter(|session| filter.takes(session))
        .map(|session| session.info.name)
        .collect())
}

/// A damaged session gets no index, since it may be mended.
fn read(store: &Store, name: &str) -> Result<Listed> {
    let mut calls = Calls::open(store.session(name)?)?;
    let overview = calls.overview()?;
    let index = if calls.damage().is_empty() { overview.to_index() } else { Vec::new() };
    Ok(Listed { info: SessionInfo { index, ..calls.info().clone() }, overview })
}

impl Listed {
    /// When its last call ended, or with no such time when a body last landed, in Unix seconds.
    pub fn last_active(&self) -> i64 {
        self.overview.ended.unwrap_or(self.info.updated)
    }

    /// Its landed bytes, as a percentage of its wire bytes.
    pub fn landed_pct(&self) -> Option<f64> {
        let SessionInfo { wire, landed, .. } = self.info;
        (wire > 0).then(|| 100.0 * landed as f64 / wire as f64)
    }
}

/// The members that every report of a session has. Names are [escaped](escape).
impl Serialize for Listed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { info, overview } = self;
        let failure = overview.outcome.failure();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("session", &escape(&info.name))?;
        map.serialize_entry("traced", &overview.is_traced)?;
        map.serialize_entry("status", overview.outcome.word())?;
        map.serialize_entry("error", &failure.map(|failure| &failure.error))?;
        map.serialize_entry("failed_run", &failure.map(|failure| escape(&failure.run)))?;
        map.serialize_entry("failed_run_name", &failure.map(|failure| &failure.name))?;
        map.serialize_entry("calls", &overview.calls)?;
        map.serialize_entry("input_tokens", &overview.usage.input_tokens)?;
        map.serialize_entry("cached_tokens", &overview.usage.cached_tokens)?;
        map.serialize_entry("output_tokens", &overview.usage.output_tokens)?;
        map.serialize_entry("bodies", &info.bodies)?;
        map.serialize_entry("wire", &info.wire)?;
        map.serialize_entry("landed", &info.landed)?;
        map.serialize_entry("landed_pct", &self.landed_pct())?;
        map.serialize_entry("started", &overview.started.map(time::from_seconds))?;
        map.serialize_entry("active", &time::from_seconds(self.last_active()))?;
        map.serialize_entry("updated", &time::from_seconds(info.updated))?;
        map.end()
    }
}
