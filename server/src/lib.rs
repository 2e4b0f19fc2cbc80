//! The server: the LangSmith receiver, plain bodies, and the page.

mod access;
mod intake;
mod reading;
mod refusal;
mod room;
mod views;
mod writing;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::routing::{get, patch, post};
use bodycut_store::{Recorder, RecorderOptions, Store};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio_io_timeout::TimeoutStream;

pub use access::Access;

use bodycut_calls::output::say;

const MAX_CONNECTIONS: usize = 4096;
/// How long a connection may take over a request's headers, or stay idle between requests.
const HEADER_TIME: Duration = Duration::from_secs(30);
/// How long a client may leave an answer unread.
const DOWNLOAD_PAUSE: Duration = Duration::from_secs(10);
/// How long requests in progress get to finish after SIGTERM.
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub struct Settings {
    pub access: Access,
    pub store_path: PathBuf,
    pub keeps_content: bool,
}

struct Server {
    settings: Settings,
    recorder: Recorder,
    rooms: room::Rooms,
    readers: reading::Readers,
    trouble: Arc<intake::Trouble>,
    is_stopping: watch::Sender<bool>,
}

type Shared = axum::extract::State<Arc<Server>>;

/// Serves until SIGTERM or SIGINT, then writes all that was taken and seals the store.
pub fn run(listener: std::net::TcpListener, store: Store, settings: Settings) -> Result<()> {
    // Rooms bound what is queued, so the recorder's own bound is not needed.
    let recorder = Recorder::start(
        store,
        RecorderOptions { queue_bytes: usize::MAX / 2, ..RecorderOptions::default() },
    );
    let (rooms, readers, trouble) = Default::default();
    let server = Arc::new(Server {
        settings,
        recorder,
        rooms,
        readers,
        trouble,
        is_stopping: watch::Sender::new(false),
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.block_on(accept(listener, server.clone()))
}

async fn accept(listener: std::net::TcpListener, server: Arc<Server>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    greet(&format!("http://{}", listener.local_addr()?), &server.settings);

    let (app, connections, slots) = (
        routes(server.clone()),
        GracefulShutdown::new(),
        Arc::new(Semaphore::new(MAX_CONNECTIONS)),
    );
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(128 << 10);
    loop {
        let next = async { (slots.clone().acquire_owned().await, listener.accept().await) };
        let (slot, accepted) = tokio::select! {
            next = next => next,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        let Ok((stream, _)) = accepted else {
            // Most likely out of file descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(DOWNLOAD_PAUSE));
        let stream = Box::pin(stream);
        let connection = connections.watch(
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(app.clone())),
        );
        tokio::spawn(async move { (connection.await.ok(), slot) });
    }
    drop(listener);
    say("stopping");
    server.is_stopping.send_replace(true);
    tokio::time::timeout(DRAIN_TIME, connections.shutdown()).await.ok();
    Ok(())
}

fn greet(url: &str, settings: &Settings) {
    let (key, page) = match settings.access.token() {
        Some(token) => ("any", format!("{url}/?token={token}")),
        None => ("KEY", url.into()),
    };
    let kept = if settings.keeps_content {
        bodycut_calls::langsmith::WHOSE_VIEW
    } else {
        "only the shape of runs is kept"
    };
    say(format_args!(
        "listening on {url}\n  trace to it with  LANGSMITH_TRACING=true LANGSMITH_ENDPOINT={url} LANGSMITH_API_KEY={key}\n  read it at        {page}\n  {kept}"
    ));
}

fn routes(server: Arc<Server>) -> Router {
    let api = Router::new()
        .route("/info", get(writing::info))
        .route("/health", get(writing::health))
        .route("/runs", post(writing::post_run))
        .route("/runs/multipart", post(writing::multipart))
        .route("/runs/batch", post(writing::batch))
        .route("/runs/{id}", patch(writing::patch_run))
        .route("/feedback", post(writing::feedback))
        .route("/bodies/{*path}", get(reading::body).put(writing::put_body));
    Router::new()
        .nest("/api/v1", api.clone())
        .merge(api)
        .merge(reading::page_routes())
        .fallback(writing::unknown)
        .method_not_allowed_fallback(writing::unknown)
        .layer(axum::middleware::from_fn_with_state(server.clone(), access::guard))
        .with_state(server)
}
