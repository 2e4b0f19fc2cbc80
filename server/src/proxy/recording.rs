//! Recording one call without making it wait for the disk.
//!
//! Its request and then its answer are queued for the store's writer. Only a full queue holds a
//! call up, and once writing has failed not even that.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::BoxError;
use axum::body::{Bytes, HttpBody};
use axum::http::{HeaderMap, StatusCode};
use bodycut_calls::exchange::{Answer, Ending, Headers, Payload, Question};
use bodycut_reference::MAX_BODY;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::job::{Call, Half, Landing};
use super::{Address, Relay};
use crate::access::Tenant;
use crate::health::Health;
use crate::{Recorded, State};

/// How many bytes of one tenant's calls may wait for the writer. A call counts for at least the
/// first of these sizes, and for at most the second, so that the largest still gets its turn.
const BACKLOG: usize = 24 << 20;
const COUNTED: (usize, usize) = (4 << 10, BACKLOG / 2);
/// How long a call waits for room in the backlog, before the store is taken to have failed.
const PATIENCE: Duration = Duration::from_secs(8);
/// An upload that pauses for the first of these gives its room back, and after the second it has failed.
const UPLOAD_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How many bytes all answers together may have until they are written.
const MAX_ANSWER_BYTES: usize = 1 << 30;

const SECRET_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
/// A shorter secret could be in a response by chance.
const MIN_SECRET: usize = 8;

/// The room for one tenant's calls that are not written yet.
pub struct Backlog(Arc<Semaphore>);

impl Default for Backlog {
    fn default() -> Self {
        Self(Semaphore::new(BACKLOG).into())
    }
}

/// What has passed through the proxy.
#[derive(Default)]
pub struct Tally {
    calls: AtomicU64,
    unrecorded: AtomicU64,
    others: AtomicU64,
    answer_bytes: AtomicUsize,
    /// The sessions that calls landed in, if they are wanted.
    sessions: Option<Mutex<HashSet<String>>>,
}

impl Tally {
    pub fn new(lists_sessions: bool) -> Self {
        Self { sessions: lists_sessions.then(Mutex::default), ..Self::default() }
    }

    pub fn count_other(&self) {
        self.others.fetch_add(1, Relaxed);
    }

    /// Returns how many there are now.
    pub fn count_unrecorded(&self) -> u64 {
        self.unrecorded.fetch_add(1, Relaxed) + 1
    }

    pub fn note_session(&self, name: &str) {
        if let Some(Ok(mut sessions)) = self.sessions.as_ref().map(Mutex::lock) {
            sessions.insert(name.into());
        }
    }

    pub fn release_answer(&self, bytes: usize) {
        self.answer_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn totals(&self) -> Recorded {
        let sessions = self
            .sessions
            .as_ref()
            .map(|sessions| sessions.lock().unwrap_or_else(PoisonError::into_inner));
        Recorded {
            calls: self.calls.load(Relaxed),
            unrecorded: self.unrecorded.load(Relaxed),
            other_requests: self.others.load(Relaxed),
            sessions: sessions
                .map(|sessions| sessions.iter().cloned().collect())
                .unwrap_or_default(),
        }
    }
}

/// A call whose request is queued. If it is dropped, the client has left.
pub struct Recording {
    state: Arc<State>,
    tenant: Arc<Tenant>,
    call: Arc<Call>,
    started: Instant,
    /// `None` once it is queued.
    answer: Option<Answer>,
    /// `None` if it has outgrown its limit.
    bytes: Option<Vec<u8>>,
}

impl Recording {
    /// Reads the request and queues it. `body` still gives all of it. `None` if the store has no room.
    pub async fn start(
        state: &Arc<State>,
        tenant: &Arc<Tenant>,
        address: &Address<'_>,
        headers: &HeaderMap,
        body: &mut Relay,
    ) -> Result<Option<Self>, BoxError> {
        let started = Instant::now();
        let at = bodycut_calls::time::now();
        state.tally.calls.fetch_add(1, Relaxed);
        let call = Arc::new(Call::new(state));
        let Some((payload, room)) = read_request(body, &tenant.backlog, &state.health).await?
        else {
            call.lose(&state.health.failure().unwrap_or("the store is too slow at present".into()));
            return Ok(None);
        };
        let session = headers.get("x-bodycut-session");
        let question = Question {
            id: call.id.clone(),
            upstream: address.name.into(),
            path: address.path().into(),
            session: session.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned()),
            headers: harmless(headers),
            body: payload,
            at,
        };
        let answer = Answer { secrets: secrets(headers, address.rest), ..Answer::default() };
        let recording = Self {
            state: state.clone(),
            tenant: tenant.clone(),
            call,
            started,
            answer: Some(answer),
            bytes: Some(Vec::new()),
        };
        recording.queue(Half::Question(question), Some(room), 0);
        Ok(Some(recording))
    }

    pub fn begin_answer(&mut self, status: StatusCode, headers: &HeaderMap) {
        if let Some(answer) = &mut self.answer {
            answer.status = Some(status.as_u16());
            answer.headers = harmless(headers);
        }
    }

