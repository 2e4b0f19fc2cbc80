//! The PostgreSQL database that tests may write in, and SQL of their own.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::runtime::Runtime;

/// The URL in `$BODYCUT_POSTGRES`. Without one it says what is skipped, or fails if CI runs it.
pub fn named() -> Option<String> {
    let url = std::env::var("BODYCUT_POSTGRES").ok();
    if url.is_none() {
        assert!(
            std::env::var_os("BODYCUT_NEEDS_POSTGRES").is_none(),
            "BODYCUT_POSTGRES is not set"
        );
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // The test runner would swallow `eprintln!`.
        writeln!(
            std::io::stderr(),
            "skipped {test} on PostgreSQL, since BODYCUT_POSTGRES is not set"
        )
        .ok();
    }
    url
}

/// A schema that nothing else uses, which is dropped with this.
pub struct Schema {
    pub database: String,
    pub name: String,
}

impl Schema {
    pub fn new(database: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Relaxed));
        Self { database: database.into(), name }
    }

    /// That of a store in it.
    pub fn url(&self) -> String {
        let separator = if self.database.contains('?') { '&' } else { '?' };
        format!("{}{separator}schema={}", self.database, self.name)
    }

    pub fn sql(&self) -> Sql {
        let mut sql = Sql::connect(&self.database).unwrap();
        sql.run(&format!("SET search_path = {}", self.name));
        sql
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        if let Ok(mut sql) = Sql::connect(&self.database) {
            sql.run(&format!("DROP SCHEMA IF EXISTS {} CASCADE", self.name));
        }
    }
}

pub struct Sql {
    pub connection: PgConnection,
    pub runtime: Runtime,
}

impl Sql {
    pub fn connect(url: &str) -> sqlx::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { connection: runtime.block_on(PgConnection::connect(url))?, runtime })
    }

    pub fn run(&mut self, script: &str) {
        self.runtime
            .block_on(sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut self.connection))
            .unwrap();
    }

    /// What a query gives, as one number.
    pub fn number(&mut self, query: &str) -> u64 {
        let query = sqlx::raw_sql(AssertSqlSafe(format!("SELECT ({query})::bigint")));
        self.runtime.block_on(query.fetch_one(&mut self.connection)).unwrap().get::<i64, _>(0)
            as u64
    }
}
