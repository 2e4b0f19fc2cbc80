//! The store as a library: what it keeps, shares, forgets and refuses.

use std::collections::BTreeMap;

use crate::scratch::{
    Scratch, append_all, assert_sound, conversation, on_both_backends, share_a_prompt,
};
use bodycut_sim::{Habit, Rng, Settings, Shape, Strategy, Window};
use bodycut_store::{Body, BodyError, Error, Labels, Put, Selection, Store, Target};

#[test]
fn a_repeat_is_a_repeat_and_a_conflict_changes_nothing() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        for expected in [Put::Landed, Put::Repeat] {
            let mut store = scratch.open();
            assert_eq!(store.put("s", "a", b"one").unwrap(), expected);
            assert!(matches!(
                store.put("s", "a", b"two"),
                Err(Error::Body(BodyError::Conflict { .. }))
            ));
            assert!(matches!(store.put("t", "", b"two"), Err(Error::Body(BodyError::EmptyId))));
            assert!(matches!(store.put("", "a", b"two"), Err(Error::EmptyName)));
            assert!(matches!(store.get("s", "b"), Err(Error::Body(BodyError::NotFound { .. }))));
            assert!(matches!(store.get("t", "a"), Err(Error::NoSession(_))));
            assert_eq!(store.get("s", "a").unwrap(), b"one");
        }
    });
}

#[test]
fn ids_and_labels_come_back_as_they_were() {
    on_both_backends(|| {
        let (scratch, mut keyed) = (Scratch::new(), Labels::new("response", "src"));
        keyed.keys.call = "c".into();
        let sent = [
            ("7", Labels::new("request", "")),
            ("007", Labels::new("{role", "")),
            ("+1", keyed),
            ("0", Labels::default()),
            ("\0é", Labels::default()),
        ];
        let mut store = scratch.open();
        store
            .write(|batch| {
                sent.iter().try_for_each(|(id, labels)| {
                    batch.put(Target::named("s"), &Body { id, labels, bytes: b"" }).map(drop)
                })?;
                batch.append("s", b"").map(drop)
            })
            .unwrap();
        let read = scratch.open().session("s").unwrap().bodies().unwrap();
        assert!(
            read.iter()
                .map(|body| (&*body.id, &*body.labels))
                .take(5)
                .eq(sent.iter().map(|(id, labels)| (*id, labels)))
        );
        assert_eq!(read[5].id, "8", "appending goes on from the highest number");
    });
}

#[test]
fn appending_never_reuses_an_id() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let mut store = scratch.open();
        ["999999999999999999", "1000000000000000001"]
            .iter()
            .for_each(|id| _ = store.put("s", id, b"").unwrap());
        append_all(&mut store, "s", &[vec![0], vec![2]]);
        assert_eq!(
            [0, 2].map(|last| store.get("s", &format!("100000000000000000{last}")).unwrap()),
            [[0], [2]]
        );
    });
}

#[test]
fn a_batch_is_due_by_its_new_bytes_not_by_its_repeats() {
    on_both_backends(|| {
        let (scratch, hour) = (Scratch::new(), std::time::Duration::from_secs(3600));
        let due = scratch.open().write(|batch| {
            let bodies = [1, 1, 1, 2].into_iter().map(|seed| Rng::new(seed).bytes(9 << 20));
            bodies
                .map(|body| batch.append("s", &body).map(|_| batch.is_due(hour)))
                .collect::<Result<Vec<_>, Error>>()
        });
        assert_eq!(due.unwrap(), [false, false, false, true]);
    });
}

#[test]
fn a_failed_batch_leaves_no_trace() {
    on_both_backends(|| {
        let (scratch, bodies) = (Scratch::new(), conversation(6));
        let mut store = scratch.open();
        append_all(&mut store, "s", &bodies[..2]);
        let failed =
            store.write(|batch| batch.append("s", &bodies[5]).and(Err::<(), _>(Error::QueueFull)));
        assert!(failed.is_err());
        append_all(&mut store, "s", &bodies[2..]);
        assert_eq!(scratch.open().get("s", "6").unwrap(), bodies[5]);
        assert_eq!(assert_sound(&store), 6);
    });
}

