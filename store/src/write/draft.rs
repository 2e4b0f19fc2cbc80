//! Cutting a new session with no store at hand, so that many can be cut at once.

use std::sync::{Arc, OnceLock};

use bodycut_reference::pack::content_hash;

use super::Appended;
use super::pool::OpenPool;
use super::tail::Text;
use crate::format::keys::Id;
use crate::format::records::{Columns, NewRecord, checksum};
use crate::format::rows::Header;
use crate::upkeep::MAX_TAIL;
use crate::{Body, DEFAULT_BUDGET, Result};

/// A new session in the making, on any thread. Its bodies are `1`, `2` and so on.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let mut store = bodycut_store::Store::open(folder.path().join("bodycut.db"))?;
/// let mut draft = bodycut_store::Draft::default();
/// draft.append(b"hello")?;
/// assert!(store.write(|batch| batch.add_part("chat", draft.finish()))?);
/// assert_eq!(store.get("chat", "1")?, b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Draft {
    pool: OpenPool,
    /// Its totals so far.
    header: Header,
    /// The records that are in no run yet, and where their text starts.
    columns: Columns,
    text_start: usize,
    runs: Vec<Run>,
    /// How many bodies and closed pools earlier parts have.
    taken: (u64, u32),
    session: Arc<OnceLock<Id>>,
}

/// What a [`Draft`] has cut since its last part, for [`Batch::add_part`](crate::Batch::add_part).
pub struct Part {
    pub(super) runs: Vec<Run>,
    /// How many bodies and closed pools the session must have so far.
    pub(super) before: (u64, u32),
    /// Set by the first part.
    pub(super) session: Arc<OnceLock<Id>>,
}

/// Records of one pool, and the text that they add.
pub struct Run {
    pub columns: Columns,
    pub text: Text,
    /// The draft's totals after them.
    pub header: Header,
}

impl Draft {
    /// Cuts a request under the next number.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Appended> {
        let number = self.header.last_number + 1;
        let id = number.to_string();
        let body = Body::request(&id, bytes);
        body.admit()?;
        if !self.pool.has_room(DEFAULT_BUDGET / 3 * 2, bytes.len()) {
            self.end_run();
            self.pool = OpenPool::default();
            self.text_start = 0;
            self.header.closed_pools += 1;
            self.header.pool.longest_kib = 0;
        }
        let content_hash = content_hash(bytes);
        let record =
            NewRecord { id: &id, labels: body.labels, checksum: checksum(&id, content_hash) };
        self.pool.cut(&record, bytes, &mut self.columns);
        self.header.count(&id, bytes.len());
        Ok(Appended { number, content_hash, is_json: self.pool.is_last_json(bytes) })
    }

    /// Whether it has so much that a part should be taken.
    pub fn is_due(&self) -> bool {
        !self.runs.is_empty() || self.pool.packer.pool().len() - self.text_start > MAX_TAIL
    }

    /// Takes what it has cut so far, which other threads then compress.
    pub fn take(&mut self) -> Part {
        self.end_run();
        let now = (self.header.bodies, self.header.closed_pools);
        let before = std::mem::replace(&mut self.taken, now);
        Part { runs: std::mem::take(&mut self.runs), before, session: self.session.clone() }
    }

    /// Takes the rest. A session that is all in this part can be packed by the commit that lands it.
    pub fn finish(mut self) -> Part {
        if self.taken.0 > 0 || self.is_due() {
            return self.take();
        }
        let text = Text::Plain(self.pool.packer.into_pool());
        let runs = vec![Run { columns: self.columns, text, header: self.header }];
        Part { runs, before: self.taken, session: self.session }
    }

    fn end_run(&mut self) {
        let text = &self.pool.packer.pool()[self.text_start..];
        self.text_start += text.len();
        let columns = std::mem::take(&mut self.columns);
        self.runs.push(Run {
            columns,
            text: Text::start_encoding(text),
            header: self.header.clone(),
        });
    }
}

impl Part {
    /// How many of its bodies' bytes were new, and about what their records take.
    pub fn new_len(&self) -> usize {
        self.runs.iter().map(|run| run.text.len() + 16 * run.columns.bodies()).sum()
    }
}
