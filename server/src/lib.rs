//! bodycut over HTTP: the proxy, the LangSmith and OTLP receivers, plain bodies, and the page.
//!
//! ```
//! use bodycut_server::{Access, Server, Settings};
//! # let folder = tempfile::tempdir()?;
//! # let store_path = folder.path().join("bodycut.db");
//!
//! let location = bodycut_store::Location::new(store_path);
//! let store = location.open(true, |_, _| ())?;
//! let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
//! let settings = Settings::new(Access::open("default")?, location);
//! let server = Server::start(listener, store, settings)?;
//! server.stop(); // all that it took is on disk
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It logs through `tracing`.

mod access;
mod api;
mod connections;
mod health;
mod intake;
mod metrics;
mod otlp;
mod permits;
mod proxy;
mod reading;
mod refusal;
mod retention;
mod writing;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, patch, post};
use bodycut_store::{Location, Recorder, RecorderOptions, Store};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use access::Access;
pub use proxy::Upstream;

/// A proxy's many live sessions are mostly short, so its writer keeps less of them in memory.
const PROXY_BUDGET: usize = 64 << 20;

/// What a server does.
pub struct Settings {
    /// Who may read and write.
    pub access: Access,
    /// Where the store is, which each reader opens for itself.
    pub store: Location,
    /// Without it, only the shape of calls is kept.
    pub keeps_content: bool,
    /// The providers that it forwards to.
    pub upstreams: Vec<Upstream>,
    /// How long an idle session is kept, if not for ever.
    pub keep: Option<Duration>,
    /// Whether [`Recorded::sessions`] is wanted.
    pub lists_sessions: bool,
}

impl Settings {
    /// Settings that keep everything and forward nothing.
    pub fn new(access: Access, store: Location) -> Self {
        Self {
            access,
            store,
            keeps_content: true,
            upstreams: Vec::new(),
            keep: None,
            lists_sessions: false,
        }
    }
}

/// What has passed through a server's proxy.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// How many model calls.
    pub calls: u64,
    /// How many of those the store did not take.
    pub unrecorded: u64,
    /// How many requests that are no model calls.
    pub other_requests: u64,
    /// The sessions that the calls landed in, if the settings ask for them.
    pub sessions: Vec<String>,
}

/// A server that runs on threads of its own.
pub struct Server {
    runtime: Runtime,
    state: Arc<State>,
    accepting: JoinHandle<()>,
    retention: Option<retention::Retention>,
}

struct State {
    settings: Settings,
    recorder: Recorder,
    links: Vec<proxy::Link>,
    tally: Arc<proxy::Tally>,
    memory: permits::Pool,
    readers: reading::Readers,
    health: Arc<health::Health>,
    refusals: metrics::Refusals,
    is_stopping: watch::Sender<bool>,
}

type Shared = axum::extract::State<Arc<State>>;

impl Server {
    /// Starts to serve.
    pub fn start(
        listener: std::net::TcpListener,
        mut store: Store,
        settings: Settings,
    ) -> io::Result<Self> {
        let links = settings
            .upstreams
            .iter()
            .cloned()
            .map(proxy::Link::new)
            .collect::<io::Result<Vec<_>>>()?;
        let mut retention = None;
        if let Some(keep) = settings.keep {
            let store = store.connect().map_err(io::Error::other)?;
            retention = Some(retention::Retention::start(store, keep));
        }
        if !links.is_empty() {
            store.set_memory_budget(PROXY_BUDGET);
        }
        // Permits bound what is queued, so the recorder's own bound is not needed.
        let options = RecorderOptions { queue_bytes: usize::MAX / 2, ..RecorderOptions::default() };
        let state = Arc::new(State {
            links,
            tally: proxy::Tally::new(settings.lists_sessions).into(),
            settings,
            recorder: Recorder::start(store, options),
            memory: Default::default(),
            readers: Default::default(),
            health: Default::default(),
            refusals: Default::default(),
            is_stopping: watch::Sender::new(false),
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let accepting =
            runtime.spawn(connections::serve(listener, state.clone(), routes(state.clone())));
        Ok(Self { runtime, state, accepting, retention })
    }

    /// Who may use it.
    pub fn access(&self) -> &Access {
        &self.state.settings.access
    }

    /// Lets the requests in progress finish, and writes all that was taken.
    pub fn stop(self) -> Recorded {
        let Self { runtime, state, accepting, retention } = self;
        state.is_stopping.send_replace(true);
        runtime.block_on(accepting).ok();
        let tally = state.tally.clone();
        // Calls that are still open are queued as their tasks go, and the recorder then ends.
        drop(runtime);
        if let Some(retention) = retention {
            retention.stop();
        }
        drop(state);
        tally.totals()
    }
}

fn routes(state: Arc<State>) -> Router {
    let api = Router::new()
        .route("/info", get(writing::info))
        .route("/health", get(health::report))
        .route("/metrics", get(metrics::report))
        .route("/runs", post(writing::post_run))
        .route("/runs/multipart", post(writing::multipart))
        .route("/runs/batch", post(writing::batch))
        .route("/runs/{id}", patch(writing::patch_run))
        .route("/feedback", post(writing::feedback))
        .route("/feedback/{id}", patch(writing::update_feedback))
        .route("/v1/traces", post(otlp::traces))
        .route("/v1/logs", post(otlp::logs))
        .route("/otel/v1/traces", post(otlp::traces))
        .route("/bodies/{*path}", get(reading::body).put(writing::put_body));
    Router::new()
        .nest("/api/v1", api.clone())
        .merge(api)
        .merge(reading::page_routes())
        .fallback(writing::unknown)
        .method_not_allowed_fallback(writing::wrong_method)
        .layer(axum::middleware::from_fn_with_state(state.clone(), access::guard))
        .with_state(state)
}