/// Two handles stand for two processes. A map is the model.
#[test]
fn any_mix_of_writers_removals_and_upkeep_matches_a_map() {
    on_both_backends(|| {
        for seed in bodycut_sim::seeds(0..25) {
            let (scratch, mut rng) = (Scratch::new(), Rng::new(seed));
            let budget = *rng.pick(&[1, 300_000, 100 << 20]);
            let open = || {
                let mut store = scratch.open();
                store.set_memory_budget(budget);
                store
            };
            let (mut stores, mut model) =
                ([open(), open()], BTreeMap::<(String, String), Vec<u8>>::new());
            let settings = Settings {
                conversations: 6,
                habits: vec![Habit::Tools],
                ..Settings::random(&mut rng)
            };
            for (index, call) in settings.calls().take(90).enumerate() {
                let (store, session) =
                    (&mut stores[rng.below(2)], format!("s{}", call.truth.conversation));
                let id = format!("c{}", if rng.one_in(8) { rng.below(index + 1) } else { index });
                let target = Target::named(&session);
                let outcome =
                    store.write(|batch| batch.put(target, &Body::request(&id, &call.body)));
                match (model.get(&(session.clone(), id.clone())), outcome) {
                    (None, Ok(Put::Landed)) => _ = model.insert((session.clone(), id), call.body),
                    (Some(held), Ok(Put::Repeat)) if *held == call.body => {}
                    (Some(held), Err(Error::Body(BodyError::Conflict { .. })))
                        if *held != call.body => {}
                    (_, outcome) => panic!("{outcome:?}"),
                }
                match rng.below(30) {
                    0 | 1 => {
                        store.remove(&session).unwrap();
                        model.retain(|(name, _), _| *name != session);
                    }
                    2 => store.compact(|_, _| ()).unwrap(),
                    3..6 => *store = open(),
                    _ => {}
                }
            }
            assert_eq!(assert_sound(&stores[0]), model.len() as u64);
            assert!(
                model
                    .iter()
                    .all(|((session, id), body)| stores[1].get(session, id).unwrap() == *body)
            );
        }
    });
}

#[test]
fn a_reader_keeps_its_view_while_another_seals_and_compacts() {
    on_both_backends(|| {
        let (scratch, bodies) = (Scratch::new(), conversation(20));
        let (mut writer, reader) = (scratch.open(), scratch.open());
        bodies[..10].chunks(1).for_each(|body| append_all(&mut writer, "s", body));
        let mut session = reader.session("s").unwrap();
        let (listed, mut bytes) = (session.bodies().unwrap(), Vec::new());
        session.read(&listed[1], &mut bytes).unwrap();
        append_all(&mut writer, "s", &bodies[10..]);
        writer.compact(|_, _| ()).unwrap();
        session.read(&listed[9], &mut bytes).unwrap();
        assert_eq!((listed.len(), &bytes), (10, &bodies[9]));
    });
}

#[test]
fn closing_between_any_two_calls_costs_almost_nothing() {
    on_both_backends(|| {
        let (once, often, bodies) = (Scratch::new(), Scratch::new(), conversation(100));
        append_all(&mut once.open(), "s", &bodies);
        bodies.chunks(1).for_each(|body| append_all(&mut often.open(), "s", body));
        assert_eq!(assert_sound(&often.open()), 100);
        assert!(
            often.size() <= once.size() * 102 / 100 + 4096,
            "{} against {}",
            often.size(),
            once.size()
        );
    });
}

#[test]
fn a_thousand_interleaved_conversations_land_as_if_sorted() {
    on_both_backends(|| {
        let plain = Settings::new(Window(32_000), Strategy::Trim);
        let mut calls: Vec<_> =
            Settings { conversations: 1000, max_rounds: Some(5), shape: Shape::OpenAi, ..plain }
                .calls()
                .collect();
        let size = |calls: &[bodycut_sim::Call]| {
            let scratch = Scratch::new();
            append_all(
                &mut scratch.open(),
                "s",
                &calls.iter().map(|call| call.body.clone()).collect::<Vec<_>>(),
            );
            scratch.size()
        };
        let interleaved = size(&calls);
        calls.sort_by_key(|call| call.truth.conversation);
        assert!(interleaved * 10 < size(&calls) * 12);
    });
}

#[test]
fn a_prompt_that_sessions_share_lands_once() {
    on_both_backends(|| {
        for sessions in [100, 1000] {
            let scratch = Scratch::new();
            share_a_prompt(&mut scratch.open(), sessions);
            let per_session = (scratch.size() - 60_000) / sessions;
            assert!(per_session < 450, "{per_session} bytes");
        }
    });
}