    pub fn add(&mut self, data: &[u8]) {
        let (Some(answer), Some(bytes)) = (&mut self.answer, &mut self.bytes) else { return };
        answer.first_byte.get_or_insert(self.started.elapsed().as_micros() as i64);
        let all = &self.state.tally.answer_bytes;
        if all.fetch_add(data.len(), Relaxed) > MAX_ANSWER_BYTES
            || bytes.len() + data.len() > MAX_BODY
        {
            all.fetch_sub(bytes.len() + data.len(), Relaxed);
            self.bytes = None;
        } else {
            bytes.extend_from_slice(data);
        }
    }

    pub fn finish(mut self, ending: Ending) {
        self.queue_answer(ending);
    }

    fn queue_answer(&mut self, ending: Ending) {
        let Some(mut answer) = self.answer.take() else { return };
        let len = self.bytes.as_ref().map_or(0, Vec::len);
        answer.body = self.bytes.take().map_or(Payload::TooLarge, Payload::plain);
        answer.ending = ending;
        answer.took = self.started.elapsed().as_micros() as i64;
        // An answer never waits. It takes what room there is, which makes later calls wait.
        let backlog = &self.tenant.backlog.0;
        let room =
            backlog.clone().try_acquire_many_owned(len.min(backlog.available_permits()) as u32);
        self.queue(Half::Answer(answer), room.ok(), len);
    }

    fn queue(&self, half: Half, room: Option<OwnedSemaphorePermit>, answer_bytes: usize) {
        let size = room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let job = Landing { call: self.call.clone(), half, room, answer_bytes };
        if let Err(error) = self.state.recorder.submit_job(&self.tenant.name, size, job) {
            self.call.lose(&error.to_string());
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let ending = match *self.state.is_stopping.borrow() {
            true => Ending::Broken("the server stopped before the end".into()),
            false => Ending::Abandoned,
        };
        self.queue_answer(ending);
    }
}

/// Reads a request as far as it can be kept, with room in the backlog for it. `None` if there is none.
async fn read_request(
    body: &mut Relay,
    backlog: &Backlog,
    health: &Health,
) -> Result<Option<(Payload, OwnedSemaphorePermit)>, BoxError> {
    let announced = body.size_hint().exact().map(|len| usize::try_from(len).unwrap_or(usize::MAX));
    let is_too_large = announced > Some(MAX_BODY);
    // One with no length is taken for a usual one, until it shows itself larger.
    let expected = if is_too_large { 0 } else { announced.unwrap_or(256 << 10) };
    let Some(mut room) = backlog.take(expected.clamp(COUNTED.0, COUNTED.1), health).await else {
        return Ok(None);
    };
    if is_too_large {
        return Ok(Some((Payload::TooLarge, room)));
    }
    let mut bytes = Vec::with_capacity(announced.unwrap_or(0));
    let mut has_room = true;
    while has_room
        && bytes.len() <= MAX_BODY
        && let Some(data) = next_piece(body, &mut room).await?
    {
        bytes.extend_from_slice(&data);
        if room.num_permits() < bytes.len().min(COUNTED.1) {
            // Holding some while waiting for more could make all wait for each other.
            drop(room.split(room.num_permits()));
            match backlog.take((4 * bytes.len()).min(COUNTED.1), health).await {
                Some(more) => room = more,
                None => has_room = false,
            }
        }
    }
    let bytes = Bytes::from(bytes);
    body.put_back(bytes.clone());
    let payload = if bytes.len() > MAX_BODY { Payload::TooLarge } else { Payload::Kept(bytes) };
    Ok(has_room.then_some((payload, room)))
}

async fn next_piece(
    body: &mut Relay,
    room: &mut OwnedSemaphorePermit,
) -> Result<Option<Bytes>, BoxError> {
    if let Ok(piece) = timeout(UPLOAD_PAUSES.0, body.read()).await {
        return Ok(piece?);
    }
    drop(room.split(room.num_permits()));
    let piece = timeout(UPLOAD_PAUSES.1, body.read()).await;
    Ok(piece.map_err(|_| "nothing came for a minute")??)
}

impl Backlog {
    /// It waits only while the store works. Many calls may wait their turn for long, and that is no
    /// failure as long as commits go on.
    async fn take(&self, bytes: usize, health: &Health) -> Option<OwnedSemaphorePermit> {
        if let Ok(room) = self.0.clone().try_acquire_many_owned(bytes as u32) {
            return Some(room);
        }
        let mut waiting = std::pin::pin!(self.0.clone().acquire_many_owned(bytes as u32));
        while health.failure().is_none() {
            let commits = health.commits();
            match timeout(PATIENCE, &mut waiting).await {
                Ok(room) => return room.ok(),
                Err(_) if health.commits() == commits => break,
                Err(_) => {}
            }
        }
        None
    }
}

fn harmless(headers: &HeaderMap) -> Headers {
    Headers::new(headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))
}

fn secrets(headers: &HeaderMap, target: &str) -> Vec<Bytes> {
    let values = SECRET_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok());
    let in_headers = values.filter_map(|value| value.split_whitespace().last());
    let in_query = target.split(['?', '&']).skip(1).filter_map(|pair| pair.strip_prefix("key="));
    let secrets = in_headers.chain(in_query).filter(|secret| secret.len() >= MIN_SECRET);
    secrets.map(|secret| Bytes::copy_from_slice(secret.as_bytes())).collect()
}
