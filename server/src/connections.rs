//! Accepting connections, within limits on their number and their pace.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;
use tower_service::Service;

use crate::{State, proxy};

const MAX_CONNECTIONS: usize = 4096;
/// How long a connection may take over a request's headers, or stay idle between requests.
const HEADER_TIME: Duration = Duration::from_secs(30);
/// How long a client may leave an answer unread.
pub const DOWNLOAD_PAUSE: Duration = Duration::from_secs(10);
/// The same where there is a proxy, which must be more patient than any provider's SDK.
const PROXY_PAUSE: Duration = Duration::from_secs(900);
/// How long requests in progress get to finish once the server is stopping.
const DRAIN_TIME: Duration = Duration::from_secs(20);

/// A path as far as it can hold neither a key nor a session's name.
fn loggable(path: &str) -> &str {
    let marks = ["/key/", "/proxy/", "/bodies/"].into_iter();
    &path
        [..marks.filter_map(|mark| Some(path.find(mark)? + mark.len())).min().unwrap_or(path.len())]
}

pub async fn serve(listener: TcpListener, state: Arc<State>, app: Router) {
    let mut is_stopping = state.is_stopping.subscribe();
    let pause = if state.links.is_empty() { DOWNLOAD_PAUSE } else { PROXY_PAUSE };
    let connections = GracefulShutdown::new();
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    // A connection keeps its buffer, and a proxy's are many and stay open for minutes.
    let buffer = if state.links.is_empty() { 128 << 10 } else { 32 << 10 };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(buffer);
    loop {
        let next = async { (slots.clone().acquire_owned().await, listener.accept().await) };
        let (slot, accepted) = tokio::select! {
            next = next => next,
            _ = is_stopping.wait_for(|&is_stopping| is_stopping) => break,
        };
        let Ok((stream, _)) = accepted else {
            // Most likely out of file descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(pause));
        let shared = (state.clone(), app.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let (state, mut app) = shared.clone();
            // The router's layers would add headers to what the proxy passes on.
            async move {
                let (method, uri) = (request.method().clone(), request.uri().clone());
                let Ok(response) = match proxy::is_for_proxy(uri.path()) {
                    true => Ok(proxy::forward(state.clone(), request).await),
                    false => app.call(request).await,
                };
                state.refusals.note(&method, loggable(uri.path()), &response);
                Ok::<_, std::convert::Infallible>(response)
            }
        });
        let connection = http.serve_connection(TokioIo::new(Box::pin(stream)), service);
        let connection = connections.watch(connection);
        tokio::spawn(async move {
            connection.await.ok();
            drop(slot);
        });
    }
    drop(listener);
    tokio::time::timeout(DRAIN_TIME, connections.shutdown()).await.ok();
}
