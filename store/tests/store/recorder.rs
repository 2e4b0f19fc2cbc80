//! The recorder loses nothing silently, and is fair.

use std::sync::{Arc, Mutex, mpsc};

use bodycut_store::{BodyError, Capture, Error, Recorder, RecorderOptions};

use crate::scratch::{Scratch, assert_sound, on_both_backends};

/// Holds the writer inside a job until the returned sender is dropped.
fn stall(recorder: &Recorder) -> mpsc::Sender<()> {
    let ((release, released), (started, has_started)) = (mpsc::channel(), mpsc::channel());
    let work = move |_: &mut bodycut_store::Batch| {
        started.send(()).unwrap();
        released.recv().ok();
        Ok(())
    };
    recorder.submit("stall", 0, work, |_| ()).unwrap();
    has_started.recv().unwrap();
    release
}

#[test]
fn dropping_it_writes_what_many_threads_recorded() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let recorder = Recorder::start(scratch.open(), RecorderOptions::default());
        std::thread::scope(|scope| {
            for session in ["a", "b", "é"] {
                scope.spawn(|| {
                    (0..500).for_each(|id| {
                        recorder
                            .record(session, &format!("r{id}"), format!("body {id}").as_bytes())
                            .unwrap()
                    })
                });
            }
        });
        drop(recorder);
        assert_eq!(assert_sound(&scratch.open()), 1500);
        assert_eq!(scratch.open().get("é", "r499").unwrap(), b"body 499");
    });
}

#[test]
fn everything_it_cannot_take_is_counted() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let recorder = Recorder::start(
            scratch.open(),
            RecorderOptions { queue_bytes: 4000, ..RecorderOptions::default() },
        );
        let release = stall(&recorder);
        let queued = [("1", 1), ("1", 2), ("2", 3), ("3", 4)]
            .map(|(id, byte)| recorder.record("s", id, &[byte; 1000]).is_ok());
        assert_eq!(queued, [true, true, true, false]);
        drop(release);
        let counts = recorder.flush();
        assert_eq!(
            (counts.written, counts.failed, counts.refused),
            (3, 1, 1),
            "the stall, two bodies, a conflict, no room"
        );
        assert!(matches!(counts.last_error, Some(Error::Body(BodyError::Conflict { .. }))));
        assert_eq!(assert_sound(&scratch.open()), 2);
    });
}

#[test]
fn a_reused_buffer_holds_nothing_of_its_last_body() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let recorder = Recorder::start(scratch.open(), RecorderOptions::default());
        let bodies = [vec![1; 100_000], vec![2; 60_000], vec![3; 101_000]];
        for (id, body) in ["a", "b", "c"].iter().zip(&bodies) {
            recorder.record("s", id, body).unwrap();
            recorder.flush();
            assert!(scratch.open().get("s", id).unwrap() == *body);
        }
    });
}

#[test]
fn less_capture_keeps_less() {
    on_both_backends(|| {
        for (capture, kept) in [
            (Capture::Full, Some(&b"secret"[..])),
            (Capture::Off, None),
            (Capture::Metadata, Some(&br#"{"bytes":6}"#[..])),
        ] {
            let scratch = Scratch::new();
            let recorder = Recorder::start(
                scratch.open(),
                RecorderOptions { capture, ..RecorderOptions::default() },
            );
            recorder.record_owned("s", "1", String::from("secret")).unwrap();
            recorder.flush();
            assert_eq!(scratch.open().get("s", "1").ok().as_deref(), kept);
        }
    });
}

#[test]
fn a_busy_tenant_does_not_starve_a_quiet_one() {
    on_both_backends(|| {
        let (scratch, order) = (Scratch::new(), Arc::new(Mutex::new(Vec::new())));
        let recorder = Recorder::start(scratch.open(), RecorderOptions::default());
        let release = stall(&recorder);
        for tenant in ["busy"; 100].into_iter().chain(["quiet"; 2]) {
            let order = order.clone();
            recorder
                .submit(tenant, 0, |_| Ok(()), move |_| order.lock().unwrap().push(tenant))
                .unwrap();
        }
        drop((release, recorder));
        assert_eq!(order.lock().unwrap()[..4], ["busy", "quiet", "busy", "quiet"]);
    });
}

#[test]
fn a_job_that_panics_is_reported_and_the_writer_goes_on() {
    on_both_backends(|| {
        let (scratch, (sender, outcomes)) = (Scratch::new(), mpsc::channel());
        let recorder = Recorder::start(scratch.open(), RecorderOptions::default());
        let work = |batch: &mut bodycut_store::Batch| {
            batch.append("s", b"lost").map(|_| panic!("planted"))
        };
        recorder.submit("default", 0, work, move |outcome| sender.send(outcome).unwrap()).unwrap();
        assert!(matches!(outcomes.recv().unwrap(), Err(Error::Panicked)));
        recorder.record("s", "1", b"kept").unwrap();
        assert_eq!(recorder.flush().written, 1);
        assert_eq!(scratch.open().get("s", "1").unwrap(), b"kept");
    });
}

#[test]
fn a_callback_that_panics_costs_neither_the_writer_nor_flush() {
    on_both_backends(|| {
        let scratch = Scratch::new();
        let recorder = Recorder::start(scratch.open(), RecorderOptions::default());
        recorder.submit("default", 0, |_| Ok(()), |_| panic!("planted")).unwrap();
        recorder.flush();
        recorder.record("s", "1", b"kept").unwrap();
        assert_eq!(recorder.flush().written, 2);
    });
}

#[test]
fn a_copy_of_an_idle_recorders_file_alone_holds_everything() {
    let scratch = Scratch::new();
    let recorder = Recorder::start(scratch.open(), RecorderOptions::default());
    recorder.record("s", "1", b"kept").unwrap();
    recorder.flush();
    let is_in_a_copy = |_| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let copy = Scratch::new();
        std::process::Command::new("cp").args([&scratch.path, &copy.path]).status().unwrap();
        copy.open().get("s", "1").is_ok()
    };
    assert!((0..100).any(is_in_a_copy));
}
