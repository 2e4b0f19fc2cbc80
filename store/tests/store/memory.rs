//! A backend in memory, with no lock, that fails when it is told to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bodycut_store::backend::{Backend, Changes, Chore, Key, Purpose, Visit};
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

#[derive(Clone, Default)]
pub struct Memory {
    pub values: Arc<Mutex<BTreeMap<Key, Vec<u8>>>>,
    pub is_faulty: bool,
    pub bug: Option<Bug>,
    pub has_crashed: Arc<AtomicBool>,
}

impl Memory {
    /// Another connection, which never fails.
    pub fn sound(&self) -> Self {
        Self { values: self.values.clone(), ..Self::default() }
    }

    pub fn blocks(&self) -> Vec<Key> {
        let values = self.values.lock().unwrap();
        values.range(Key::Block(0)..).map(|(key, _)| key.clone()).collect()
    }

    /// Every value, and what each compressed block holds.
    pub fn decompressed(&self) -> Vec<u8> {
        let mut all = Vec::new();
        for (key, value) in self.values.lock().unwrap().iter() {
            all.extend(value);
            if let (Key::Block(_), [1, frame @ ..]) = (key, &value[..]) {
                let mut decoder = zstd::Decoder::with_buffer(frame).unwrap().single_frame();
                decoder.read_to_end(&mut all).ok();
            }
        }
        all
    }

    fn fault(&self) -> Option<Fault> {
        if self.has_crashed.load(Relaxed) {
            return Some(Fault::Crashes);
        }
        let hook = BEFORE_CALL.with_borrow(Clone::clone).filter(|_| self.is_faulty)?;
        let fault = hook();
        self.has_crashed.store(fault == Some(Fault::Crashes), Relaxed);
        fault
    }

    fn call(&self) -> Result<()> {
        self.fault().map_or(Ok(()), |_| Err(Error::Database(INJECTED.into())))
    }

    fn apply(&self, changes: &Changes, count: usize) -> Result<()> {
        let mut values = self.values.lock().unwrap();
        let is_expected =
            changes.expected.iter().all(|(key, value)| values.get(key) == value.as_ref());
        if !is_expected && self.bug != Some(Bug::IgnoresRaces) {
            return Err(Error::Raced);
        }
        for (key, value) in changes.writes.iter().take(count) {
            match (value, key, self.bug) {
                (Some(value), ..) => drop(values.insert(key.clone(), value.clone())),
                (None, Key::Block(_), Some(Bug::KeepsDeletedBlocks)) => {}
                (None, Key::Row(_), Some(Bug::KeepsDeletedRows)) => {}
                (None, ..) => drop(values.remove(key)),
            }
        }
        Ok(())
    }
}

impl Backend for Memory {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        self.call()?;
        let values = self.values.lock().unwrap();
        Ok(keys.iter().map(|key| values.get(key).cloned()).collect())
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visit) -> Result<Option<String>> {
        self.call()?;
        let values = self.values.lock().unwrap();
        _ = values.range(range).try_for_each(|(key, value)| visit(key.clone(), value));
        Ok(None)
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

    fn tidy(&self, _: Chore) -> Result<()> {
        self.call()
    }

    fn faults(&self) -> Result<Vec<String>> {
        self.call().map(|()| Vec::new())
    }

    fn connect(&self) -> Result<Box<dyn Backend>> {
        Ok(Box::new(self.clone()))
    }
}
