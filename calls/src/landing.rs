//! What sources share when they land arrivals that nobody can send again.

use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Body, BodyError, Error, Labels, Put, Result, Target};

/// The session of what belongs to no run. No project's sessions start so.
pub const STRAYS: &str = "@unplaced";

/// A larger session stays where it is, since merging holds it in memory.
const MAX_MERGED: u64 = 64 << 20;

/// `PROJECT/THREAD`, or `PROJECT@TRACE` with no thread. Escapes keep any two apart.
pub fn session_name(project: &str, thread: &str, trace: &str) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace('@', "%40");
    let project = if project.is_empty() { "default".into() } else { escape(project) };
    if thread.is_empty() {
        format!("{project}@{}", escape(trace))
    } else {
        format!("{project}/{thread}")
    }
}

/// Whether a session is named after a trace or a call, for want of a conversation's id.
pub fn is_unnamed(session: &str) -> bool {
    !session.contains('/') && session.contains('@') && session != STRAYS
}

/// A session whose header is beyond mending takes nothing more, so another takes its place.
pub fn writable(batch: &mut Batch, mut session: String) -> Result<String> {
    // The limit is for damage so wide that no name can be looked up.
    for _ in 0..8 {
        match batch.has_session(&session) {
            Err(damage) if damage.is_damage() => session.push('~'),
            outcome => return outcome.map(|_| session),
        }
    }
    Err(Error::Database("its list of sessions is damaged".into()))
}

/// Lands a body, as `ID~HASH` if its own id holds other bytes. Returns whether it was new.
pub fn keep(
    batch: &mut Batch,
    session: &str,
    id: &str,
    labels: &Labels,
    bytes: &[u8],
) -> Result<bool> {
    let mut put = |id: &str| batch.put(Target::named(session), &Body { id, labels, bytes });
    let outcome = match put(id) {
        Err(Error::Body(BodyError::Conflict { .. } | BodyError::Damaged { .. })) => {
            put(&format!("{id}~{:016x}", content_hash(bytes)))
        }
        outcome => outcome,
    };
    if let Err(Error::Body(error)) = &outcome {
        tracing::warn!("in session {session:?}, {error}");
        return Ok(false);
    }
    Ok(outcome? == Put::Landed)
}

/// Moves all of one session into another, and returns whether it did.
pub fn merge(batch: &mut Batch, from: &str, into: &str) -> Result<bool> {
    if from == into || batch.wire(from).or_else(ignore_damage)? > MAX_MERGED {
        return Ok(false);
    }
    let into = writable(batch, into.into())?;
    batch.move_notes(from, &into).or_else(ignore_damage)?;
    for (id, labels, bytes) in batch.take_session(from).or_else(ignore_damage)? {
        keep(batch, &into, &id, &labels, &bytes)?;
    }
    Ok(true)
}

/// Damage in what is stored must not keep new arrivals out.
pub fn ignore_damage<T: Default>(error: Error) -> Result<T> {
    if matches!(error, Error::Body(_)) { Ok(T::default()) } else { Err(error) }
}
