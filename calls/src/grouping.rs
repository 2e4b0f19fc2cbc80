//! Finding the session of a call that names none, by the history or the answer that it carries on.
//!
//! Each call leaves notes under its marks, so this works after a restart, and from any server.

use bodycut_prompt::Response;
use bodycut_prompt::history::Marks;
use bodycut_store::{Batch, Note, Result, Wanted};

use crate::landing::ignore_damage;

/// The kinds of note: the marks of a history and of an answer, a response's id, and the hash of a
/// request that failed.
const HISTORY: u8 = b'H';
const ANSWER: u8 = b'A';
const RESPONSE_ID: u8 = b'I';
const FAILED: u8 = b'F';

/// An answer that more calls gave tells none of them apart.
const MAX_ALIKE_ANSWERS: u32 = 64;

/// What [`failed_attempt`] and [`predecessor`] will look at.
pub fn want_predecessor(wanted: &mut Wanted, marks: Option<&Marks>, request_hash: u64) {
    wanted.noted_session(FAILED, &request_hash.to_le_bytes());
    let Some(marks) = marks else { return };
    if let Some(id) = &marks.previous_response {
        return wanted.noted_session(RESPONSE_ID, id.as_bytes());
    }
    for turn in &marks.turns {
        wanted.noted_session(HISTORY, &turn.history.to_le_bytes());
        if let Some(answer) = turn.answer {
            wanted.note(ANSWER, &answer.to_le_bytes());
        }
    }
}

/// What [`note_request`] will look at.
pub fn want_request(wanted: &mut Wanted, marks: &Marks) {
    wanted.note(HISTORY, &marks.history.to_le_bytes());
}

/// What [`note_answer`] will look at.
pub fn want_answer(wanted: &mut Wanted, marks: &Marks, answer: &Response) {
    if let Some(mark) = marks.answer(answer) {
        wanted.note(ANSWER, &mark.to_le_bytes());
    }
}

/// The session of the call that this one carries on.
pub fn predecessor(batch: &mut Batch, marks: &Marks) -> Result<Option<String>> {
    if let Some(id) = &marks.previous_response {
        return Ok(note(batch, RESPONSE_ID, id.as_bytes())?.map(|note| note.session));
    }
    for turn in &marks.turns {
        let by_history = Waiting::read(batch, HISTORY, turn.history)?;
        if let Some(only) = by_history.as_ref().filter(|waiting| waiting.count == 1) {
            return Ok(Some(only.session.clone()));
        }
        let by_answer = match turn.answer {
            Some(answer) => Waiting::read(batch, ANSWER, answer)?,
            None => None,
        };
        // Conversations that start alike may differ in their answers. And after a deep trim, an
        // answer that only one call gave is all that is left.
        let chosen = match (by_history, by_answer) {
            (_, Some(answered)) if answered.history == turn.history => answered,
            (Some(waiting), _) => waiting,
            (None, Some(answered)) if answered.count == 1 => answered,
            _ => continue,
        };
        return chosen.take(batch).map(Some);
    }
    Ok(None)
}

/// The session of an attempt at this very request which failed, and has not been made again.
pub fn failed_attempt(batch: &mut Batch, request_hash: u64) -> Result<Option<String>> {
    let key = request_hash.to_le_bytes();
    let Some(attempt) = note(batch, FAILED, &key)?.filter(|note| note.value.is_empty()) else {
        return Ok(None);
    };
    batch.set_note(&attempt.session, FAILED, &key, b"retried")?;
    Ok(Some(attempt.session))
}

/// The session of the latest call that had this history.
pub fn same_history(batch: &Batch, marks: &Marks) -> Result<Option<String>> {
    Ok(Waiting::read(batch, HISTORY, marks.history)?.map(|waiting| waiting.session))
}

pub fn note_request(batch: &mut Batch, session: &str, marks: &Marks) -> Result<()> {
    // What follows such a request names it, and does not repeat it.
    if marks.previous_response.is_some() || marks.conversation.is_some() {
        return Ok(());
    }
    Waiting::add(batch, HISTORY, marks.history, session, marks.history)
}

pub fn note_answer(
    batch: &mut Batch,
    session: &str,
    marks: &Marks,
    answer: &Response,
) -> Result<()> {
    if marks.can_be_named
        && let Some(id) = answer.id()
    {
        batch.set_note(session, RESPONSE_ID, id.as_bytes(), &[])?;
    }
    match marks.answer(answer) {
        Some(mark) => Waiting::add(batch, ANSWER, mark, session, marks.history),
        None => Ok(()),
    }
}

pub fn note_failure(batch: &mut Batch, session: &str, request_hash: u64) -> Result<()> {
    batch.set_note(session, FAILED, &request_hash.to_le_bytes(), &[])
}

pub fn note(batch: &Batch, kind: u8, key: &[u8]) -> Result<Option<Note>> {
    batch.note(kind, key).or_else(ignore_damage)
}

/// The sessions whose calls left one mark, as a stack. A call that carries one on takes the latest
/// off, so that conversations which are alike so far each keep a session of their own. The last one
/// stays, for forks.
///
/// The mark's own note is the top. It holds the count and that call's history. Once there are
/// several, each has a note under the mark and its place too.
struct Waiting {
    kind: u8,
    mark: u64,
    count: u32,
    session: String,
    history: u64,
}

impl Waiting {
    fn read(batch: &Batch, kind: u8, mark: u64) -> Result<Option<Self>> {
        Self::read_at(batch, kind, mark, &mark.to_le_bytes())
    }

    fn read_at(batch: &Batch, kind: u8, mark: u64, key: &[u8]) -> Result<Option<Self>> {
        let Some(Note { session, value }) = note(batch, kind, key)? else { return Ok(None) };
        // What a note leaves out is as usual: one session, whose history is the mark.
        let (count, history) =
            postcard::from_bytes::<(u32, Option<[u8; 8]>)>(&value).unwrap_or((1, None));
        Ok(Some(Self {
            kind,
            mark,
            count,
            session,
            history: history.map_or(mark, u64::from_le_bytes),
        }))
    }

    fn add(batch: &mut Batch, kind: u8, mark: u64, session: &str, history: u64) -> Result<()> {
        let mut top = Self { kind, mark, count: 1, session: session.into(), history };
        if let Some(below) = Self::read(batch, kind, mark)? {
            let is_same = below.session == session && below.history == history;
            if is_same || kind == ANSWER && below.count >= MAX_ALIKE_ANSWERS {
                return Ok(());
            } else if below.count == 1 {
                below.write(batch, &below.key_at(1))?;
            }
            top.count = below.count.saturating_add(1);
            top.write(batch, &top.key_at(top.count))?;
        }
        top.write(batch, &mark.to_le_bytes())
    }

    fn take(self, batch: &mut Batch) -> Result<String> {
        // The sessions below may have been removed.
        for place in (1..self.count).rev().take(16) {
            if let Some(below) = Self::read_at(batch, self.kind, self.mark, &self.key_at(place))? {
                below.write(batch, &self.mark.to_le_bytes())?;
                break;
            }
        }
        Ok(self.session)
    }

    fn key_at(&self, place: u32) -> Vec<u8> {
        [&self.mark.to_le_bytes()[..], &place.to_le_bytes()].concat()
    }

    fn write(&self, batch: &mut Batch, key: &[u8]) -> Result<()> {
        let history = (self.history != self.mark).then(|| self.history.to_le_bytes());
        let value = postcard::to_allocvec(&(self.count, history)).expect("a Vec takes all bytes");
        batch.set_note(&self.session, self.kind, key, &value)
    }
}
