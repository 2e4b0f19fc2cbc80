//! Reading a log on a thread of its own, so that reading and cutting overlap.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::kind;
use super::splitter::{Chunk, Notice, Splitter};

/// A log's bodies. An error in reading arrives as a last chunk with a [`Notice::Unreadable`].
pub struct Feed {
    chunks: Receiver<Chunk>,
    spares: Sender<Vec<u8>>,
    /// What messages call the log.
    pub name: String,
    /// How many bytes have been read since that was last asked.
    read: Arc<AtomicU64>,
}

impl Feed {
    /// Starts on the file at `path`, or on stdin.
    pub fn start(path: Option<&Path>) -> Result<Self> {
        let file: Box<dyn Read + Send> = match path {
            Some(path) => {
                Box::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?)
            }
            None => Box::new(io::stdin()),
        };
        let name = path.map_or("stdin".into(), |path| format!("{path:?}"));
        let kind = path.map(kind).unwrap_or_default();
        let read = Arc::default();
        let raw = Counted { file, read: Arc::clone(&read) };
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
        Ok(Self { chunks, spares, name, read })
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

    pub fn newly_read(&mut self) -> u64 {
        self.read.swap(0, Ordering::Relaxed)
    }
}

struct Counted {
    file: Box<dyn Read + Send>,
    read: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(buffer)?;
        self.read.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}
