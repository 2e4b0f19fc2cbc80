//! What only PostgreSQL has: schemas, and many writers at once.

use std::sync::mpsc;
use std::time::Duration;

use bodycut_store::backend::{Changes, Key};
use bodycut_store::{Error, Location, Store};

use crate::scratch::{Scratch, assert_sound, conversation, on_postgres};

#[test]
fn many_may_be_the_first_to_open_it() {
    on_postgres(|| {
        let scratch = Scratch::new();
        assert!(
            Store::open_existing(&scratch.path)
                .err()
                .unwrap()
                .to_string()
                .contains("there is none")
        );
        std::thread::scope(|scope| {
            for number in 0..8 {
                let scratch = &scratch;
                scope
                    .spawn(move || scratch.open().put(&number.to_string(), "1", b"hello").unwrap());
            }
        });
        assert_eq!(assert_sound(&scratch.open()), 8);
    });
}

#[test]
fn a_newer_or_foreign_schema_is_refused_untouched() {
    on_postgres(|| {
        let everything = "SELECT sum(xmin::text::bigint) FROM pg_class WHERE relnamespace = current_schema()::regnamespace";
        for is_newer in [true, false] {
            let scratch = Scratch::new();
            let schema = scratch.schema.as_ref().unwrap();
            if is_newer {
                drop(scratch.open());
                schema.sql().run("UPDATE store SET format = 3");
            } else {
                schema.sql().run(&format!(
                    "CREATE SCHEMA {}; CREATE TABLE store AS SELECT 3 AS format",
                    schema.name
                ));
            }
            let before = schema.sql().number(everything);
            let message = Store::open(&scratch.path).err().unwrap().to_string();
            assert!(
                message.contains(if is_newer { "format 3" } else { "another program" }),
                "{message}"
            );
            assert_eq!(schema.sql().number(everything), before);
            assert_eq!(schema.sql().number("SELECT format FROM store"), 3);
        }
    });
}

#[test]
fn a_writer_waits_only_for_one_in_the_same_session() {
    on_postgres(|| {
        let scratch = Scratch::new();
        let (landed, has_landed) = mpsc::channel();
        std::thread::scope(|scope| {
            let slow = scratch.open().write(|batch| {
                batch.append("slow", b"first")?;
                for session in ["slow", "other"] {
                    let (scratch, landed) = (&scratch, landed.clone());
                    scope.spawn(move || {
                        scratch.open().put(session, "next", b"second").unwrap();
                        landed.send(session).unwrap();
                    });
                }
                assert_eq!(has_landed.recv_timeout(Duration::from_secs(10)), Ok("other"));
                assert!(has_landed.recv_timeout(Duration::from_secs(1)).is_err());
                Ok::<_, Error>(())
            });
            slow.unwrap();
        });
        assert_eq!(assert_sound(&scratch.open()), 3);
    });
}

#[test]
fn a_commit_that_holds_its_session_outwaits_a_long_lock() {
    on_postgres(|| {
        let scratch = Scratch::new();
        let mut store = scratch.open();
        let mut blocker = scratch.schema.as_ref().unwrap().sql();
        std::thread::scope(|scope| {
            let outcome = store.write(|batch| {
                batch.append("s", b"from a pipe")?;
                blocker.run("BEGIN; LOCK blocks IN EXCLUSIVE MODE");
                scope.spawn(|| blocker.run("SELECT pg_sleep(1.2); COMMIT"));
                Ok::<_, Error>(())
            });
            outcome.unwrap();
        });
        assert_eq!(assert_sound(&store), 1);
    });
}

#[test]
fn packing_uses_no_id_from_before_a_restore() {
    on_postgres(|| {
        let scratch = Scratch::new();
        let schema = scratch.schema.as_ref().unwrap();
        let mut packer =
            Store::open(format!("{}&application_name={}", schema.url(), schema.name)).unwrap();
        // With time standing still, it keeps the ids that it has taken in advance.
        packer.set_clock(|| 0);
        (0..6).for_each(|number| _ = packer.put(&format!("old{number}"), "1", b"old").unwrap());
        assert!(schema.sql().number("SELECT last_value FROM ids") > 6);
        schema.sql().run(&format!(
            "SELECT setval('ids', 6);
            SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = '{}'",
            schema.name
        ));
        let mut writer = scratch.open();
        // It has the next id, and as many blocks as a segment starts with.
        (0..3).for_each(|id| _ = writer.put("new", &id.to_string(), b"new").unwrap());
        packer.seal().unwrap();
        assert_eq!(assert_sound(&scratch.open()), 9);
    });
}

