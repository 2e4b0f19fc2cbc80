//! Taking a write in: its body within the limits, and then its commit.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use bodycut_reference::MAX_BODY;
use bodycut_store::{Batch, Job, Wanted};
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::State;
use crate::access::Tenant;
use crate::health::Health;
use crate::permits::Permit;
use crate::refusal::Refusal;

/// How long an upload may stall, and how long it may take beyond a second for each MiB.
const UPLOAD_PAUSE: Duration = Duration::from_secs(10);
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// Work on more bytes than this moves off the threads that serve connections.
const INLINE_BYTES: usize = 128 << 10;

/// What one kind of client can be asked to put up with.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most that a request may have, also once decompressed.
    pub bytes: usize,
    /// How long a request is held when it cannot be written: just under what its client waits.
    pub hold: Duration,
}

impl Limits {
    /// For LangSmith's clients, and plain bodies.
    pub fn usual(headers: &HeaderMap) -> Self {
        let agent = headers.get(header::USER_AGENT);
        let is_js = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"langsmith-js"));
        Self { bytes: MAX_BODY, hold: Duration::from_secs(if is_js { 60 } else { 8 }) }
    }
}

pub struct Intake<'a> {
    server: &'a State,
    tenant: Arc<Tenant>,
    permit: Permit,
    max_bytes: usize,
    /// When to stop waiting for memory or for the disk.
    deadline: Instant,
}

/// A body that its `Content-Encoding` does not fit.
pub struct Undecodable {
    pub raw: Bytes,
    pub why: String,
}

impl<'a> Intake<'a> {
    /// Checks the key and reads the body.
    pub async fn receive(
        server: &'a State,
        headers: &HeaderMap,
        mut body: Body,
        limits: Limits,
    ) -> Result<(Self, Result<Bytes, Undecodable>), Refusal> {
        let read = async {
            let key = server.settings.access.writer(headers)?;
            key.admit()?;
            let deadline = Instant::now() + limits.hold;
            let mut intake = Self {
                server,
                tenant: key.tenant.clone(),
                permit: Permit::default(),
                max_bytes: limits.bytes,
                deadline,
            };
            let raw = intake.read(&mut body).await?;
            Ok::<_, Refusal>((intake, raw))
        };
        let (mut intake, raw) = match read.await {
            Err(refusal) if refusal.status != StatusCode::REQUEST_TIMEOUT => {
                // A client that is still sending would see a reset instead of the answer.
                let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                timeout(Duration::from_secs(1), discard).await.ok();
                return Err(refusal);
            }
            read => read?,
        };
        let encoding = headers
            .get(header::CONTENT_ENCODING)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
        let decoded = intake.decode(encoding.unwrap_or_default().trim(), raw).await?;
        Ok((intake, decoded))
    }

    async fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.max_bytes {
            let why = format!(
                "a request may have at most {} MiB, also once decompressed",
                self.max_bytes >> 20
            );
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let grow = self.permit.grow(bytes, &self.server.memory, &self.tenant.quota);
        timeout_at(self.deadline, grow)
            .await
            .map_err(|_| Refusal::try_later("the server is overloaded"))
    }

    async fn read(&mut self, body: &mut Body) -> Result<Bytes, Refusal> {
        let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
        self.grow(announced).await?;
        let mut raw = Vec::with_capacity(announced);
        let mut uploading = Duration::ZERO;
        loop {
            let since = Instant::now();
            let allowed = UPLOAD_TIME + Duration::from_secs(raw.len() as u64 >> 20);
            let frame =
                timeout(UPLOAD_PAUSE.min(allowed.saturating_sub(uploading)), body.frame()).await;
            uploading += since.elapsed();
            match frame
                .map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the upload is too slow"))?
            {
                None => break,
                Some(Err(error)) => {
                    return Err(Refusal::bad_request(format_args!(
                        "the upload broke off: {error}"
                    )));
                }
                Some(Ok(frame)) => {
                    let data = frame.into_data().unwrap_or_default();
                    self.grow(raw.len() + data.len()).await?;
                    raw.extend_from_slice(&data);
                }
            }
        }
        // A client's patience starts when it has sent everything.
        self.deadline += uploading;
        Ok(raw.into())
    }

