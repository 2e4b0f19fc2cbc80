//! A store in a scratch folder or schema, and ways to look at its bytes.

use std::cell::RefCell;
use std::path::PathBuf;

use bodycut_sim::{Rng, Settings, Strategy, Window};
use bodycut_store::Store;

use crate::database::{self, Schema};

thread_local! {
    /// The database in which this test's stores are made, if not in files.
    static DATABASE: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn on_both_backends(test: impl Fn()) {
    test();
    on_postgres(test);
}

pub fn on_postgres(test: impl FnOnce()) {
    let Some(url) = database::named() else { return };
    println!("on PostgreSQL");
    DATABASE.set(Some(url));
    test();
    DATABASE.set(None);
}

pub struct Scratch {
    /// Or its URL.
    pub path: PathBuf,
    pub schema: Option<Schema>,
    _folder: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let schema = DATABASE.with_borrow(|url| url.as_deref().map(Schema::new));
        let path =
            schema.as_ref().map_or(folder.path().join("bodycut.db"), |schema| schema.url().into());
        Self { path, schema, _folder: folder }
    }

    pub fn open(&self) -> Store {
        Store::open(&self.path).unwrap()
    }

    /// The closed file's size, less that of an empty store. In PostgreSQL, that of the live rows.
    pub fn size(&self) -> u64 {
        if let Some(schema) = &self.schema {
            return schema.sql().number(
                "(SELECT sum(pg_column_size(rows)) FROM rows) + (SELECT sum(32 + length(value)) FROM blocks)",
            );
        }
        let empty = Self::new();
        drop(empty.open());
        self.path.metadata().unwrap().len() - empty.path.metadata().unwrap().len()
    }

    /// Whether `needle` is in the file or beside it. In PostgreSQL, in a live block.
    pub fn contains(&self, needle: &[u8]) -> bool {
        if let Some(schema) = &self.schema {
            let hex: String = needle.iter().map(|byte| format!("{byte:02x}")).collect();
            let count = format!(
                "SELECT count(*) FROM blocks WHERE position('\\x{hex}'::bytea IN value) > 0"
            );
            return schema.sql().number(&count) > 0;
        }
        // Another process reads them, since closing a file here would drop SQLite's locks on it.
        let files =
            self.path.parent().unwrap().read_dir().unwrap().map(|file| file.unwrap().path());
        let all = std::process::Command::new("cat").args(files).output().unwrap().stdout;
        memchr::memmem::find(&all, needle).is_some()
    }

    pub fn sql<T>(&self, work: impl FnOnce(&rusqlite::Connection) -> T) -> T {
        work(&rusqlite::Connection::open(&self.path).unwrap())
    }
}

/// Verifies the store, and returns how many bodies it has.
pub fn assert_sound(store: &Store) -> u64 {
    store.verify(|damage| panic!("{damage:?}")).unwrap().bodies
}

pub fn conversation(rounds: usize) -> Vec<Vec<u8>> {
    let settings =
        Settings { max_rounds: Some(rounds), ..Settings::new(Window(32_000), Strategy::Trim) };
    settings.calls().map(|call| call.body).collect()
}

pub fn append_all(store: &mut Store, session: &str, bodies: &[Vec<u8>]) {
    store
        .write(|batch| bodies.iter().try_for_each(|body| batch.append(session, body).map(drop)))
        .unwrap();
}

/// Sessions whose one body is the same 60 KB, which cannot be compressed, and 100 bytes of their own.
pub fn share_a_prompt(store: &mut Store, sessions: u64) {
    let prompt = Rng::new(1).bytes(60_000);
    let body = |session| [Rng::new(session + 9).bytes(100), prompt.clone()].concat();
    store
        .write(|batch| {
            (0..sessions).try_for_each(|session| {
                batch.append(&format!("s{session}"), &body(session)).map(drop)
            })
        })
        .unwrap();
    store.seal().unwrap();
}
