//! Cutting new logs on all cores, ahead of the thread that lands them in order.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::Scope;
use std::time::{Duration, Instant};

use bodycut_store::{Draft, Part};

use super::input::Feed;
use super::progress::Progress;
use super::report::{Counts, Event, Report};

/// The one thread that lands their work could not keep up with more.
const MAX_THREADS: usize = 8;
/// A commit gathers this many new bytes, and no more logs are started while more than that wait.
pub const COMMIT_BYTES: usize = 8 << 20;
/// How much work a kill may cost.
const PART_TIME: Duration = Duration::from_secs(2);

/// Some of a log, with how things stand after it.
pub struct Drafted<'a> {
    pub part: Part,
    pub progress: Progress,
    pub counts: Counts,
    /// What there was to tell while it was cut.
    pub events: Vec<Event>,
    pub is_last: bool,
    _waiting: Waiting<'a>,
}

/// Counts a part's bytes for as long as it is there.
struct Waiting<'a>(&'a Backlog, usize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change(|bytes| *bytes -= self.1);
    }
}

struct Task<'a> {
    path: PathBuf,
    /// It has more than one core's share of the bytes, so a second thread reads it.
    is_large: bool,
    parts: SyncSender<Drafted<'a>>,
}

/// The new bytes that have been cut, and have not landed.
#[derive(Default)]
pub struct Backlog {
    bytes: Mutex<usize>,
    has_changed: Condvar,
}

impl Backlog {
    fn change(&self, change: impl FnOnce(&mut usize)) {
        change(&mut self.bytes.lock().unwrap_or_else(PoisonError::into_inner));
        self.has_changed.notify_all();
    }

    fn add(&self, len: usize) -> Waiting<'_> {
        self.change(|bytes| *bytes += len);
        Waiting(self, len)
    }

    fn wait_for_room(&self) {
        if let Ok(bytes) = self.bytes.lock() {
            drop(self.has_changed.wait_while(bytes, |bytes| *bytes > COMMIT_BYTES));
        }
    }
}

/// The logs that no thread has started on. Dropping it lets the threads end.
pub struct Drafting<'a>(Arc<Mutex<VecDeque<Task<'a>>>>);

impl Drop for Drafting<'_> {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl<'a> Drafting<'a> {
    /// Starts on these logs, which are given with their sizes. Each one's parts come in order, and
    /// they end early if it is anything but a plain log that can be read.
    pub fn start(
        scope: &'a Scope<'a, '_>,
        backlog: &'a Backlog,
        logs: Vec<(PathBuf, u64)>,
    ) -> (Self, Vec<Receiver<Drafted<'a>>>) {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let share = logs.iter().map(|(_, size)| size).sum::<u64>() / threads as u64;
        let mut receivers = Vec::new();
        let mut tasks = VecDeque::new();
        for (path, size) in logs {
            let (parts, receiver) = mpsc::sync_channel(1);
            tasks.push_back(Task { path, is_large: size > share, parts });
            receivers.push(receiver);
        }
        let tasks = Arc::new(Mutex::new(tasks));
        for _ in 0..threads.min(receivers.len()) {
            let tasks = tasks.clone();
            let next = move || tasks.lock().ok()?.pop_front();
            scope.spawn(move || {
                let mut spares = Vec::new();
                while let Some(task) = next() {
                    task.draft(backlog, &mut spares);
                    backlog.wait_for_room();
                }
            });
        }
        (Self(tasks), receivers)
    }
}

impl<'a> Task<'a> {
    fn draft(self, backlog: &'a Backlog, spares: &mut Vec<Vec<u8>>) -> Option<()> {
        let path = Some(&*self.path);
        let mut feed = if self.is_large {
            Feed::start(path)
        } else {
            Feed::on_this_thread(path, std::mem::take(spares))
        }
        .ok()?;
        let mut draft = Draft::default();
        let mut progress = Progress::default();
        let mut counts = Counts::default();
        let mut next = feed.next();
        loop {
            let started = Instant::now();
            let mut events = Vec::new();
            let mut tell = |event| match (events.last_mut(), event) {
                (Some(Event::Read(before)), Event::Read(more)) => *before += more,
                (_, event) => events.push(event),
            };
            let mut report = Report { counts, tell: &mut tell };
            while !draft.is_due()
                && started.elapsed() < PART_TIME
                && let Some(chunk) = next.take()
            {
                for (body, answer) in chunk.bodies() {
                    if answer.is_some() {
                        return None;
                    }
                    let appended = draft.append(body).ok()?;
                    progress = progress.advanced(appended.content_hash);
                    report.count_line(body, appended.is_json);
                }
                report.finish_chunk(&mut feed, chunk);
                next = feed.next();
            }
            counts = report.counts;
            // A log with no bodies makes no session.
            if progress.bodies == 0 {
                return None;
            }
            let is_last = next.is_none();
            let part = if is_last { std::mem::take(&mut draft).finish() } else { draft.take() };
            let _waiting = backlog.add(part.new_len());
            self.parts
                .send(Drafted { part, progress, counts: counts.clone(), events, is_last, _waiting })
                .ok()?;
            if is_last {
                *spares = feed.into_spares();
                return Some(());
            }
        }
    }
}
