//! One seed drives three connections and a clock against a plain map, through a faulty backend.
//!
//! Before any backend call, another connection may run a whole step of its own, which stands for
//! all the ways in which processes overlap.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use bodycut_sim::Rng;
use bodycut_store::backend::{Backend, Key};
use bodycut_store::{Error, Location, Put, Result, Selection, Store};

use crate::faulty::{
    BEFORE_CALL, Bug, FAULTS, Fault, Faulty, INJECTED, blocks, decompressed, overwrite,
};
use crate::memory::Memory;
use crate::scratch::{Scratch, on_both_backends};

const SESSIONS: usize = 5;

#[derive(Clone, Copy, Default)]
struct Plan {
    seed: u64,
    steps: usize,
    /// Calls fail and steps overlap at random, and blocks are damaged.
    is_rough: bool,
    /// The one call that fails, and how.
    only_fault: Option<(usize, Fault)>,
    bug: Option<Bug>,
    is_remote: bool,
}

/// What a session must hold.
#[derive(Clone, Default)]
struct Held {
    /// Text that is in each of its bodies, and in no other session's.
    secret: Vec<u8>,
    history: Vec<u8>,
    bodies: BTreeMap<String, Vec<u8>>,
}

/// The sessions that a step needs others to leave alone, so that its outcome can be foretold.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Nothing,
    Session(usize),
    All,
}

/// A store, and whether it has crashed.
type Connection = (Store, Arc<AtomicBool>);

struct World {
    plan: Plan,
    rng: RefCell<Rng>,
    /// A connection that never fails.
    backend: Box<dyn Backend>,
    clock: Arc<AtomicI64>,
    connections: [RefCell<Option<Connection>>; 3],
    model: RefCell<BTreeMap<usize, Held>>,
    /// The secrets of removed sessions.
    removed: RefCell<Vec<Vec<u8>>>,
    flipped: RefCell<BTreeSet<Key>>,
    has_damage: Cell<bool>,
    calls: Cell<usize>,
    /// That of each step under way.
    claims: RefCell<Vec<Claim>>,
}

fn name(session: usize) -> String {
    format!("s{session}")
}

