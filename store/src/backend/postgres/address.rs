//! Reading a URL and the `PG*` variables, and naming the database without its password.

use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

const DEFAULT_SCHEMA: &str = "bodycut";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// PostgreSQL would cut a longer name short.
const MAX_SCHEMA: usize = 63;
/// The driver ignores any other, which would be unsafe for a misspelled `sslmode`.
const DRIVER_PARAMETERS: [&str; 12] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "application_name",
    "options",
];

pub struct Address {
    pub options: PgConnectOptions,
    pub schema: String,
    pub connect_timeout: Duration,
}

impl Address {
    /// An error quotes nothing of the URL, since any part of a bad one may be of its password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let bad = |why: &dyn std::fmt::Display| {
            format!(
                "its URL cannot be read: {why}; a password's / ? # @ and % must be percent-encoded"
            )
        };
        let mut url = Url::parse(text).map_err(|why| bad(&why))?;
        let after_host = [url.path(), url.query().unwrap_or_default()];
        if url.fragment().is_some() || after_host.iter().any(|part| part.contains('@')) {
            return Err(bad(&"it has a # in it, or an @ after its host"));
        }
        let mut schema = DEFAULT_SCHEMA.to_owned();
        let mut timeout = std::env::var("PGCONNECT_TIMEOUT").ok();
        let mut has_authority = std::env::var_os("PGSSLROOTCERT").is_some();
        let mut for_driver = Vec::new();
        for (name, value) in url.query_pairs().into_owned() {
            has_authority |= name == "sslrootcert";
            match &*name {
                "schema" => schema = value,
                "connect_timeout" => timeout = Some(value),
                _ if DRIVER_PARAMETERS.contains(&&*name) => for_driver.push((name, value)),
                _ => {
                    let known = DRIVER_PARAMETERS.join(", ");
                    return Err(format!(
                        "its URL may have only these parameters: schema, connect_timeout, {known}"
                    ));
                }
            }
        }
        if schema.is_empty() || schema.len() > MAX_SCHEMA || schema.contains('\0') {
            return Err(format!("a schema's name must have 1 to {MAX_SCHEMA} bytes"));
        }
        let connect_timeout = match timeout.map(|seconds| seconds.parse::<u32>()) {
            None | Some(Ok(0)) => CONNECT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(seconds.into()),
            Some(Err(_)) => return Err("its connect timeout must be a number of seconds".into()),
        };
        // The driver would take a misspelled one for `prefer`.
        if let Ok(mode) = std::env::var("PGSSLMODE") {
            mode.parse::<PgSslMode>().map_err(|_| format!("PGSSLMODE cannot be {mode:?}"))?;
        }
        url.query_pairs_mut().clear().extend_pairs(for_driver);
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(|_| bad(&"its sslmode, port or hostaddr is not valid, or it is not UTF-8"))?;
        // For `verify-ca` the driver trusts the system's roots too, so that any public certificate
        // would do. In libpq, `require` with an authority means `verify-ca`.
        let mode = options.get_ssl_mode();
        if matches!(mode, PgSslMode::VerifyCa)
            || has_authority && matches!(mode, PgSslMode::Require)
        {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        if options.get_application_name().is_none() {
            options = options.application_name("bodycut");
        }
        Ok(Self { options: options.disable_statement_logging(), schema, connect_timeout })
    }

    /// The schema's name as SQL.
    pub fn quoted_schema(&self) -> String {
        format!("\"{}\"", self.schema.replace('"', "\"\""))
    }
}
