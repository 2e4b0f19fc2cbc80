//! Damage is mended or reported, costs only what uses it, and is never built on.

use bodycut_sim::Rng;
use bodycut_store::{BodyError, CopyEvent, Error, Location, Selection, Store};

use crate::faulty::{blocks, overwrite};
use crate::scratch::{
    Scratch, append_all, assert_sound, conversation, on_both_backends, share_a_prompt,
};

/// Changes the block that holds `needle`, given where that starts.
fn spoil(scratch: &Scratch, needle: &[u8], change: impl Fn(&mut [u8], usize)) {
    let backend = Location::new(&scratch.path).backend(false, |_, _| ()).unwrap();
    let mut blocks = blocks(&*backend).into_iter();
    let find =
        |(key, value): (_, Vec<u8>)| Some((memchr::memmem::find(&value, needle)?, key, value));
    let (at, key, mut value) = blocks.find_map(find).unwrap();
    change(&mut value, at);
    overwrite(&*backend, key, value);
}

fn wipe(value: &mut [u8], _: usize) {
    value.fill(0);
}

#[test]
fn a_flipped_bit_in_a_shared_prompt_is_mended_and_compact_makes_that_last() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        share_a_prompt(&mut scratch.open(), 200);
        spoil(&scratch, &Rng::new(1).bytes(60_000)[1000..1032], |value, at| value[at] ^= 4);
        let mut store = scratch.open();
        for mended in [1, 0] {
            let verified = store.verify(|damage| panic!("{damage}")).unwrap();
            assert_eq!((verified.bodies, verified.mended), (200, mended));
            store.compact(|_, _| ()).unwrap();
        }
    });
}

#[test]
fn damage_costs_only_the_bodies_that_it_touches() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let bodies: Vec<_> = (0..7).map(|seed| Rng::new(seed).bytes(1 << 19)).collect();
        append_all(&mut scratch.open(), "s", &bodies);
        spoil(&scratch, &bodies[2][100..132], wipe);

        let mut store = scratch.open();
        let mut found = Vec::new();
        assert_eq!(store.verify(|damage| found.push(damage.id)).unwrap().bodies, 5);
        assert_eq!(found, [Some("3".into()), Some("4".into())]);
        assert!(matches!(store.get("s", "3"), Err(Error::Body(BodyError::Damaged { .. }))));

        let salvage = Scratch::new();
        let mut left_out = 0;
        let count = |event| left_out += u32::from(matches!(event, CopyEvent::Damaged(_)));
        store.copy_to(&mut salvage.open(), Selection::Everything, count).unwrap();
        assert_eq!((left_out, assert_sound(&salvage.open())), (2, 5));

        // New bodies do not lean on damaged text, and upkeep goes around it.
        append_all(&mut store, "s", &bodies[2..3]);
        store.compact(|_, _| ()).unwrap();
        assert!(
            store.get("s", "7").unwrap() == bodies[6] && store.get("s", "8").unwrap() == bodies[2]
        );
        store.remove("s").unwrap();
        assert_eq!(assert_sound(&store), 0);
    });
}

#[test]
fn a_writer_that_stays_does_not_build_on_what_has_since_been_damaged() {
    for is_packed in [false, true] {
        let scratch = Scratch::new();
        let prompt = Rng::new(1).bytes(50_000);
        let mut writer = scratch.open();
        writer.put("s", "first", &prompt).unwrap();
        if is_packed {
            writer.seal().unwrap();
        }
        spoil(&scratch, &prompt[100..132], wipe);
        for session in ["s", "t"] {
            writer.put(session, "next", &prompt).unwrap();
            writer.seal().unwrap();
            assert!(scratch.open().get(session, "next").unwrap() == prompt);
        }
    }
}

#[test]
fn after_a_flipped_bit_anywhere_no_body_is_wrong_and_verify_passes_no_loss() {
    let scratch = Scratch::new();
    let bodies = conversation(8);
    let sessions = [("s", &bodies[..]), ("t", &bodies[..3])];
    for (name, bodies) in sessions {
        append_all(&mut scratch.open(), name, bodies);
    }
    let good = std::fs::read(&scratch.path).unwrap();
    // Blocks are most of the file, so the start of each page, which is SQLite's own, is added.
    let used = (0..good.len()).filter(|&at| good[at] != 0 && (at % 16 == 0 || at % 4096 > 3900));
    let places: Vec<_> = used.chain((0..good.len()).filter(|at| at % 4096 < 24)).collect();
    let mut rng = Rng::new(1);
    for _ in 0..1500 {
        let at = *rng.pick(&places);
        let mut bad = good.clone();
        bad[at] ^= 1 << rng.below(8);
        std::fs::write(&scratch.path, bad).unwrap();
        let Ok(store) = Store::open_existing(&scratch.path) else { continue };
        let mut has_damage = false;
        let has_failed = store.verify(|_| has_damage = true).is_err();
        let mut is_whole = store.sessions().is_ok_and(|listed| listed.len() == 2);
        for (name, bodies) in sessions {
            for (id, body) in (1..).zip(bodies) {
                let read = store.get(name, &id.to_string());
                is_whole &= read.is_ok();
                assert!(read.ok().is_none_or(|read| read == *body), "byte {at}");
            }
        }
        assert!(is_whole || has_damage || has_failed, "verify passed a loss at byte {at}");
    }
}

#[test]
fn nothing_is_acknowledged_once_the_file_is_renamed_or_deleted() {
    for is_renamed in [true, false] {
        let scratch = Scratch::new();
        let elsewhere = scratch.path.with_extension("moved");
        let mut store = scratch.open();
        store.put("s", "1", b"kept").unwrap();
        std::fs::rename(&scratch.path, &elsewhere).unwrap();
        if !is_renamed {
            std::fs::remove_file(&elsewhere).unwrap();
        }
        assert!(matches!(store.put("s", "2", b"refused"), Err(Error::Misplaced(_))));
        drop(store);
        if is_renamed {
            assert_eq!(Store::open_existing(elsewhere).unwrap().get("s", "1").unwrap(), b"kept");
        }
    }
}
