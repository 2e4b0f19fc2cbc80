//! Any backend, made to fail when it is told to, and to hold no lock between two calls.

use std::cell::RefCell;
use std::io::Read;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bodycut_store::backend::{
    Backend, Changes, Chore, Gather, Gathered, Key, Purpose, Remote, Visit,
};
use bodycut_store::{Error, Result};

pub const INJECTED: &str = "an injected fault";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call does nothing.
    Fails,
    /// The call works, and says that it failed.
    LosesAnswer,
    /// Neither this call nor any later one on its connection does anything.
    Crashes,
}

pub const FAULTS: [Fault; 3] = [Fault::Fails, Fault::LosesAnswer, Fault::Crashes];

/// Ways to break what the engine relies on, which the simulation must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    IgnoresRaces,
    KeepsDeletedBlocks,
    KeepsDeletedRows,
    LandsHalfOfAFailedCommit,
    AcknowledgesAFailedCommit,
}

type Hook = Rc<dyn Fn() -> Option<Fault>>;

thread_local! {
    /// Runs before each call of a faulty connection, and says how that call goes.
    pub static BEFORE_CALL: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

fn values(backend: &dyn Backend, range: Range<Key>) -> Vec<(Key, Vec<u8>)> {
    let mut values = Vec::new();
    let mut visit = |key, value: &[u8]| {
        values.push((key, value.into()));
        ControlFlow::Continue(())
    };
    backend.scan(range, &mut visit).unwrap();
    values
}

pub fn blocks(backend: &dyn Backend) -> Vec<(Key, Vec<u8>)> {
    values(backend, Key::Block(0)..Key::Block(i64::MAX as u64))
}

pub fn overwrite(backend: &dyn Backend, key: Key, value: Vec<u8>) {
    backend.begin(Purpose::Adding).unwrap();
    backend.commit(&Changes { writes: [(key, Some(value))].into(), ..Changes::default() }).unwrap();
}

/// Every value, and what each compressed block holds.
pub fn decompressed(backend: &dyn Backend) -> Vec<u8> {
    let rows = values(backend, Key::Row(Vec::new())..Key::Row(vec![u8::MAX]));
    let mut all = Vec::new();
    for (key, value) in rows.into_iter().chain(blocks(backend)) {
        all.extend(&value);
        if let (Key::Block(_), [1, frame @ ..]) = (key, &value[..]) {
            let mut decoder = zstd::Decoder::with_buffer(frame).unwrap().single_frame();
            decoder.read_to_end(&mut all).ok();
        }
    }
    all
}

pub struct Faulty {
    pub inner: Box<dyn Backend>,
    pub bug: Option<Bug>,
    pub has_crashed: Arc<AtomicBool>,
}

impl Faulty {
    fn fault(&self) -> Option<Fault> {
        if self.has_crashed.load(Relaxed) {
            return Some(Fault::Crashes);
        }
        let fault = BEFORE_CALL.with_borrow(Clone::clone)?();
        self.has_crashed.store(fault == Some(Fault::Crashes), Relaxed);
        fault
    }

    fn call(&self) -> Result<()> {
        self.fault().map_or(Ok(()), |_| Err(Error::Database(INJECTED.into())))
    }

    /// Commits the first `count` writes.
    fn apply(&self, changes: &Changes, count: usize) -> Result<()> {
        let mut changes = changes.clone();
        if self.bug == Some(Bug::IgnoresRaces) {
            changes.expected.clear();
        }
        changes.writes = changes.writes.into_iter().take(count).collect();
        changes.writes.retain(|key, value| match (value, key) {
            (Some(_), _) => true,
            (None, Key::Block(_)) => self.bug != Some(Bug::KeepsDeletedBlocks),
            (None, Key::Row(_)) => self.bug != Some(Bug::KeepsDeletedRows),
        });
        self.inner.begin(Purpose::Adding)?;
        // SQLite counts on the lock that it was not asked for until now.
        let keys: Vec<_> = changes.expected.keys().cloned().collect();
        if self.inner.remote().is_none()
            && !self.inner.get(&keys)?.iter().eq(changes.expected.values())
        {
            self.inner.abort();
            return Err(Error::Raced);
        }
        self.inner.commit(&changes)
    }
}

impl Backend for Faulty {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        self.call()?;
        self.inner.get(keys)
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visit) -> Result<Option<String>> {
        self.call()?;
        self.inner.scan(range, visit)
    }

    fn begin(&self, _: Purpose) -> Result<()> {
        self.call()
    }

    fn commit(&self, changes: &Changes) -> Result<()> {
        let all = changes.writes.len();
        match (self.fault(), self.bug) {
            (None, _) => return self.apply(changes, all),
            (Some(Fault::LosesAnswer), _) => self.apply(changes, all)?,
            (_, Some(Bug::LandsHalfOfAFailedCommit)) => self.apply(changes, all / 2)?,
            (_, Some(Bug::AcknowledgesAFailedCommit)) => return Ok(()),
            _ => {}
        }
        Err(Error::Database(INJECTED.into()))
    }

    fn abort(&self) {}

    fn tidy(&self, chore: Chore) -> Result<()> {
        self.call()?;
        // The other chores change no value, and take long.
        if chore == Chore::Uncache { self.inner.tidy(chore) } else { Ok(()) }
    }

    fn faults(&self) -> Result<Vec<String>> {
        self.call()?;
        self.inner.faults()
    }

    fn connect(&self) -> Result<Box<dyn Backend>> {
        let Self { inner, bug, has_crashed } = self;
        Ok(Box::new(Self { inner: inner.connect()?, bug: *bug, has_crashed: has_crashed.clone() }))
    }

    fn remote(&self) -> Option<&dyn Remote> {
        self.inner.remote().and(Some(self))
    }
}

impl Remote for Faulty {
    fn gather(&self, gather: &Gather) -> Result<Gathered> {
        self.call()?;
        self.inner.remote().unwrap().gather(&Gather { held: Vec::new(), ..gather.clone() })
    }

    fn connections(&self) -> u64 {
        self.inner.remote().unwrap().connections()
    }

    /// Packing must be safe even if several think that it is their duty.
    fn claim_upkeep(&self) -> Result<bool> {
        self.call().map(|()| true)
    }
}