impl World {
    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().below(limit)
    }

    fn text(&self, len: usize) -> Vec<u8> {
        self.rng.borrow_mut().bytes(len).iter().map(|byte| b'a' + byte % 26).collect()
    }

    fn store(&self, backend: Box<dyn Backend>) -> Store {
        let mut store = Store::with_backend(backend);
        let clock = self.clock.clone();
        store.set_clock(move || clock.load(Relaxed));
        store
    }

    fn observer(&self) -> Store {
        self.store(self.backend.connect().unwrap())
    }

    fn before_call(&self) -> Option<Fault> {
        let call = self.calls.replace(self.calls.get() + 1);
        if !self.plan.is_rough {
            return self.plan.only_fault.filter(|(at, _)| *at == call).map(|(_, fault)| fault);
        }
        if self.claims.borrow().len() == 1 && self.below(10) == 0 {
            self.step();
        }
        FAULTS.get(self.below(300)).copied()
    }

    /// `None` if the step failed in a way that it may.
    fn allowed<T>(&self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(Error::Database(why)) if why == INJECTED => None,
            Err(Error::Raced) if self.plan.is_rough => None,
            Err(error) => panic!("{error}"),
        }
    }

    fn step(&self) {
        let first = self.below(3);
        let mut slots = self.connections.iter().cycle().skip(first);
        let mut slot = slots.find_map(|slot| slot.try_borrow_mut().ok()).unwrap();
        let (store, has_crashed) = slot.get_or_insert_with(|| {
            let has_crashed = Arc::<AtomicBool>::default();
            let inner = self.backend.connect().unwrap();
            let faulty = Faulty { inner, bug: self.plan.bug, has_crashed: has_crashed.clone() };
            let mut store = self.store(Box::new(faulty));
            store.set_memory_budget([1, 30_000, 100 << 20, 100 << 20][self.below(4)]);
            (store, has_crashed)
        });
        let session = self.below(SESSIONS);
        let action = self.below(24);
        let claim = match action {
            0..17 => Claim::Session(session),
            17 => Claim::All,
            _ => Claim::Nothing,
        };
        let clashes = |other: &Claim| match (claim, *other) {
            (Claim::Nothing, _) | (_, Claim::Nothing) => false,
            (claim, other) => claim == other || claim == Claim::All || other == Claim::All,
        };
        if self.claims.borrow().iter().any(clashes) {
            return;
        }
        self.claims.borrow_mut().push(claim);
        self.clock.fetch_add([0, 1, 4000, 11_000, 400_000][self.below(5)], Relaxed);
        match action {
            0..12 => self.put(store, session),
            12..15 => self.read(store, session),
            15 | 16 => self.remove(store, session),
            17 => self.copy(store),
            18 | 19 => _ = self.allowed(store.upkeep()),
            20 | 21 => _ = self.allowed(store.seal()),
            22 => self.compact(store),
            _ => {}
        }
        if action == 23 || has_crashed.load(Relaxed) {
            *slot = None;
        }
        self.claims.borrow_mut().pop();
    }

    fn put(&self, store: &mut Store, session: usize) {
        let mut held = self.model.borrow().get(&session).cloned().unwrap_or_else(|| {
            // Sessions start with one of two prompts, and so share bytes once they are packed.
            let secret = self.text(48);
            let prompt = Rng::new(self.below(2) as u64).bytes(3000);
            Held { history: [prompt, secret.clone()].concat(), secret, ..Held::default() }
        });
        if let Some((id, body)) = held.bodies.iter().nth(self.below(20)) {
            let outcome = self.allowed(store.put(&name(session), id, body));
            return assert_ne!(outcome, Some(Put::Landed), "a repeat landed again");
        }
        held.history.extend(self.text(self.below(2000)));
        let id = String::from_utf8(self.text(8)).unwrap();
        if self.allowed(store.put(&name(session), &id, &held.history)).is_none() {
            match self.observer().get(&name(session), &id) {
                Ok(body) => assert!(body == held.history, "an unanswered body is wrong"),
                Err(damage) if damage.is_damage() && !self.has_damage.get() => panic!("{damage}"),
                Err(_) => return,
            }
        }
        held.bodies.insert(id, held.history.clone());
        self.model.borrow_mut().insert(session, held);
    }

    fn read(&self, store: &Store, session: usize) {
        let held = self.model.borrow().get(&session).cloned().unwrap_or_default();
        for (id, body) in held.bodies.iter().rev().take(3) {
            let read = self.allowed(store.get(&name(session), id));
            assert!(read.is_none_or(|read| read == *body), "a body is wrong");
        }
    }

    fn remove(&self, store: &mut Store, session: usize) {
        let Some(secret) = self.model.borrow().get(&session).map(|held| held.secret.clone()) else {
            return;
        };
        let earlier = self.removed.borrow().clone();
        let is_done = self.allowed(store.remove(&name(session))).is_some();
        if is_done || self.observer().session(&name(session)).is_err() {
            self.model.borrow_mut().remove(&session);
            self.removed.borrow_mut().push(secret.clone());
        }
        if is_done {
            self.assert_erased(&[earlier, vec![secret]].concat());
        }
    }

    fn compact(&self, store: &mut Store) {
        let removed = self.removed.borrow().clone();
        if self.allowed(store.compact(|_, _| ())).is_some() {
            self.assert_erased(&removed);
        }
    }

    fn copy(&self, store: &Store) {
        let mut other = self.store(Box::new(Memory::default()));
        if self.allowed(store.copy_to(&mut other, Selection::Everything, |_| ())).is_some() {
            self.assert_holds_all(&other);
        }
    }

    /// A flipped bit costs nothing. A wiped block costs what cannot be read at once, and no more.
    fn damage(&self) {
        let blocks = blocks(&*self.backend);
        let Some((key, mut value)) = blocks.get(self.below(blocks.len().max(1))).cloned() else {
            return;
        };
        if self.below(4) > 0 {
            if self.flipped.borrow_mut().insert(key.clone()) {
                let at = self.below(value.len());
                value[at] ^= 1 << self.below(8);
                overwrite(&*self.backend, key, value);
            }
            return;
        }
        value.fill(0);
        overwrite(&*self.backend, key, value);
        self.has_damage.set(true);
        let observer = self.observer();
        let mut is_reported = false;
        observer.verify(|_| is_reported = true).unwrap();
        assert!(is_reported, "verify passed a wiped block");
        for (&session, held) in self.model.borrow_mut().iter_mut() {
            held.bodies.retain(|id, _| observer.get(&name(session), id).is_ok());
        }
    }

    fn assert_erased(&self, secrets: &[Vec<u8>]) {
        let all = decompressed(&*self.backend);
        // The cutter may have found the ends of a secret elsewhere.
        let stays = |secret: &Vec<u8>| memchr::memmem::find(&all, &secret[8..40]).is_some();
        assert!(!secrets.iter().any(stays), "removed text is still stored");
    }

    fn assert_holds_all(&self, store: &Store) {
        let model = self.model.borrow();
        for session in 0..SESSIONS {
            let Some(held) = model.get(&session) else {
                assert!(store.session(&name(session)).is_err(), "a removed session came back");
                continue;
            };
            for (id, body) in &held.bodies {
                assert!(store.get(&name(session), id).unwrap() == *body, "a body is wrong");
            }
        }
        if !self.has_damage.get() {
            let bodies: usize = model.values().map(|held| held.bodies.len()).sum();
            assert_eq!(crate::scratch::assert_sound(store), bodies as u64);
        }
    }
}

