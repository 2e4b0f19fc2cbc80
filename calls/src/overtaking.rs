//! Calls that land before the call that they carry on, as exported spans may, and proxied calls
//! when several servers write.
//!
//! Such a call starts a session of its own and leaves a note of what it awaits. When that lands, the
//! session is merged into the earlier call's.

use bodycut_prompt::history::Marks;
use bodycut_store::{Batch, Result, Wanted};

use crate::grouping::note;
use crate::landing::{ignore_damage, is_unnamed, merge};

/// The kinds of note: the mark of a history or the id of a response, with when the call that awaits
/// it began; and the name of a session that was merged.
const AWAITED: u8 = b'W';
const MERGED: u8 = b'M';

/// Notes what a call that began at `at` carries on, if anything.
pub fn note_awaited(batch: &mut Batch, session: &str, marks: &Marks, at: i64) -> Result<()> {
    let key = match (&marks.previous_response, marks.turns.first()) {
        (Some(id), _) => id.as_bytes().to_vec(),
        (None, Some(turn)) => turn.history.to_le_bytes().into(),
        (None, None) => return Ok(()),
    };
    batch.set_note(session, AWAITED, &key, &at.to_le_bytes())
}

pub fn want(wanted: &mut Wanted, key: &[u8]) {
    wanted.note(AWAITED, key);
}

/// Takes in the session that awaits `key`. A call that began after that one is not what it meant.
pub fn adopt(batch: &mut Batch, session: &str, key: &[u8], at: i64) -> Result<()> {
    let Some(awaiting) = note(batch, AWAITED, key)? else { return Ok(()) };
    let Ok(began) = awaiting.value.try_into().map(i64::from_le_bytes) else { return Ok(()) };
    if at <= began {
        batch.set_note(&awaiting.session, AWAITED, key, &[])?;
        if is_unnamed(&awaiting.session) && merge(batch, &awaiting.session, session)? {
            batch.set_note(session, MERGED, awaiting.session.as_bytes(), &[])?;
        }
    }
    Ok(())
}

/// Where the bodies of `session` are now, for an answer whose request landed there.
pub fn present_session(batch: &mut Batch, session: &str) -> Result<String> {
    if batch.has_session(session).or_else(ignore_damage)? {
        return Ok(session.into());
    }
    Ok(note(batch, MERGED, session.as_bytes())?.map_or(session.into(), |note| note.session))
}
