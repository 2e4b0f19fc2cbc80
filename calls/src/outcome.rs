//! How a session's latest top-level run went, and which run raised its error.

use foldhash::HashMap;

use crate::call::gist;
use crate::{Failure, Outcome};

/// Parents can name each other, so a climb through them has a limit.
pub const MAX_DEPTH: usize = 100;

/// A run or a span.
pub struct Node {
    pub name: String,
    /// The id of its nearest ancestor that the session has. A thread may be set on an inner run,
    /// whose ancestors are then in another.
    pub parent: Option<String>,
    pub start: Option<i64>,
    pub is_ended: bool,
    pub error: Option<String>,
}

/// `None` if there are no nodes.
pub fn of_latest(nodes: &HashMap<&str, Node>) -> Option<Outcome> {
    let top_level = nodes.iter().filter(|(_, node)| node.parent.is_none());
    let (&id, latest) = top_level.max_by_key(|(id, node)| (node.start, **id))?;
    Some(match &latest.error {
        Some(error) => Outcome::Failed(raiser(nodes, id, gist(error))),
        None if latest.is_ended => Outcome::Ok,
        None => Outcome::Running,
    })
}

/// An error passes up through every run around the one that raised it.
fn raiser(nodes: &HashMap<&str, Node>, top: &str, error: String) -> Failure {
    let depth = |id| {
        let ancestors = std::iter::successors(Some(id), |id| nodes.get(id)?.parent.as_deref());
        ancestors.take(MAX_DEPTH).position(|id| id == top)
    };
    let alike = nodes
        .iter()
        .filter(|(_, node)| node.error.as_deref().is_some_and(|own| gist(own) == error));
    let deepest = alike.filter_map(|(&id, node)| Some((depth(id)?, node.start, id))).max();
    let id = deepest.map_or(top, |(.., id)| id);
    Failure { run: id.into(), name: nodes[id].name.clone(), error }
}
