//! Accepting connections, within limits on their number and their pace.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_io_timeout::TimeoutStream;

const MAX_CONNECTIONS: usize = 4096;
/// How long a connection may take over a request's headers, or stay idle between requests.
const HEADER_TIME: Duration = Duration::from_secs(30);
/// How long a client may leave an answer unread.
const DOWNLOAD_PAUSE: Duration = Duration::from_secs(10);
/// How long requests in progress get to finish once the server is stopping.
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub async fn serve(listener: TcpListener, app: Router, mut is_stopping: watch::Receiver<bool>) {
    let connections = GracefulShutdown::new();
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(128 << 10);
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
        stream.set_write_timeout(Some(DOWNLOAD_PAUSE));
        let service = TowerToHyperService::new(app.clone());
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