/// Returns how many backend calls there were, and all that is stored in the end.
fn simulate_on(backend: Box<dyn Backend>, plan: Plan) -> (usize, Vec<u8>) {
    let world = Rc::new(World {
        plan,
        rng: Rng::new(plan.seed).into(),
        backend,
        clock: Arc::default(),
        connections: Default::default(),
        model: RefCell::default(),
        removed: RefCell::default(),
        flipped: RefCell::default(),
        has_damage: Cell::new(false),
        calls: Cell::new(0),
        claims: RefCell::default(),
    });
    let hooked = Rc::downgrade(&world);
    BEFORE_CALL.set(Some(Rc::new(move || hooked.upgrade()?.before_call())));
    for step in 0..plan.steps {
        world.step();
        if plan.is_rough && plan.seed % 2 == 1 && world.below(12) == 0 {
            world.damage();
        }
        if plan.is_rough && step % 8 == 0 {
            world.assert_holds_all(&world.observer());
        }
    }
    BEFORE_CALL.set(None);
    world.assert_holds_all(&world.observer());
    let stored = decompressed(&*world.backend);

    // With every session removed, no block is left.
    let mut store = world.observer();
    store.remove_idle_since(i64::MAX).unwrap();
    store.compact(|_, _| ()).unwrap();
    assert_eq!(blocks(&*world.backend), []);
    (world.calls.get(), stored)
}

fn simulate(plan: Plan) -> (usize, Vec<u8>) {
    simulate_on(Box::new(if plan.is_remote { Memory::remote() } else { Memory::default() }), plan)
}

fn rough(seed: u64) -> Plan {
    Plan { seed, steps: 120, is_rough: true, is_remote: seed % 4 >= 2, ..Plan::default() }
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_removed_stays() {
    for seed in bodycut_sim::seeds(0..400) {
        simulate(rough(seed));
    }
}

#[test]
fn the_same_holds_on_real_backends() {
    on_both_backends(|| {
        for seed in bodycut_sim::seeds(0..12) {
            let scratch = Scratch::new();
            simulate_on(
                Location::new(&scratch.path).backend(true, |_, _| ()).unwrap(),
                rough(seed),
            );
        }
    });
}

#[test]
fn a_seed_replays() {
    assert!(simulate(rough(3)) == simulate(rough(3)));
}

#[test]
fn each_backend_call_may_fail_in_each_way() {
    fail_each_call(Plan { seed: 2, steps: 36, ..Plan::default() });
}

#[test]
fn each_round_trip_may_fail_in_each_way() {
    fail_each_call(Plan { seed: 2, steps: 48, is_remote: true, ..Plan::default() });
}

fn fail_each_call(plan: Plan) {
    let (calls, _) = simulate(plan);
    assert!(calls > 200, "{calls}");
    for call in 0..calls {
        for fault in FAULTS {
            let outcome =
                catch_unwind(|| simulate(Plan { only_fault: Some((call, fault)), ..plan }));
            assert!(outcome.is_ok(), "when call {call} {fault:?}");
        }
    }
}

#[test]
fn planted_bugs_are_caught() {
    for bug in [
        Bug::IgnoresRaces,
        Bug::KeepsDeletedBlocks,
        Bug::KeepsDeletedRows,
        Bug::LandsHalfOfAFailedCommit,
        Bug::AcknowledgesAFailedCommit,
    ] {
        let fails =
            |seed| catch_unwind(|| simulate(Plan { bug: Some(bug), ..rough(seed) })).is_err();
        assert!((0..200).any(fails), "{bug:?}");
    }
}
