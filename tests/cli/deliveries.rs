//! Deterministic simulation of the receiver's logic: one seed picks the traffic, and how its
//! deliveries are reordered, repeated and interrupted.

use bodycut_calls::langsmith::Prepared;
use bodycut_calls::langsmith::wire::{Route, decode};
use bodycut_sim::{Rng, Settings};
use bodycut_store::{Error, Store};
use serde_json::{Value, json};

use crate::harness::{Shell, call_body};
use crate::rig::server::Request;
use crate::rig::traffic::{self, MULTIPART_TYPE, Transport};

fn land(store: &mut Store, request: &Request, len: usize, commits: bool) {
    let route = match &*request.line {
        "POST /runs/multipart" => Route::Multipart(MULTIPART_TYPE.into()),
        "POST /runs/batch" => Route::Batch,
        "POST /runs" => Route::Post,
        patch => Route::Patch(patch.rsplit('/').next().unwrap().into()),
    };
    let prepared =
        Prepared::new(decode(&route, request.body[..len].to_vec().into()).unwrap(), true);
    let outcome = store.write(|batch| {
        prepared.land(batch).and(if commits { Ok(()) } else { Err(Error::Panicked) })
    });
    assert_eq!(outcome.is_ok(), commits);
}

fn outcome(shell: &Shell) -> (Vec<Value>, Vec<(Value, Value)>) {
    let mut lines = shell.json("history");
    lines.sort_by_key(|line| line["call"].to_string());
    let mut sessions: Vec<_> = shell
        .json("ls")
        .iter()
        .map(|session| (session["session"].clone(), session["calls"].clone()))
        .collect();
    sessions.sort_by_key(|(name, _)| name.to_string());
    (lines, sessions)
}

#[test]
fn no_schedule_of_deliveries_changes_the_outcome() {
    for seed in bodycut_sim::seeds(0..40) {
        let mut rng = Rng::new(seed);
        let settings =
            Settings { max_rounds: Some(2 + rng.below(6)), ..Settings::random(&mut rng) };
        let (calls, mut operations) =
            traffic::trace("r", &settings, |conversation| "t".repeat(conversation));
        // A hand-written patch says nothing of where its run belongs.
        for patch in operations.iter_mut().filter(|op| op.verb == "patch" && rng.one_in(3)) {
            patch.head = json!({"id": patch.run, "end_time": patch.head["end_time"]});
            patch.parts.truncate(1);
        }
        let transports = [Transport::Multipart, Transport::Batch, Transport::Single];
        let batches = operations.chunks(1 + rng.below(9));
        let requests: Vec<_> =
            batches.flat_map(|batch| rng.pick(&transports).requests(batch)).collect();

        let (calm, stormy) = (Shell::new(), Shell::new());
        let open = |shell: &Shell| Store::open(shell.path("bodycut.db")).unwrap();
        let mut store = open(&calm);
        requests.iter().for_each(|request| land(&mut store, request, request.body.len(), true));

        let mut schedule: Vec<_> = requests
            .iter()
            .flat_map(|request| vec![request; 1 + usize::from(rng.one_in(4))])
            .collect();
        rng.shuffle(&mut schedule);
        store = open(&stormy);
        for request in schedule {
            match rng.below(12) {
                0 => store = open(&stormy),
                1 => land(&mut store, request, request.body.len(), false),
                2 => land(&mut store, request, rng.below(request.body.len()), false),
                _ => {}
            }
            land(&mut store, request, request.body.len(), true);
        }
        drop(store);

        let (lines, sessions) = outcome(&stormy);
        assert_eq!((&lines, &sessions), (&outcome(&calm).0, &outcome(&calm).1));
        assert_eq!(lines.len(), calls.len());
        let store = open(&stormy);
        for (line, call) in lines.iter().zip(&calls) {
            let body = |side| call_body(&store, line, side);
            assert!(body("request") == call.body && Some(body("response")) == call.response);
            // A threadless trace's tool run is in the session of the trace that started it.
            assert!(
                line["tool_run_id"].is_string() == (call.truth.stream > 0)
                    || call.truth.conversation == 0
            );
        }
        store.verify(|damage| panic!("{damage:?}")).unwrap();
    }
}
