//! One connection to the server: making it, and making it again when it is lost.

use std::time::{Duration, Instant};

use sqlx::postgres::PgDatabaseError;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::address::Address;
use crate::Error;

/// A server that says nothing for this long is taken for lost.
pub const SILENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Every statement finds its rows by key, so one plan serves, however small the tables were at first.
/// A commit must see what was committed while it waited for its locks, and must wait for the log.
const SETTINGS: &str = "
    SET default_transaction_isolation = 'read committed'; SET idle_session_timeout = 0;
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET client_min_messages = error;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Link {
    /// It is dropped before the runtime that it belongs to.
    connection: Option<PgConnection>,
    runtime: Option<Runtime>,
    /// How many connections it has made.
    pub connections: u64,
    /// Since when the server has not answered.
    lost_at: Option<Instant>,
}

impl Link {
    pub fn new() -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { connection: None, runtime: Some(runtime), connections: 0, lost_at: None })
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Ends the connection, and with it any locks.
    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Runs `work`, which may take `limit`. If the connection is lost, it runs it again on a new one,
    /// until the server has been away for `patience`.
    pub fn run<T>(
        &mut self,
        address: &Address,
        patience: Duration,
        limit: Duration,
        work: impl AsyncFn(&mut PgConnection) -> sqlx::Result<T>,
    ) -> sqlx::Result<T> {
        loop {
            let was_connected = self.is_connected();
            match self.attempt(address, limit, &work) {
                Err(error) if is_outage(&error) => {
                    self.disconnect();
                    let lost_for = self.lost_at.get_or_insert_with(Instant::now).elapsed();
                    if was_connected {
                        continue;
                    } else if lost_for >= patience {
                        return Err(error);
                    }
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => {
                    self.lost_at = None;
                    return outcome;
                }
            }
        }
    }

    fn attempt<T>(
        &mut self,
        address: &Address,
        limit: Duration,
        work: &impl AsyncFn(&mut PgConnection) -> sqlx::Result<T>,
    ) -> sqlx::Result<T> {
        let Self { connection, runtime, connections, .. } = self;
        let timed_out = |_| sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
        runtime.as_ref().expect("it is taken only when dropped").block_on(async {
            let connection = match connection {
                Some(connection) => connection,
                None => {
                    let fresh = timeout(address.connect_timeout, connect(address)).await;
                    let fresh = fresh.map_err(timed_out)??;
                    *connections += 1;
                    connection.insert(fresh)
                }
            };
            timeout(limit, work(connection)).await.map_err(timed_out)?
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        // With no goodbye the server logs a complaint. An async task must not wait for one.
        if let Some(connection) = self.connection.take()
            && tokio::runtime::Handle::try_current().is_err()
        {
            runtime.block_on(async { timeout(RETRY_PAUSE, connection.close()).await.ok() });
        }
        runtime.shutdown_background();
    }
}

async fn connect(address: &Address) -> sqlx::Result<PgConnection> {
    let mut connection = address.options.connect().await?;
    let settings = format!("SET search_path = {}; {SETTINGS}", address.quoted_schema());
    sqlx::raw_sql(AssertSqlSafe(settings)).execute(&mut connection).await?;
    Ok(connection)
}

pub fn code(error: &sqlx::Error) -> &str {
    let error = error.as_database_error().and_then(|error| error.try_downcast_ref());
    error.map_or("", PgDatabaseError::code)
}

/// Whether the server is gone, is starting or stopping, or has no connection to spare.
fn is_outage(error: &sqlx::Error) -> bool {
    let code = code(error);
    matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_))
        || code.starts_with("08")
        || code.starts_with("57P")
        || code == "53300"
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match (code(&error), &error) {
            // A lock was not to be had, or two holders waited for each other.
            ("55P03" | "40P01", _) => Self::Raced,
            ("25006", _) => Self::ReadOnly,
            (_, sqlx::Error::Database(said)) => Self::Database(said.message().into()),
            (_, sqlx::Error::Io(cause)) => Self::Database(format!("it cannot be reached: {cause}")),
            _ => Self::Database(error.to_string()),
        }
    }
}
