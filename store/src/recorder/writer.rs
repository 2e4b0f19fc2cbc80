//! The background thread, which lands queued items in groups of one commit each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::queue::{Done, Item, Queue};
use super::upkeep::Upkeep;
use crate::{Batch, Body, Error, Result, Store, Target};

/// A group grows for a few times what a commit costs, within these bounds. That keeps the disk's
/// share small, and no longer, since everyone in the group waits for all of it.
const COMMITS_PER_GROUP: u32 = 3;
const GROUP_TIMES: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(100));
/// How long a group grows while nobody waits for it.
const UNAWAITED_TIME: Duration = Duration::from_millis(20);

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
    let (mut group, mut tenant) = (Group::default(), String::new());
    let mut next = Some(queue.pop(&mut tenant)?);
    let write = AssertUnwindSafe(|| {
        store.write(|batch| {
            let mut is_awaited = false;
            while let Some(item) = next.take() {
                is_awaited |= item.is_awaited();
                batch.set_tenant(&tenant);
                group.take(item, Some(batch), queue)?;
                let time = if is_awaited { time } else { time.max(UNAWAITED_TIME) };
                // A call that wakes on this core would wait out the whole time slice. On a busy
                // machine giving way is slow, so it stops once the writer is behind.
                if !is_awaited && !group.jobs.is_empty() && queue.is_short() {
                    std::thread::yield_now();
                }
                next = (!batch.is_due(time)).then(|| queue.pop(&mut tenant)).flatten();
            }
            Ok((batch.landed(), Instant::now()))
        })
    });
    let commit = catch_unwind(write).unwrap_or(Err(Error::Panicked)).map(|(landed, since)| {
        let time = since.elapsed();
        queue.count_commit(landed, time);
        time
    });
    if let Some(never_started) = next {
        catch_unwind(AssertUnwindSafe(|| group.take(never_started, None, queue))).ok();
    }
    group.report(queue, commit.clone().map(drop));
    commit.ok()
}

/// The items of one commit.
#[derive(Default)]
struct Group {
    bodies: u64,
    refusals: Vec<Error>,
    jobs: Vec<Done>,
    flushes: Vec<Item>,
}

impl Group {
    /// Adds an item to the group, and lands it if there is a batch.
    fn take(&mut self, item: Item, batch: Option<&mut Batch>, queue: &Queue) -> Result<()> {
        match item {
            Item::Flush(_) => self.flushes.push(item),
            Item::Job { work, done, .. } => {
                self.jobs.push(done);
                batch.map(work).transpose()?;
            }
            Item::Body { buffer, id_at, body_at, owned } => {
                self.bodies += 1;
                let (session, id) =
                    str::from_utf8(&buffer[..body_at]).expect("it was text").split_at(id_at);
                let body = Body::request(id, owned.as_deref().unwrap_or(&buffer[body_at..]));
                match batch.map(|batch| batch.put(Target::named(session), &body)) {
                    Some(Err(error @ (Error::Body(_) | Error::EmptyName))) => {
                        self.refusals.push(error)
                    }
                    other => drop(other.transpose()?),
                }
                queue.recycle(buffer);
            }
        }
        Ok(())
    }

    fn report(mut self, queue: &Queue, outcome: Result<()>) {
        let items = self.bodies + self.jobs.len() as u64;
        let failed = if outcome.is_ok() { self.refusals.len() as u64 } else { items };
        queue.with_counts(|counts| {
            counts.written += items - failed;
            counts.failed += failed;
            counts.last_error =
                outcome.clone().err().or(self.refusals.pop()).or(counts.last_error.take());
        });
        for done in self.jobs {
            // A callback that panics must cost neither the other callbacks nor the writer.
            catch_unwind(AssertUnwindSafe(|| done(outcome.clone()))).ok();
        }
    }
}
