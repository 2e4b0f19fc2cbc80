//! How a session's latest top-level run went, and which run raised its error.

use foldhash::HashMap;

use super::Run;
use super::read::{MAX_DEPTH, Runs};
use super::wire::HEAD;
use crate::call::gist;
use crate::reader::Reader;
use crate::{Failure, Outcome, Status};

/// `None` if the session has no runs.
pub fn of_latest_run(runs: &Runs, reader: &mut Reader) -> Option<Outcome> {
    let mut all = HashMap::default();
    for id in runs.ids() {
        all.insert(id, Run::of_all(&runs.arrivals(reader, id, &[HEAD, "error"])));
    }
    // A thread may be set on an inner run, whose parents are then in another session.
    let is_top_level =
        |run: &Run| !runs.has(&run.parent) && !run.ancestors().any(|id| runs.has(id));
    let top_level = all.iter().filter(|(_, run)| is_top_level(run));
    let (&id, latest) = top_level.max_by_key(|(id, run)| (run.start.or(run.end), **id))?;
    Some(match latest.status() {
        Status::Error => Outcome::Failed(raiser(&all, id)),
        Status::Running => Outcome::Running,
        _ => Outcome::Ok,
    })
}

/// An error passes up through every run around the one that raised it.
fn raiser(all: &HashMap<&str, Run>, top: &str) -> Failure {
    let error_of = |run: &Run| run.error.as_deref().map(gist);
    let error = error_of(&all[top]);
    let depth = |run: &Run| {
        let parents = std::iter::successors(Some(&*run.parent), |id| Some(&*all.get(id)?.parent));
        let by_order = run.ancestors().position(|id| id == top);
        by_order.or_else(|| parents.take(MAX_DEPTH).position(|id| id == top))
    };
    let alike = all.iter().filter(|(_, run)| error_of(run) == error);
    let deepest = alike.filter_map(|(id, run)| Some((depth(run)?, run.start, *id))).max();
    let id = deepest.map_or(top, |(.., id)| id);
    Failure { run: id.into(), name: all[id].name.clone(), error: error.unwrap_or_default() }
}
