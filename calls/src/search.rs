//! Searching a session: which call first had some text, and which dropped it.
//!
//! ```
//! use bodycut_prompt::search::{Pattern, Syntax};
//! # let folder = tempfile::tempdir()?;
//! # let mut store = bodycut_store::Store::open(folder.path().join("bodycut.db"))?;
//!
//! store.put("chat", "1", br#"{"messages":[{"role":"user","content":"A refund, please"}]}"#)?;
//! let pattern = Pattern::new("refund", Syntax::default())?;
//! let outcome = bodycut_calls::search::session(store.session("chat")?, &pattern, true)?;
//! assert_eq!(outcome.hits[0].first.as_ref().unwrap().id, "1");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::io::Read;
use std::ops::Range;

use bodycut_prompt::Text;
use bodycut_prompt::history::Relation;
use bodycut_prompt::search::{Pattern, Searcher, Snippet};
use bodycut_store::{BodyError, BodyInfo, Session, Store};
use foldhash::{HashMap, HashSet};
use serde::ser::SerializeMap;

use crate::names::escape;
use crate::reader::Reader;
use crate::{Calls, Result, envelope};

/// Some text, however many calls resent it.
#[derive(Clone, Debug)]
pub struct Hit {
    /// Its message's role, or `tools`, `error`, `feedback` or `metadata`.
    pub role: String,
    /// The match, and the text around it.
    pub snippet: Snippet,
    /// The id of the first body that has it.
    pub body: String,
    /// The first call that sent or answered it. `None` if it is in no call.
    pub first: Option<Named>,
    /// The last.
    pub last: Option<Named>,
    /// The call after those that went on from one of them without it.
    pub dropped_by: Option<Named>,
}

/// A call's number and id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// From 1.
    pub number: usize,
    /// Its id.
    pub id: String,
}

/// What a session has.
#[derive(Debug, Default)]
pub struct Searched {
    /// Whether anything matched.
    pub has_match: bool,
    /// In the order of their first calls, if they were asked for.
    pub hits: Vec<Hit>,
    /// The bodies that could not be searched.
    pub damage: Vec<BodyError>,
}

/// Searches the named sessions on every core. `visit` gets them in order, and returns whether to
/// go on.
pub fn sessions<E>(
    store: &Store,
    names: &[String],
    pattern: &Pattern,
    wants_hits: bool,
    visit: impl FnMut(&str, Result<Searched>) -> Result<bool, E>,
) -> Result<(), E> {
    let search = |store: &Store, name: &str| session(store.session(name)?, pattern, wants_hits);
    crate::for_each_session(store, names, search, visit)
}

/// Searches every body of a session. Without `wants_hits`, it stops at the first match.
pub fn session(session: Session, pattern: &Pattern, wants_hits: bool) -> Result<Searched> {
    let mut reader = Reader::new(session);
    let mut searcher = Searcher::new(pattern);
    let mut has_match = false;
    for pool in 0..reader.session.pool_count() {
        let bodies = reader.session.bodies_in(pool)?;
        has_match = bodies.iter().any(|body| !search(&mut reader, &mut searcher, body).is_empty());
        if has_match {
            break;
        }
    }
    if has_match && wants_hits {
        let mut calls = Calls::open(reader.session)?;
        let hits = hits(&mut calls, &mut searcher)?;
        return Ok(Searched { has_match, hits, damage: calls.reader.damage });
    } else if !has_match {
        let records = reader.session.check_records();
        reader.set_aside(records);
    }
    reader.check()?;
    Ok(Searched { has_match, hits: Vec::new(), damage: reader.damage })
}

/// The numbers of the matches in a body.
fn search(reader: &mut Reader, searcher: &mut Searcher, body: &BodyInfo) -> Vec<u32> {
    let Some(text) = reader.text(body) else { return Vec::new() };
    let role = match &*body.labels.role {
        "response" => "assistant",
        _ if body.id.starts_with("feedback.") => "feedback",
        _ => "metadata",
    };
    match text.slice(0..2)[..] {
        // A body in a file of its own keeps its UTF-16.
        [0xff, 0xfe] | [0xfe, 0xff] => {
            let mut decoded = Vec::new();
            encoding_rs_io::DecodeReaderBytes::new(&text.to_vec()[..])
                .read_to_end(&mut decoded)
                .ok();
            return searcher.search(Text::whole(&decoded), 0..decoded.len(), role);
        }
        [b'0'..=b'9', _] => {}
        _ => return searcher.search(text, 0..body.len, role),
    }
    let Some(parts) = envelope::parts(text, body.len) else {
        return searcher.search(text, 0..body.len, role);
    };
    let mut matches = Vec::new();
    for (name, range) in parts {
        let name_end = range.start - 1;
        matches.extend(searcher.search(text, name_end - name.len()..name_end, role));
        matches.extend(searcher.search(text, range, if name == "error" { "error" } else { role }));
    }
    matches
}

/// Where one match is. Calls are indexes.
struct Sighting {
    number: u32,
    body: String,
    calls: Option<[usize; 2]>,
    /// The calls whose requests have it.
    sent: Vec<Range<usize>>,
}

