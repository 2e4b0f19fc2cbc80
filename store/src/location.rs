//! Where a store is: in a file, or in PostgreSQL.

use std::fmt;
use std::path::{Path, PathBuf};
#[cfg(feature = "postgres")]
use std::sync::{Arc, OnceLock};

use crate::backend::Backend;
#[cfg(feature = "postgres")]
use crate::backend::postgres::{Database, Postgres};
use crate::backend::sqlite::{Opened, Sqlite};
use crate::{Error, Result, Store, migrate};

/// The parameters that are shown even after a password, since they say which store is meant.
const SHOWN_PARAMETERS: [&str; 8] =
    ["host", "hostaddr", "port", "dbname", "user", "schema", "sslmode", "sslrootcert"];

/// A file's path, or a `postgres://` URL. It never shows a password.
///
/// ```
/// let location = bodycut_store::Location::new("postgres://ann:secret@db/calls");
/// assert_eq!(location.to_string(), "postgres://ann@db/calls");
/// assert_eq!(location.file(), None);
/// let location = bodycut_store::Location::new("postgres://db/calls?password=secret&schema=a");
/// assert_eq!(location.to_string(), "postgres://db/calls?schema=a");
/// ```
///
/// Stores that are opened through one location and its clones reuse each other's connections.
#[derive(Clone)]
pub struct Location {
    text: PathBuf,
    #[cfg(feature = "postgres")]
    database: Arc<OnceLock<Arc<Database>>>,
}

impl Location {
    /// Whatever starts with a scheme and `://` is a URL.
    pub fn new(text: impl Into<PathBuf>) -> Self {
        Self {
            text: text.into(),
            #[cfg(feature = "postgres")]
            database: Arc::default(),
        }
    }

    /// Its path, unless it is a URL.
    pub fn file(&self) -> Option<&Path> {
        split_url(&self.text.to_string_lossy()).is_none().then_some(&self.text)
    }

    /// Opens the store. One of an older format is migrated first, and `progress` then gets the bytes
    /// of bodies done and to do in all.
    pub fn open(&self, may_create: bool, progress: impl FnMut(u64, u64)) -> Result<Store> {
        self.backend(may_create, progress).map(Store::with_backend)
    }

    /// What [`open`](Self::open) builds its store on, for wrapping.
    pub fn backend(
        &self,
        may_create: bool,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Box<dyn Backend>> {
        let Some(path) = self.file() else { return self.connect(may_create) };
        Ok(Box::new(match Sqlite::open(path, may_create)? {
            Opened::Current(sqlite) => sqlite,
            Opened::Format1(upgrade) => migrate::migrate(upgrade, &mut progress)?,
        }))
    }

    /// The bytes of its file, or of its tables and their indexes.
    pub fn size(&self) -> Result<u64> {
        #[cfg(feature = "postgres")]
        if self.file().is_none() {
            return self.postgres(false)?.size();
        }
        self.text.metadata().map(|file| file.len()).map_err(|error| self.refusal(error))
    }

    #[cfg(feature = "postgres")]
    fn connect(&self, may_create: bool) -> Result<Box<dyn Backend>> {
        Ok(Box::new(self.postgres(may_create)?))
    }

    #[cfg(not(feature = "postgres"))]
    fn connect(&self, _: bool) -> Result<Box<dyn Backend>> {
        Err(self.refusal("a URL needs the feature `postgres` of bodycut-store"))
    }

    #[cfg(feature = "postgres")]
    fn postgres(&self, may_create: bool) -> Result<Postgres> {
        if let Some(database) = self.database.get() {
            return Postgres::new(database.clone());
        }
        let url = self.text.to_str().unwrap_or_default();
        if !matches!(split_url(url), Some(("postgres" | "postgresql", _))) {
            return Err(self.refusal("a store's URL starts with postgres:// or postgresql://"));
        }
        let found = Database::find(url, may_create).map_err(|why| self.refusal(why))?;
        Postgres::new(self.database.get_or_init(|| found).clone())
    }

    fn refusal(&self, why: impl ToString) -> Error {
        Error::Open { path: self.to_string().into(), why: why.to_string() }
    }
}

fn split_url(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    let is_scheme =
        scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-".contains(&byte));
    is_scheme.then_some((scheme, rest))
}

/// This works on the text, since a URL that cannot be parsed has its password too.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = self.text.to_string_lossy();
        let Some((scheme, mut rest)) = split_url(&text) else { return f.write_str(&text) };
        write!(f, "{scheme}://")?;
        // Almost all after this may be of the password, whatever it looks like.
        let end = rest.to_ascii_lowercase().find("password=").unwrap_or(rest.len());
        let hidden = &rest[end..];
        match rest.rfind('@') {
            Some(at) if at > end => return Ok(()),
            Some(at) => {
                write!(f, "{}@", rest[..at].split(':').next().unwrap_or_default())?;
                rest = &rest[at + 1..end];
            }
            None => rest = &rest[..end],
        }
        let rest = rest.trim_end_matches(['?', '&']);
        f.write_str(rest)?;
        let mut separator = if rest.contains('?') { '&' } else { '?' };
        for parameter in hidden.split('&') {
            if parameter.split_once('=').is_some_and(|(name, _)| SHOWN_PARAMETERS.contains(&name)) {
                write!(f, "{}{parameter}", std::mem::replace(&mut separator, '&'))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}
