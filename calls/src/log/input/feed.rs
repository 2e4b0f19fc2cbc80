//! Reading a log: on a thread of its own, so that reading and cutting overlap, or on the caller's.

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
    chunks: Chunks,
    spares: Sender<Vec<u8>>,
    /// What messages call the log.
    pub name: String,
    /// How many bytes have been read since that was last asked.
    read: Arc<AtomicU64>,
}

enum Chunks {
    Here(Box<Reader>),
    FromThread(Receiver<Chunk>),
}

struct Reader {
    /// The file and its kind, until the first read.
    unread: Option<(Counted, String)>,
    splitter: Option<Splitter>,
    spares: Receiver<Vec<u8>>,
}

impl Reader {
    fn next(&mut self) -> Option<Chunk> {
        self.split().unwrap_or_else(|error| {
            self.splitter = None;
            let mut last = Chunk::default();
            last.notices.push(Notice::Unreadable(format!("{error:#}")));
            Some(last)
        })
    }

    fn split(&mut self) -> Result<Option<Chunk>> {
        let spare = || self.spares.try_recv().unwrap_or_default();
        if let Some((raw, kind)) = self.unread.take() {
            self.splitter = Some(Splitter::new(raw, &kind, spare())?);
        }
        self.splitter.as_mut().map_or(Ok(None), |splitter| splitter.next(spare))
    }
}

impl Feed {
    /// Starts on the file at `path`, or on stdin.
    pub fn start(path: Option<&Path>) -> Result<Self> {
        let mut feed = Self::on_this_thread(path, Vec::new())?;
        let (sender, chunks) = mpsc::sync_channel(4);
        if let Chunks::Here(mut reader) =
            std::mem::replace(&mut feed.chunks, Chunks::FromThread(chunks))
        {
            thread::spawn(
                move || while reader.next().is_some_and(|chunk| sender.send(chunk).is_ok()) {},
            );
        }
        Ok(feed)
    }

    /// It reads only when it is asked, into these buffers at first.
    pub fn on_this_thread(path: Option<&Path>, buffers: Vec<Vec<u8>>) -> Result<Self> {
        let file: Box<dyn Read + Send> = match path {
            Some(path) => {
                Box::new(File::open(path).with_context(|| format!("cannot read {path:?}"))?)
            }
            None => Box::new(io::stdin()),
        };
        let name = path.map_or("stdin".into(), |path| format!("{path:?}"));
        let read = Arc::default();
        let unread =
            Some((Counted { file, read: Arc::clone(&read) }, path.map(kind).unwrap_or_default()));
        let (spares, recycled) = mpsc::channel();
        for buffer in buffers {
            spares.send(buffer).ok();
        }
        let reader = Reader { unread, splitter: None, spares: recycled };
        Ok(Self { chunks: Chunks::Here(reader.into()), spares, name, read })
    }

    /// The next chunk, or `None` at the end.
    pub fn next(&mut self) -> Option<Chunk> {
        self.next_within(Duration::MAX)
    }

    /// The next chunk, if it comes in time.
    pub fn next_within(&mut self, patience: Duration) -> Option<Chunk> {
        match &mut self.chunks {
            Chunks::Here(reader) => reader.next(),
            Chunks::FromThread(chunks) => chunks.recv_timeout(patience).ok(),
        }
    }

    /// Its buffers, for the next log. Fresh ones would cost more in page faults than a short log does.
    pub fn into_spares(self) -> Vec<Vec<u8>> {
        let Chunks::Here(reader) = self.chunks else { return Vec::new() };
        reader.spares.try_iter().chain(reader.splitter.map(Splitter::into_buffer)).collect()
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