#[test]
fn a_shared_prompt_outlives_the_session_that_brought_it() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        share_a_prompt(&mut scratch.open(), 100);
        let before = scratch.size();
        scratch.open().remove("s0").unwrap();
        assert_eq!(assert_sound(&scratch.open()), 99);
        assert!(scratch.size() <= before);
        assert!(
            !scratch.contains(&Rng::new(9).bytes(100)[..32])
                && scratch.contains(&Rng::new(10).bytes(100)[..32])
        );
    });
}

#[test]
fn tenants_share_neither_names_nor_bytes() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let mut store = scratch.open();
        for tenant in ["a", "b"] {
            store.set_tenant(tenant);
            assert!(store.sessions().unwrap().is_empty());
            share_a_prompt(&mut store, 2);
            assert!(store.sessions().unwrap()[0].landed > 60_000);
        }
        store.remove("s0").unwrap();
        store.set_tenant("a");
        assert_eq!((store.sessions().unwrap().len(), store.tenants().unwrap().len()), (2, 2));
    });
}

#[test]
fn removed_blocks_are_in_neither_the_file_nor_its_log() {
    for is_packed in [false, true] {
        let scratch = Scratch::new();
        // A second connection keeps the log from being deleted on close.
        let (mut store, bystander) = (scratch.open(), scratch.open());
        let mut blocks = Vec::<Vec<u8>>::new();
        for (index, body) in conversation(70).iter().enumerate() {
            let id = index.to_string();
            store.put("doomed-name", &id, body).unwrap();
            let newest = "SELECT value FROM blobs WHERE key < 2 << 20 ORDER BY key DESC";
            blocks.push(scratch.sql(|db| db.query_row(newest, [], |row| row.get(0))).unwrap());
            store.put("kept", &id, b"kept").unwrap();
        }
        if is_packed {
            store.seal().unwrap();
            let largest = "SELECT value FROM blobs ORDER BY length(value) DESC";
            let block: Vec<u8> =
                scratch.sql(|db| db.query_row(largest, [], |row| row.get(0))).unwrap();
            blocks.extend(block.chunks(1000).map(Vec::from));
        }
        let samples: Vec<_> = blocks.iter().filter_map(|block| block.get(100..132)).collect();
        assert!(samples.iter().filter(|sample| scratch.contains(sample)).count() > 5);

        store.remove("doomed-name").unwrap();
        assert!(
            !samples.iter().any(|sample| scratch.contains(sample))
                && !scratch.contains(b"doomed-name")
        );
        assert_eq!(assert_sound(&bystander), 70);
        assert!(matches!(store.remove("doomed-name"), Err(Error::NoSession(_))));
    }
}

#[test]
fn only_idle_sessions_are_removed_by_age() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let mut store = scratch.open();
        for (name, unix_millis) in [("old", 99_000), ("new", 100_000)] {
            store.set_clock(move || unix_millis);
            store.put(name, "1", b"x").unwrap();
        }
        assert!(store.remove_idle_since(99).unwrap().is_empty());
        assert_eq!(store.remove_idle_since(100).unwrap(), ["old"]);
        assert_eq!(assert_sound(&store), 1);
    });
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    type Make = fn(&Scratch);
    let makers: [(Make, &str); 3] = [
        (
            |scratch| std::fs::write(&scratch.path, "a log, not a store\n".repeat(50)).unwrap(),
            "not a database",
        ),
        (
            |scratch| {
                scratch
                    .sql(|db| db.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t (x)"))
                    .unwrap()
            },
            "another program",
        ),
        (
            |scratch| {
                _ = (
                    drop(scratch.open()),
                    scratch.sql(|db| db.pragma_update(None, "user_version", 3)),
                )
            },
            "format 3",
        ),
    ];
    for (make, cause) in makers {
        let scratch = Scratch::new();
        make(&scratch);
        let before = std::fs::read(&scratch.path).unwrap();
        let message = Store::open(&scratch.path).err().unwrap().to_string();
        assert!(message.contains(cause), "{message}");
        assert!(std::fs::read(&scratch.path).unwrap() == before);
        assert_eq!(scratch.path.parent().unwrap().read_dir().unwrap().count(), 1);
    }
}