#[derive(Default)]
struct Sightings {
    all: Vec<Sighting>,
    places: HashMap<u32, usize>,
}

impl Sightings {
    fn add(&mut self, number: u32, body: &BodyInfo, call: Option<usize>, is_sent: bool) {
        let place = *self.places.entry(number).or_insert_with(|| {
            self.all.push(Sighting {
                number,
                body: body.id.clone(),
                calls: None,
                sent: Vec::new(),
            });
            self.all.len() - 1
        });
        let sighting = &mut self.all[place];
        let Some(call) = call else { return };
        let [first, last] = sighting.calls.unwrap_or([call; 2]);
        sighting.calls = Some([first.min(call), last.max(call)]);
        match sighting.sent.last_mut() {
            _ if !is_sent => {}
            Some(calls) if calls.end >= call => calls.end = call + 1,
            _ => sighting.sent.push(call..call + 1),
        }
    }
}

fn hits(calls: &mut Calls, searcher: &mut Searcher) -> Result<Vec<Hit>> {
    let sightings = sightings(calls, searcher)?;
    let may_be_dropped = |sighting: &Sighting| {
        !sighting.sent.is_empty() && sighting.calls.is_some_and(|[_, last]| last + 1 < calls.len())
    };
    // Each call that lost some history, with the call that had it.
    let mut rewrites = Vec::new();
    if sightings.iter().any(may_be_dropped) {
        calls.for_each_step(|index, step| {
            if matches!(step.relation, Relation::Trimmed | Relation::Summarised | Relation::Edited)
            {
                rewrites.extend(step.previous.map(|previous| (index, previous)));
            }
        })?;
    }
    let mut hits = Vec::new();
    for Sighting { number, body, calls: range, sent } in sightings {
        let was_sent = |call: usize| {
            let at = sent.partition_point(|calls| calls.end <= call);
            sent.get(at).is_some_and(|calls| calls.contains(&call))
        };
        let last = range.map_or(usize::MAX, |[_, last]| last);
        let later = &rewrites[rewrites.partition_point(|&(index, _)| index <= last)..];
        let dropped_by = later.iter().find(|(_, previous)| was_sent(*previous));
        let mut name = |index: usize| Named { number: index + 1, id: calls.id(index) };
        let found = searcher.found(number).clone();
        hits.push(Hit {
            role: found.role,
            snippet: found.snippet,
            body,
            first: range.map(|[first, _]| name(first)),
            last: range.map(|[_, last]| name(last)),
            dropped_by: dropped_by.map(|&(index, _)| name(index)),
        });
    }
    Ok(hits)
}

fn sightings(calls: &mut Calls, searcher: &mut Searcher) -> Result<Vec<Sighting>> {
    let mut sightings = Sightings::default();
    let mut searched = HashSet::default();
    let mut by_id = HashMap::default();
    for (index, entry) in calls.entries.iter().enumerate() {
        for (key, is_request) in [(entry.request, true), (entry.response, false)] {
            let Some(mut body) = key.and_then(|key| calls.reader.body(key)) else { continue };
            searched.insert(body.key());
            if !is_request && body.labels.role != "response" {
                body.labels = bodycut_store::Labels::new("response", "").into();
            }
            for number in search(&mut calls.reader, searcher, &body) {
                sightings.add(number, &body, Some(index), is_request);
            }
        }
        by_id.extend(entry.known.as_ref().map(|known| (known.call.id.clone(), index)));
    }

    // A trace repeats its calls' text in the runs around them, which says nothing new.
    let in_calls: HashSet<_> = sightings
        .all
        .iter()
        .map(|sighting| searcher.found(sighting.number).snippet.clone())
        .collect();
    for pool in 0..calls.reader.session.pool_count() {
        for body in calls.reader.session.bodies_in(pool)? {
            if searched.contains(&body.key()) {
                continue;
            }
            let call = body.id.rsplit_once(':').and_then(|(id, _)| by_id.get(id).copied());
            for number in search(&mut calls.reader, searcher, &body) {
                if !in_calls.contains(&searcher.found(number).snippet) {
                    sightings.add(number, &body, call, false);
                }
            }
        }
    }
    calls.reader.check()?;
    sightings.all.sort_by_key(|sighting| sighting.calls.map_or(usize::MAX, |[first, _]| first));
    Ok(sightings.all)
}

/// Ids are [escaped](escape). `match` has the start and the end of the match, in characters.
impl serde::Serialize for Hit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (key, call) in
            [("first", &self.first), ("last", &self.last), ("dropped_by", &self.dropped_by)]
        {
            map.serialize_entry(key, &call.as_ref().map(|call| escape(&call.id)))?;
            map.serialize_entry(&format!("{key}_number"), &call.as_ref().map(|call| call.number))?;
        }
        let Snippet { text, matched } = &self.snippet;
        map.serialize_entry("body", &escape(&self.body))?;
        map.serialize_entry("role", &self.role)?;
        map.serialize_entry("text", text)?;
        map.serialize_entry(
            "match",
            &[matched.start, matched.end].map(|at| text[..at].chars().count()),
        )?;
        map.end()
    }
}
