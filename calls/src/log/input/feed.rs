//! Reading a log on a thread of its own, so that reading and cutting overlap.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::kind;
use super::splitter::{Chunk, Notice, Splitter};
use crate::output;

/// A log's bodies. An error in reading arrives as a last chunk with a [`Notice::Unreadable`].
pub struct Feed {
    chunks: Receiver<Chunk>,
    spares: Sender<Vec<u8>>,
    /// What messages call the log.
    pub name: String,
    pub bar: ProgressBar,
}

impl Feed {
    /// Starts on the file at `path`, or on stdin.
    pub fn start(path: Option<&Path>) -> Result<Self> {
        let (raw, total, name): (Box<dyn Read + Send>, _, _) = match path {
            None => (Box::new(io::stdin()), None, "stdin".into()),
            Some(path) => {
                let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
                let total = Some(file.metadata()?.len()).filter(|&len| len > 0);
                (Box::new(file), total, format!("{path:?}"))
            }
        };
        let bar = output::progress_bar(total);
        let (raw, kind) = (bar.wrap_read(raw), path.map(kind).unwrap_or_default());
        let (sender, chunks) = mpsc::sync_channel(4);
        let (spares, recycled) = mpsc::channel();
        thread::spawn(move || {
            let split = || -> Result<()> {
                let mut splitter = Splitter::new(raw, &kind)?;
                while let Some(chunk) = splitter.next(recycled.try_recv().unwrap_or_default())? {
                    if sender.send(chunk).is_err() {
                        break;
                    }
                }
                Ok(())
            };
            if let Err(error) = split() {
                let mut last = Chunk::default();
                last.notices.push(Notice::Unreadable(format!("{error:#}")));
                sender.send(last).ok();
            }
        });
        Ok(Self { chunks, spares, name, bar })
    }

    /// The next chunk, or `None` at the end.
    pub fn next(&mut self) -> Option<Chunk> {
        self.next_within(Duration::MAX)
    }

    /// The next chunk, if it comes in time.
    pub fn next_within(&mut self, patience: Duration) -> Option<Chunk> {
        self.chunks.recv_timeout(patience).ok()
    }

    /// Gives a chunk's buffer back to the reader.
    pub fn recycle(&self, chunk: Chunk) {
        self.spares.send(chunk.recycle()).ok();
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