#[test]
fn only_the_owner_can_read_it() {
    use std::os::unix::fs::PermissionsExt;
    for starts_as_empty_file in [false, true] {
        let scratch = Scratch::new();
        if starts_as_empty_file {
            std::fs::write(&scratch.path, "").unwrap();
        }
        let mut store = scratch.open();
        store.put("s", "1", b"secret").unwrap();
        let modes: Vec<_> = scratch
            .path
            .parent()
            .unwrap()
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
            .collect();
        assert_eq!(modes, [0o600; 3]);
    }
}

#[test]
fn names_may_be_longer_than_an_index_allows() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let mut store = scratch.open();
        let long: String =
            Rng::new(1).bytes(9000).iter().map(|byte| char::from(b'a' + byte % 26)).collect();
        let names = [format!("{long}1"), format!("{long}2"), "short".into()];
        for tenant in ["t", &long] {
            store.set_tenant(tenant);
            for name in &names {
                store.put(name, "1", name.as_bytes()).unwrap();
            }
            store.remove(&names[0]).unwrap();
            assert!(store.sessions().unwrap().iter().map(|session| &session.name).eq(&names[1..]));
            assert!(store.get(&names[1], "1").unwrap() == names[1].as_bytes());
        }
        assert_eq!((store.tenants().unwrap().len(), assert_sound(&store)), (2, 4));
    });
}

#[test]
fn a_renamed_session_keeps_its_bodies_and_notes_and_is_still_packed() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let mut store = scratch.open();
        // So small a budget makes several pools.
        store.set_memory_budget(64 << 10);
        let body = |seed| [Rng::new(1).bytes(5000), Rng::new(seed).bytes(5000)].concat();
        let bodies: Vec<_> = (2..42).map(body).collect();
        append_all(&mut store, "old", &bodies);
        store.put("taken", "1", b"other").unwrap();
        let renamed = store.write(|batch| {
            batch.set_note("old", b'x', b"key", b"value")?;
            let tries = [("old", "taken"), ("absent", "new"), ("old", "new")];
            tries
                .into_iter()
                .map(|(from, to)| batch.rename(from, to))
                .collect::<Result<Vec<_>, _>>()
        });
        assert_eq!(renamed.unwrap(), [false, false, true]);
        assert!(store.session("old").is_err_and(|error| error.is_gone()));
        let landed = |store: &Store| store.session("new").unwrap().info().landed;
        let before = landed(&store);
        store.seal().unwrap();
        assert!(landed(&store) < before - 10_000, "its pools share nothing yet");
        assert!(
            (1..)
                .zip(&bodies)
                .all(|(id, body)| store.get("new", &format!("{id}")).unwrap() == *body)
        );
        assert_eq!(store.write(|batch| batch.note(b'x', b"key")).unwrap().unwrap().session, "new");
        assert_eq!(assert_sound(&store), 41);
    });
}

#[test]
fn a_copy_has_the_bodies_of_a_session_that_is_merged_meanwhile() {
    on_both_backends(|| {
        let (scratch, backup) = (Scratch::new(), Scratch::new());
        let mut server = scratch.open();
        server.put("early", "1", b"first").unwrap();
        server.put("late", "2", b"second").unwrap();
        let mut has_merged = false;
        let merge = |_| {
            if !std::mem::replace(&mut has_merged, true) {
                server.put("early", "2", b"second").unwrap();
                server.remove("late").unwrap();
            }
        };
        let copied =
            scratch.open().copy_to(&mut backup.open(), Selection::Everything, merge).unwrap();
        assert_eq!((copied.sessions, copied.bodies, copied.already_held), (1, 2, 0));
        assert_eq!(backup.open().get("early", "2").unwrap(), b"second");
    });
}

#[test]
fn readers_beside_each_other_decode_a_block_once() {
    let scratch = Scratch::new();
    share_a_prompt(&mut scratch.open(), 2);
    let store = scratch.open();
    let body = store.connect_reader().unwrap().get("s0", "1").unwrap();
    scratch.sql(|file| file.execute("DELETE FROM blobs", []).unwrap());
    assert_eq!(store.connect_reader().unwrap().get("s0", "1").unwrap(), body);
    assert!(store.connect().unwrap().get("s0", "1").is_err());
}
