//! The background thread, which lands queued items in groups of one commit each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::queue::{Item, Queue};
use super::upkeep::Upkeep;
use crate::{Batch, Error, Result, Store, Target, Wanted};

/// A group grows for a few times what a commit costs, within these bounds. That keeps the disk's
/// share small, and no longer, since everyone in the group waits for all of it.
const COMMITS_PER_GROUP: u32 = 3;
const GROUP_TIMES: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(100));
/// How long a group grows while nobody waits for it.
const UNAWAITED_TIME: Duration = Duration::from_millis(20);
/// For a remote backend a group is chosen before it starts, within these bounds.
const MAX_WANTED: usize = 768;
const MAX_BYTES: usize = 32 << 20;

pub fn run(mut store: Store, queue: &Queue) {
    let upkeep = Upkeep::start(&store);
    let mut least_commit = GROUP_TIMES.1;
    while queue.wait() {
        let group_time = (COMMITS_PER_GROUP * least_commit).clamp(GROUP_TIMES.0, GROUP_TIMES.1);
        if let Some(commit) = write_group(&mut store, queue, group_time) {
            // It creeps up, so that it follows a disk that has become slow.
            least_commit =
                commit.min(least_commit + least_commit / 64).max(GROUP_TIMES.0 / COMMITS_PER_GROUP);
        }
        // Packing is the other thread's work.
        store.forget_written();
    }
    drop(upkeep);
}

/// Writes what is queued, for about `time`, and returns how long the commit itself took.
fn write_group(store: &mut Store, queue: &Queue, time: Duration) -> Option<Duration> {
    let mut group = Group { items: vec![queue.pop()?], refusals: Vec::new() };
    let write = AssertUnwindSafe(|| {
        if !store.db.is_remote() {
            return store.write(|batch| group.grow(batch, queue, time).map(|()| stamp(batch)));
        }
        let wanted = group.choose(queue);
        store.write_until_won(&wanted, |batch| group.land_all(batch).map(|()| stamp(batch)))
    });
    let commit = catch_unwind(write).unwrap_or(Err(Error::Panicked)).map(|(landed, since)| {
        let time = since.elapsed();
        queue.count_commit(landed, time);
        time
    });
    group.report(queue, commit.clone().map(drop));
    commit.ok()
}

fn stamp(batch: &Batch) -> ([u64; 3], Instant) {
    (batch.landed(), Instant::now())
}

/// The items of one commit, each with its tenant.
struct Group {
    items: Vec<(String, Item)>,
    refusals: Vec<Error>,
}

impl Group {
    /// Lands its one item, and more from the queue for about `time`.
    fn grow(&mut self, batch: &mut Batch, queue: &Queue, time: Duration) -> Result<()> {
        let mut is_awaited = false;
        loop {
            let (tenant, item) = self.items.last_mut().expect("it starts with one");
            is_awaited |= item.is_awaited();
            self.refusals.extend(land(batch, tenant, item)?);
            match item {
                Item::Body { buffer, owned, .. } => {
                    *owned = None;
                    queue.recycle(std::mem::take(buffer));
                }
                // A call that wakes on this core would wait out the whole time slice. On a busy
                // machine giving way is slow, so it stops once the writer is behind.
                _ if !is_awaited && queue.is_short() => std::thread::yield_now(),
                _ => {}
            }
            if batch.is_due(if is_awaited { time } else { time.max(UNAWAITED_TIME) }) {
                return Ok(());
            }
            let Some(next) = queue.pop() else { return Ok(()) };
            self.items.push(next);
        }
    }

    /// Takes more from the queue, and returns what they will all use.
    fn choose(&mut self, queue: &Queue) -> Wanted {
        let mut wanted = Wanted::default();
        loop {
            let (tenant, item) = self.items.last_mut().expect("it starts with one");
            wanted.tenant.clone_from(tenant);
            match item {
                Item::Job(job) => job.list_wanted(&mut wanted),
                _ => {
                    if let Some((session, body)) = item.body() {
                        wanted.session(session);
                        wanted.bodies(body.bytes.len());
                    }
                }
            }
            if wanted.count().max(self.items.len()) >= MAX_WANTED || wanted.bytes >= MAX_BYTES {
                return wanted;
            }
            let Some(next) = queue.pop() else { return wanted };
            self.items.push(next);
        }
    }

    fn land_all(&mut self, batch: &mut Batch) -> Result<()> {
        self.refusals.clear();
        for (tenant, item) in &mut self.items {
            self.refusals.extend(land(batch, tenant, item)?);
        }
        Ok(())
    }

    fn report(mut self, queue: &Queue, outcome: Result<()>) {
        let items = self.items.iter().filter(|(_, item)| !matches!(item, Item::Flush(_)));
        let items = items.count() as u64;
        let failed = if outcome.is_ok() { self.refusals.len() as u64 } else { items };
        queue.with_counts(|counts| {
            counts.written += items - failed;
            counts.failed += failed;
            counts.last_error =
                outcome.clone().err().or(self.refusals.pop()).or(counts.last_error.take());
        });
        for (_, item) in self.items {
            match item {
                // A callback that panics must cost neither the other callbacks nor the writer.
                Item::Job(job) => {
                    _ = catch_unwind(AssertUnwindSafe(|| job.finish(outcome.clone())))
                }
                Item::Body { buffer, .. } => queue.recycle(buffer),
                Item::Flush(_) => {}
            }
        }
    }
}

/// Returns why a body was refused, if it was.
fn land(batch: &mut Batch, tenant: &str, item: &mut Item) -> Result<Option<Error>> {
    batch.set_tenant(tenant);
    if let Item::Job(job) = item {
        job.land(batch)?;
    }
    let Some((session, body)) = item.body() else { return Ok(None) };
    match batch.put(Target::named(session), &body) {
        Err(error @ (Error::Body(_) | Error::EmptyName)) => Ok(Some(error)),
        outcome => outcome.map(|_| None),
    }
}
