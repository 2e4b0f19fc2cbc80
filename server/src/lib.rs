//! bodycut over HTTP: the LangSmith receiver, plain bodies, and the page.
//!
//! ```
//! use bodycut_server::{Access, Server, Settings};
//! # let folder = tempfile::tempdir()?;
//! # let store_path = folder.path().join("bodycut.db");
//!
//! let store = bodycut_store::Store::open(&store_path)?;
//! let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
//! let settings = Settings { access: Access::open("default")?, store_path, keeps_content: true };
//! let server = Server::start(listener, store, settings)?;
//! server.stop(); // all that it took is on disk
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It logs through `tracing`.

mod access;
mod connections;
mod health;
mod intake;
mod permits;
mod reading;
mod refusal;
mod views;
mod writing;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::routing::{get, patch, post};
use bodycut_store::{Recorder, RecorderOptions, Store};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use access::Access;

/// What a server does.
pub struct Settings {
    /// Who may read and write.
    pub access: Access,
    /// Where the store is, which each reader opens for itself.
    pub store_path: PathBuf,
    /// Without it, only the shape of calls is kept.
    pub keeps_content: bool,
}

/// A server that runs on threads of its own.
pub struct Server {
    runtime: Runtime,
    state: Arc<State>,
    accepting: JoinHandle<()>,
}

struct State {
    settings: Settings,
    recorder: Recorder,
    memory: permits::Pool,
    readers: reading::Readers,
    health: Arc<health::Health>,
    is_stopping: watch::Sender<bool>,
}

type Shared = axum::extract::State<Arc<State>>;

impl Server {
    /// Starts to serve.
    pub fn start(
        listener: std::net::TcpListener,
        store: Store,
        settings: Settings,
    ) -> io::Result<Self> {
        // Permits bound what is queued, so the recorder's own bound is not needed.
        let options = RecorderOptions { queue_bytes: usize::MAX / 2, ..RecorderOptions::default() };
        let state = Arc::new(State {
            settings,
            recorder: Recorder::start(store, options),
            memory: Default::default(),
            readers: Default::default(),
            health: Default::default(),
            is_stopping: watch::Sender::new(false),
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let is_stopping = state.is_stopping.subscribe();
        let accepting =
            runtime.spawn(connections::serve(listener, routes(state.clone()), is_stopping));
        Ok(Self { runtime, state, accepting })
    }

    /// Lets the requests in progress finish, and writes all that was taken.
    pub fn stop(self) {
        self.state.is_stopping.send_replace(true);
        self.runtime.block_on(self.accepting).ok();
    }
}

fn routes(state: Arc<State>) -> Router {
    let api = Router::new()
        .route("/info", get(writing::info))
        .route("/health", get(health::report))
        .route("/runs", post(writing::post_run))
        .route("/runs/multipart", post(writing::multipart))
        .route("/runs/batch", post(writing::batch))
        .route("/runs/{id}", patch(writing::patch_run))
        .route("/feedback", post(writing::feedback))
        .route("/feedback/{id}", patch(writing::update_feedback))
        .route("/bodies/{*path}", get(reading::body).put(writing::put_body));
    Router::new()
        .nest("/api/v1", api.clone())
        .merge(api)
        .merge(reading::page_routes())
        .fallback(writing::unknown)
        .method_not_allowed_fallback(writing::unknown)
        .layer(axum::middleware::from_fn_with_state(state.clone(), access::guard))
        .with_state(state)
}
