//! The endpoints that read: a body's bytes, the [API](crate::api), and the page.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use bodycut_calls::{Content, Error, find_part};
use bodycut_store::{SessionInfo, Store};
use http_body_util::channel::Channel;
use include_dir::{Dir, include_dir};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::api::{self, Params, Timeline};
use crate::connections::DOWNLOAD_PAUSE;
use crate::refusal::Refusal;
use crate::writing::body_address;
use crate::{Shared, State};

/// How many views and downloads one tenant may have under way. Each holds memory until it is sent.
const MAX_VIEWS: usize = 4;
const MAX_DOWNLOADS: usize = 16;
/// A download keeps a third of this in blocks.
const DOWNLOAD_BUDGET: usize = 24 << 20;
const CACHED_TIMELINES: usize = 4;

static PAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/page");

#[derive(Default)]
pub struct Readers {
    /// By tenant, so that none waits for another.
    turns: Mutex<HashMap<String, Turns>>,
    /// The latest timelines, each with its tenant and the state of its session.
    timelines: Mutex<VecDeque<(String, SessionInfo, Arc<Timeline>)>>,
}

#[derive(Clone)]
struct Turns {
    views: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
}

impl Readers {
    fn turns(&self, tenant: &str) -> Turns {
        let new = || Turns {
            views: Semaphore::new(MAX_VIEWS).into(),
            downloads: Semaphore::new(MAX_DOWNLOADS).into(),
        };
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.entry(tenant.into()).or_insert_with(new).clone()
    }
}

/// One request's view of the store.
pub struct Reader {
    pub store: Store,
    tenant: String,
    server: Arc<State>,
}

impl Reader {
    fn open(server: Arc<State>, tenant: String) -> Result<Self, Error> {
        let mut store = server.settings.store.open(false, |_, _| ())?;
        store.set_tenant(&tenant);
        Ok(Self { store, tenant, server })
    }

    /// The session's timeline with the rows of one part, which `make` works out unless it is at hand.
    pub fn timeline(
        &self,
        session: &SessionInfo,
        part: usize,
        make: impl FnOnce() -> Result<Timeline, Error>,
    ) -> Result<Arc<Timeline>, Error> {
        let cache = || self.server.readers.timelines.lock().unwrap_or_else(PoisonError::into_inner);
        let session = SessionInfo { index: Vec::new(), ..session.clone() };
        for (tenant, cached, timeline) in cache().iter() {
            if *tenant == self.tenant && *cached == session && timeline.part == part {
                return Ok(timeline.clone());
            }
        }
        let timeline = Arc::new(make()?);
        let mut cache = cache();
        cache.push_front((self.tenant.clone(), session, timeline.clone()));
        cache.truncate(CACHED_TIMELINES);
        Ok(timeline)
    }
}

/// An answer's bytes, which keep its turn until they are sent.
struct Unsent(
    Vec<u8>,
    #[allow(dead_code, reason = "it is held to be dropped")] OwnedSemaphorePermit,
);

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

async fn read(
    axum::extract::State(server): Shared,
    headers: &HeaderMap,
    uri: &Uri,
    work: impl Fn(&Reader) -> Result<Vec<u8>, Refusal> + Send + 'static,
) -> Result<Bytes, Refusal> {
    let tenant = server.settings.access.reader(headers, uri)?;
    let turn = server.readers.turns(&tenant).views.acquire_owned().await;
    let turn = turn.expect("it is never closed");
    let outcome = tokio::task::spawn_blocking(move || {
        let bytes = work(&Reader::open(server, tenant)?)?;
        Ok::<_, Refusal>(Bytes::from_owner(Unsent(bytes, turn)))
    });
    outcome.await.map_err(|_| failure())?
}

fn failure() -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "reading failed")
}

pub async fn body(server: Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    let (session, id) = body_address(&uri)?;
    bytes(server, &uri, &headers, session, id).await
}

async fn bytes(
    axum::extract::State(server): Shared,
    uri: &Uri,
    headers: &HeaderMap,
    session: String,
    id: String,
) -> Result<Response, Refusal> {
    let tenant = server.settings.access.reader(headers, uri)?;
    let turn = server.readers.turns(&tenant).downloads.acquire_owned().await;
    let (send_len, len) = oneshot::channel();
    let (mut sender, chunks) = Channel::<Bytes, Error>::new(1);
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        // The status waits for the first chunk, so that damage to a small body is a clear error.
        let mut send_len = Some(send_len);
        let send = |len, chunk: Vec<u8>| {
            if let Some(send_len) = send_len.take() {
                send_len.send(Ok(len)).ok();
            }
            let sending = async {
                tokio::time::timeout(DOWNLOAD_PAUSE, sender.send_data(chunk.into())).await
            };
            match Handle::current().block_on(sending) {
                Ok(Ok(())) => Ok(()),
                _ => Err(Stop::ClientLeft),
            }
        };
        match (stream(server, tenant, &session, &id, send), send_len) {
            (Err(Stop::Failed(error)), Some(send_len)) => drop(send_len.send(Err(error))),
            (Err(Stop::Failed(error)), None) => sender.abort(error),
            _ => {}
        }
    });
    let len = len.await.map_err(|_| failure())??;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, "attachment".into()),
        (header::CONTENT_LENGTH, len.to_string()),
    ];
    Ok((headers, Body::new(chunks)).into_response())
}

/// Why a download ended early.
enum Stop {
    ClientLeft,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Gives `send` each chunk of a body, with the length of the whole.
fn stream(
    server: Arc<State>,
    tenant: String,
    session: &str,
    id: &str,
    mut send: impl FnMut(usize, Vec<u8>) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let mut store = Reader::open(server, tenant)?.store;
    store.set_memory_budget(DOWNLOAD_BUDGET);
    let mut session = store.session(session)?;
    match find_part(&mut session, id)? {
        Content::Body(body) => session.stream(&body, |chunk| send(body.len, chunk)),
        Content::Bytes(bytes) => send(bytes.len(), bytes),
    }
}

pub fn page_routes() -> Router<Arc<State>> {
    // Names go in the query here, since a browser would tidy a path such as `demo/../x`.
    let download =
        async |server: Shared, uri: Uri, headers: HeaderMap, Query(params): Query<Params>| {
            bytes(server, &uri, &headers, params.session(), params.id()).await
        };
    let mut router = Router::new();
    for (name, make) in api::ENDPOINTS {
        router = router.route(&format!("/read/{name}"), view(make));
    }
    router
        .route("/", get(async || page_file("index.html")))
        .route("/page/{name}", get(async |Path(name): Path<String>| page_file(&name)))
        .route("/read/bytes", get(download))
}

fn page_file(name: &str) -> Result<Response, StatusCode> {
    let file = PAGE.get_file(name).ok_or(StatusCode::NOT_FOUND)?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, media_type)], file.contents()).into_response())
}

fn view(make: api::Endpoint) -> MethodRouter<Arc<State>> {
    get(async move |server: Shared, uri: Uri, headers: HeaderMap| {
        let params = Query::try_from_uri(&uri).map_err(|fault| fault.body_text());
        let json = read(server, &headers, &uri, move |reader| {
            make(reader, params.as_ref().map_err(Refusal::bad_request)?)
                .map(|view| view.to_string().into())
        })
        .await;
        json.map(|json| ([(header::CONTENT_TYPE, "application/json")], json))
    })
}
