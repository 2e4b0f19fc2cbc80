//! Bodies that came for one id, and are kept as `ID` and `ID~HASH`.
//!
//! Which of them counts depends on their bytes alone, and never on which came first. It answers to
//! the plain id. If that is not the one stored under it, the one that is answers to `ID~first`.

use std::cmp::Reverse;

use bodycut_reference::pack::content_hash;
use bodycut_store::{BodyInfo, Session};

pub const FIRST: &str = "~first";

/// A body's run, and what it is of that run, such as `post` or `response`.
pub fn split_id(id: &str) -> Option<(&str, &str)> {
    plain_id(id).rsplit_once(':')
}

pub fn plain_id(id: &str) -> &str {
    match id.rsplit_once('~') {
        Some((plain, hash)) if hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok() => plain,
        _ => id,
    }
}

/// Sorts the bodies of one id, best first: by their `src` labels, then by length, then by hash.
pub fn rank(session: &mut Session, rivals: &mut [&BodyInfo]) {
    if rivals.len() > 1 {
        rivals.sort_by_cached_key(|body| {
            let mut bytes = Vec::new();
            let hash = session.read(body, &mut bytes).ok().map(|()| content_hash(&bytes));
            Reverse((hash.is_some(), body.labels.src.clone(), body.len, hash))
        });
    }
}

/// The one of `bodies` that answers to `id`.
pub fn resolve<'b>(
    session: &mut Session,
    bodies: &'b [BodyInfo],
    id: &str,
) -> Option<&'b BodyInfo> {
    let mut rivals: Vec<_> = match id.strip_suffix(FIRST) {
        Some(stored) => bodies.iter().filter(|body| body.id == stored).collect(),
        None => bodies.iter().filter(|body| body.id == id || plain_id(&body.id) == id).collect(),
    };
    rank(session, &mut rivals);
    rivals.first().copied()
}