    async fn decode(
        &mut self,
        encoding: &str,
        raw: Bytes,
    ) -> Result<Result<Bytes, Undecodable>, Refusal> {
        if matches!(encoding, "" | "identity") {
            return Ok(Ok(raw));
        }
        loop {
            let limit = self.permit.bytes();
            let inflate = || {
                let mut decoded = Vec::new();
                bodycut_calls::encoding::decode(encoding, &raw, limit, &mut decoded)
                    .map(|()| decoded)
            };
            match self.compute(inflate) {
                Ok(decoded) if decoded.len() <= limit => return Ok(Ok(decoded.into())),
                Ok(partial) => drop(partial),
                Err(error) => {
                    return Ok(Err(Undecodable {
                        why: format!("its Content-Encoding cannot be undone: {error}"),
                        raw,
                    }));
                }
            }
            self.grow(limit + 1).await?;
        }
    }

    /// Runs work whose cost follows the size of the request.
    pub fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.permit.bytes() <= INLINE_BYTES { work() } else { tokio::task::block_in_place(work) }
    }

    /// Returns once `land` has made `delivery` durable. While the store fails, it tries again until
    /// the deadline.
    pub async fn commit<D: Send + Sync + 'static, T: Send + 'static>(
        self,
        delivery: D,
        list_wanted: fn(&D, &mut Wanted),
        land: impl Fn(&D, &mut Batch) -> bodycut_store::Result<T> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let Self { server, tenant, permit, deadline, .. } = self;
        let work = Arc::new(Work { delivery, list_wanted, land: Box::new(land), permit });
        let attempt = async || {
            let (sender, outcome) = oneshot::channel();
            let health = server.health.clone();
            let job = Attempt { work: work.clone(), value: None, health, sender };
            server.recorder.submit_job(&tenant.name, 0, job)?;
            outcome.await.unwrap_or(Err(bodycut_store::Error::Panicked))
        };
        let persist = async {
            loop {
                let outcome = attempt().await;
                let mut is_stopping = server.is_stopping.subscribe();
                match outcome {
                    Ok(value) => return Some(value),
                    Err(_) => tokio::select! {
                        () = sleep(Duration::from_millis(500)) => {}
                        _ = is_stopping.wait_for(|&is_stopping| is_stopping) => return None,
                    },
                }
            }
        };
        let value = timeout_at(deadline, persist).await.ok().flatten();
        value.ok_or_else(|| {
            let why = server.health.failure().unwrap_or("the store is too slow at present".into());
            server.health.set_failure(Some(why.clone()));
            Refusal::try_later(why)
        })
    }
}

type Land<D, T> = dyn Fn(&D, &mut Batch) -> bodycut_store::Result<T> + Send + Sync;

struct Work<D, T> {
    delivery: D,
    list_wanted: fn(&D, &mut Wanted),
    land: Box<Land<D, T>>,
    /// The queue holds it too, in case the client gives up first.
    permit: Permit,
}

/// One try at making some work durable.
struct Attempt<D, T> {
    work: Arc<Work<D, T>>,
    value: Option<T>,
    health: Arc<Health>,
    sender: oneshot::Sender<bodycut_store::Result<T>>,
}

impl<D: Send + Sync, T: Send> Job for Attempt<D, T> {
    fn list_wanted(&mut self, wanted: &mut Wanted) {
        wanted.bodies(self.work.permit.bytes());
        (self.work.list_wanted)(&self.work.delivery, wanted);
    }

    fn land(&mut self, batch: &mut Batch) -> bodycut_store::Result<()> {
        self.value = Some((self.work.land)(&self.work.delivery, batch)?);
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: bodycut_store::Result<()>) {
        // This is told even if the client has given up, so that health returns when the queue moves.
        self.health.set_failure(outcome.as_ref().err().map(ToString::to_string));
        let Self { value, sender, .. } = *self;
        sender.send(outcome.map(|()| value.expect("it has landed"))).ok();
    }
}
