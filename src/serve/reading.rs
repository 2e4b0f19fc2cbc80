//! The endpoints that read: a body's bytes, and the page with the data behind it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use bodycut_store::{Error, SessionInfo, Store};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::Refusal;
use super::views::{self, Params, Timeline};
use super::writing::body_address;
use super::{Server, Shared};
use crate::traced;

const MAX_READERS: usize = 4;
const MAX_UNSENT: usize = 128 << 20;
const CACHED_TIMELINES: usize = 4;

pub struct Readers {
    /// Each reader holds a pool in memory, so only a few work at once.
    turns: Arc<Semaphore>,
    /// A permit for each byte of an answer that waits for a slow client.
    unsent: Arc<Semaphore>,
    /// The latest timelines, each with its tenant and the state of its session.
    timelines: Mutex<VecDeque<(String, SessionInfo, Arc<Timeline>)>>,
}

impl Default for Readers {
    fn default() -> Self {
        Self {
            turns: Semaphore::new(MAX_READERS).into(),
            unsent: Semaphore::new(MAX_UNSENT).into(),
            timelines: Mutex::default(),
        }
    }
}

/// One request's view of the store.
pub struct Reader {
    pub store: Store,
    tenant: String,
    server: Arc<Server>,
}

impl Reader {
    /// The session's timeline, which `make` works out unless it is at hand.
    pub fn timeline(
        &self,
        session: &SessionInfo,
        make: impl FnOnce() -> Result<Timeline, Error>,
    ) -> Result<Arc<Timeline>, Error> {
        let cache = || self.server.readers.timelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., timeline)) =
            cache().iter().find(|(tenant, cached, _)| *tenant == self.tenant && cached == session)
        {
            return Ok(timeline.clone());
        }
        let (timeline, mut cache) = (Arc::new(make()?), cache());
        cache.push_front((self.tenant.clone(), session.clone(), timeline.clone()));
        cache.truncate(CACHED_TIMELINES);
        Ok(timeline)
    }
}

/// An answer's bytes, which count against the bound until they are sent.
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
    State(server): Shared,
    headers: &HeaderMap,
    uri: &Uri,
    work: impl Fn(&Reader) -> Result<Vec<u8>, Error> + Send + 'static,
) -> Result<Bytes, Refusal> {
    let tenant = server.settings.access.reader(headers, uri)?;
    let (turn, unsent) =
        (server.readers.turns.clone().acquire_owned().await, server.readers.unsent.clone());
    let outcome = tokio::task::spawn_blocking(move || {
        let mut store = Store::open_existing(&server.settings.store_path)?;
        store.set_tenant(&tenant);
        let reader = Reader { store, tenant, server };
        // A removal may have rewritten the pool under it, once.
        let bytes = work(&reader).or_else(|error| {
            if matches!(error, Error::Moved) { work(&reader) } else { Err(error) }
        });
        bytes.map(|bytes| (bytes, turn))
    });
    let (bytes, _turn) = outcome
        .await
        .map_err(|_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "reading failed"))??;
    let room = unsent
        .acquire_many_owned(bytes.len().min(MAX_UNSENT) as u32)
        .await
        .expect("it is never closed");
    Ok(Bytes::from_owner(Unsent(bytes, room)))
}

pub async fn body(server: Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    let (session, id) = body_address(&uri)?;
    bytes(server, &uri, &headers, session, id).await
}

async fn bytes(
    server: Shared,
    uri: &Uri,
    headers: &HeaderMap,
    session: String,
    id: String,
) -> Result<Response, Refusal> {
    let bytes = read(server, headers, uri, move |reader| {
        let mut bytes = Vec::new();
        traced::read(&mut reader.store.session(&session)?, &id, &mut bytes).map(|()| bytes)
    });
    Ok((
        [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_DISPOSITION, "attachment"),
        ],
        bytes.await?,
    )
        .into_response())
}

pub fn page_routes() -> Router<Arc<Server>> {
    let file = |media_type: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, media_type)], text))
    };
    let script = |text| file("text/javascript; charset=utf-8", text);
    // Names go in the query here, since a browser would tidy a path such as `demo/../x`.
    let download =
        async |server: Shared, uri: Uri, headers: HeaderMap, Query(params): Query<Params>| {
            bytes(server, &uri, &headers, params.session(), params.id()).await
        };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page/style.css", file("text/css; charset=utf-8", include_str!("page/style.css")))
        .route("/page/icon.svg", file("image/svg+xml", include_str!("page/icon.svg")))
        .route("/page/app.mjs", script(include_str!("page/app.mjs")))
        .route("/page/common.mjs", script(include_str!("page/common.mjs")))
        .route("/page/sessions.mjs", script(include_str!("page/sessions.mjs")))
        .route("/page/timeline.mjs", script(include_str!("page/timeline.mjs")))
        .route("/page/call.mjs", script(include_str!("page/call.mjs")))
        .route("/view/sessions", view(views::sessions))
        .route("/view/timeline", view(views::timeline))
        .route("/view/call", view(views::call))
        .route("/view/diff", view(views::diff))
        .route("/view/bytes", get(download))
}

fn view(
    make: fn(&Reader, &Params) -> Result<serde_json::Value, Error>,
) -> MethodRouter<Arc<Server>> {
    get(async move |server: Shared, uri: Uri, headers: HeaderMap, Query(params): Query<Params>| {
        let json = read(server, &headers, &uri, move |reader| {
            make(reader, &params).map(|view| view.to_string().into())
        })
        .await;
        json.map(|json| ([(header::CONTENT_TYPE, "application/json")], json))
    })
}
