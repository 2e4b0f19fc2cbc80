//! A session's calls, and the chart of them.

use std::sync::Arc;

use bodycut_calls::names::escape;
use bodycut_calls::{Calls, Listed, Overview, PART_CALLS, Result, Row, Status};
use bodycut_prompt::history::Relation;
use serde_json::{Value, json};

use super::{Answer, Params, Reader};

/// A chart has at most this many points, and as many again that it marks.
const CHART_POINTS: usize = 2000;

/// What makes a call worth a look.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Trimmed,
    Summarised,
    Edited,
    Breaks,
    Error,
}

const KINDS: [Kind; 5] = [Kind::Trimmed, Kind::Summarised, Kind::Edited, Kind::Breaks, Kind::Error];

impl Kind {
    fn has(self, row: &Row) -> bool {
        match self {
            Self::Trimmed => row.relation == Relation::Trimmed,
            Self::Summarised => row.relation == Relation::Summarised,
            Self::Edited => row.relation == Relation::Edited,
            Self::Breaks => row.cache.broken().is_some(),
            Self::Error => row.call.status == Status::Error,
        }
    }
}

/// What a session's chart shows, and the rows of one part in the order of their streams.
#[derive(Default)]
pub struct Timeline {
    pub part: usize,
    pub(super) rows: Vec<Row>,
    points: Vec<Value>,
    /// For each kind, the places of its rows among all.
    places: [Vec<u32>; KINDS.len()],
    overview: Overview,
    damage: Vec<String>,
}

impl Timeline {
    /// The one that has the row, or the call, with this index.
    pub(super) fn of(reader: &Reader, calls: &mut Calls, index: usize) -> Result<Arc<Self>> {
        let part = index / PART_CALLS;
        reader.timeline(&calls.info().clone(), part, || {
            let mut found = Self { part, ..Self::default() };
            let stride = calls.len().div_ceil(CHART_POINTS).max(1);
            let mut timeline = calls.timeline();
            // The next rows that may be a point, as any call and as one of a kind.
            let mut due = [0; 2];
            for number in 0.. {
                let rows = timeline.next_part()?;
                if rows.is_empty() {
                    break;
                }
                for (place, row) in (number * PART_CALLS..).zip(&rows) {
                    let due = &mut due[usize::from(found.count(place, row))];
                    if place >= *due {
                        *due = place + stride;
                        found.points.push(point(row));
                    }
                }
                if number == part {
                    found.rows = rows;
                }
            }
            found.overview.is_traced = calls.is_traced();
            found.overview.outcome = calls.outcome()?;
            found.damage = calls.damage().iter().map(ToString::to_string).collect();
            Ok(found)
        })
    }

    /// Returns whether it is of any kind.
    fn count(&mut self, place: usize, row: &Row) -> bool {
        self.overview.add(&row.call);
        for kind in KINDS.into_iter().filter(|kind| kind.has(row)) {
            self.places[kind as usize].push(place as u32);
        }
        KINDS.iter().any(|kind| kind.has(row))
    }

    pub(super) fn row(&self, index: usize) -> Option<&Row> {
        self.rows.iter().find(|row| row.call.number == index + 1)
    }
}

fn point(row: &Row) -> Value {
    let Row { call, .. } = row;
    json!({
        "call": escape(&call.id), "number": call.number, "stream": row.stream,
        "relation": row.relation, "cache": row.cache.word(), "status": call.status,
        "request_bytes": call.request.as_ref().map(|request| request.len),
        "input_tokens": call.usage.input_tokens, "cached_tokens": call.usage.cached_tokens,
    })
}

pub fn session(reader: &Reader, params: &Params) -> Answer {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let timeline = Timeline::of(reader, &mut calls, 0)?;
    let [trimmed, summarised, edited, breaks, error] = timeline.places.each_ref().map(Vec::len);
    Ok(json!({
        "summary": Listed { info: calls.info().clone(), overview: timeline.overview.clone() },
        "counts": {"trimmed": trimmed, "summarised": summarised, "edited": edited, "breaks": breaks, "error": error},
        "points": timeline.points, "damage": timeline.damage,
    }))
}

/// An answer ends with its part, so that it needs only that one's rows.
pub fn calls(reader: &Reader, params: &Params) -> Answer {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let limit = params.limit(200);
    let (total, places): (_, Vec<_>) = match params.only {
        None => (calls.len(), (params.from..calls.len()).take(limit).collect()),
        Some(kind) => {
            let all = &Timeline::of(reader, &mut calls, 0)?.places[kind as usize];
            (all.len(), all.iter().skip(params.from).take(limit).map(|&at| at as usize).collect())
        }
    };
    let timeline = Timeline::of(reader, &mut calls, places.first().copied().unwrap_or(0))?;
    let in_part = places.iter().take_while(|&place| place / PART_CALLS == timeline.part);
    let items: Vec<_> = in_part.filter_map(|place| timeline.rows.get(place % PART_CALLS)).collect();
    let next = Some(params.from.saturating_add(items.len())).filter(|&next| next < total);
    Ok(json!({"total": total, "items": items, "next": next}))
}
