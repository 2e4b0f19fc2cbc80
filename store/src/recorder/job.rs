//! Work that a recorder does within its commits.

use crate::{Batch, Error, Result, Wanted};

/// Work for [`Recorder::submit_job`](super::Recorder::submit_job).
pub trait Job: Send {
    /// Says what it is going to use.
    fn list_wanted(&mut self, _: &mut Wanted) {}

    /// Adds to the commit. If that loses a race to another server, this is called again for the next.
    ///
    /// An error fails all work in the commit, so it should deal with [`Error::Body`] itself.
    fn land(&mut self, batch: &mut Batch) -> Result<()>;

    /// Takes the outcome, once the work is durable or has failed.
    fn finish(self: Box<Self>, outcome: Result<()>);

    /// Work that nobody waits for gathers for up to 50 ms, and so shares its commit with more.
    fn is_awaited(&self) -> bool {
        true
    }
}

/// Work that cannot be done again, and so fails if its commit loses a race.
pub struct Once<W, D> {
    work: Option<W>,
    done: D,
    has_lost: bool,
}

impl<W, D> Once<W, D> {
    pub fn new(work: W, done: D) -> Self {
        Self { work: Some(work), done, has_lost: false }
    }
}

impl<W, D> Job for Once<W, D>
where
    W: FnOnce(&mut Batch) -> Result<()> + Send,
    D: FnOnce(Result<()>) + Send,
{
    fn land(&mut self, batch: &mut Batch) -> Result<()> {
        self.has_lost = self.work.is_none();
        self.work.take().map_or(Ok(()), |work| work(batch))
    }

    fn finish(self: Box<Self>, outcome: Result<()>) {
        (self.done)(if self.has_lost { Err(Error::Raced) } else { outcome });
    }
}