#[test]
fn writers_that_race_in_one_session_all_land() {
    on_postgres(|| {
        let (scratch, bodies) = (Scratch::new(), conversation(120));
        std::thread::scope(|scope| {
            for first in 0..4 {
                let (mut store, bodies) = (scratch.open(), &bodies);
                scope.spawn(move || {
                    for (id, body) in bodies.iter().enumerate().skip(first).step_by(4) {
                        store.put("s", &format!("c{id}"), body).unwrap();
                    }
                });
            }
        });
        let store = scratch.open();
        assert!(
            (0..)
                .zip(&bodies)
                .all(|(id, body)| store.get("s", &format!("c{id}")).unwrap() == *body)
        );
    });
}

/// Each writes a row because the other's is absent, as a post and the patch that overtakes it do.
#[test]
fn of_two_commits_that_count_on_each_others_absence_only_one_lands() {
    on_postgres(|| {
        let scratch = Scratch::new();
        let location = Location::new(&scratch.path);
        let start = std::sync::Barrier::new(2);
        let run = |side: u8| {
            let backend = location.backend(true, |_, _| ()).unwrap();
            let commit = |round: u8| {
                // Every tenth has too many keys to lock one by one.
                let more = (0..if round.is_multiple_of(10) { 2000u16 } else { 0 })
                    .map(|n| Key::Row(n.to_be_bytes().into()));
                let expected =
                    more.chain([Key::Row(vec![b'x', round, 1 - side])]).map(|key| (key, None));
                let writes = [(Key::Row(vec![b'x', round, side]), Some(vec![1]))];
                let changes = Changes { expected: expected.collect(), writes: writes.into() };
                start.wait();
                backend.commit(&changes).is_ok()
            };
            (0..200).map(commit).collect::<Vec<_>>()
        };
        let (left, right) = std::thread::scope(|scope| {
            let left = scope.spawn(|| run(0));
            let right = run(1);
            (left.join().unwrap(), right)
        });
        assert!(left.iter().zip(&right).all(|(left, right)| left != right));
    });
}

#[test]
fn one_packs_for_all_until_it_leaves() {
    on_postgres(|| {
        let scratch = Scratch::new();
        let unpacked = || {
            scratch
                .schema
                .as_ref()
                .unwrap()
                .sql()
                .number("SELECT count(*) FROM rows WHERE key LIKE 'U%'")
        };
        let [mut first, mut second, mut writer] = [(); 3].map(|()| scratch.open());
        first.upkeep().unwrap();
        writer.set_clock(|| 0);
        writer.put("s", "1", b"idle since 1970").unwrap();
        second.upkeep().unwrap();
        assert_eq!(unpacked(), 1);
        drop(first);
        for _ in 0..100 {
            second.upkeep().unwrap();
            if unpacked() == 0 {
                return;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        panic!("nobody took over");
    });
}

#[test]
fn no_message_shows_a_password() {
    for url in [
        "postgres://ann:hunter2@127.0.0.1:0/db",
        "postgres://127.0.0.1:0/db?password=hunter2&sslmode=disable",
        "postgres://127.0.0.1:0/db?password=a&hunter2",
        "postgres://127.0.0.1:0/db?password=a@hunter2",
        "postgres://ann:hunter2@127.0.0.1:0/db?sslmode=sure",
        "postgres://ann:1/hunter2@127.0.0.1:0/db",
        "postgres://ann:hunter2#a@127.0.0.1:0/db",
        "postgres://ann:a?hunter2@127.0.0.1:0/db",
        "postgres://ann:a@hunter2@127.0.0.1:0/db",
        "postgres://ann:hunter2password=@127.0.0.1:0/db",
        "postgresql+psycopg://ann:hunter2@127.0.0.1:0/db",
    ] {
        let error = Store::open(url).err().unwrap();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}
