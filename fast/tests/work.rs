//! How much work the tuned cutters do, and what they choose. A wrong choice still rebuilds, so
//! only a committed number shows it.

use std::fmt::Write;

use bodycut_fast::pack::{JsonCheck, Pack, Packer};
use bodycut_fast::provider_body::Fast;
use bodycut_reference::pack::content_hash;
use bodycut_reference::{Body, Bytes, Cutter, Outcome};
use bodycut_sim::kit::{Case, Rule, Step};
use bodycut_sim::{Habit, Rng, Settings, Shape, Strategy, Window};
use strum::VariantArray;

type Session = Vec<Bytes>;

fn workloads() -> Vec<(String, Vec<Session>)> {
    let mut workloads = Vec::new();
    for &strategy in Strategy::VARIANTS {
        for (name, habits) in [("plain", vec![]), ("all habits", Habit::VARIANTS.into())] {
            let settings = Settings {
                shape: Shape::Anthropic,
                conversations: 2,
                max_rounds: Some(40),
                habits,
                ..Settings::new(Window(16_000), strategy)
            };
            let bodies = settings.calls().map(|call| call.body.into()).collect();
            workloads.push((format!("{strategy}, {name}"), vec![bodies]));
        }
    }
    let edits = Case::seeded(0..60).filter(|case| case.rule == Rule::Edits);
    workloads.push(("edits".into(), edits.map(bodies_of).collect()));
    workloads.push(("golden".into(), Case::golden().map(bodies_of).collect()));
    workloads.push(("spliced".into(), (0..20).map(spliced).collect()));
    workloads
}

fn bodies_of(case: Case) -> Session {
    let bodies = case.script.0.into_iter().filter_map(|step| match step {
        Step::Cut(input, _) => Some(input.bytes),
        _ => None,
    });
    bodies.collect()
}

/// Bodies made of new bytes, small edits, and stretches of earlier bodies and of themselves.
fn spliced(seed: u64) -> Session {
    let mut rng = Rng::new(seed);
    let mut bodies = vec![Bytes::from(rng.bytes(40_000))];
    for _ in 0..40 {
        let mut body = bodies[bodies.len() - 1].to_vec();
        for _ in 0..rng.below(30) {
            let longest = *rng.pick(&[2, 60, 600, 3000]);
            let len = rng.below(longest);
            let at = rng.below(body.len() - len);
            let from = rng.below(body.len() - len);
            let new = match rng.below(3) {
                0 => rng.bytes(len),
                1 => rng.pick(&bodies)[from..from + len].to_vec(),
                _ => rng.bytes(len.div_ceil(3)).repeat(3)[..len].to_vec(),
            };
            body[at..at + len].copy_from_slice(&new);
        }
        bodies.push(body.into());
    }
    bodies
}

/// All records, from cutters that start again from the records after each `life` bodies.
fn records<C: Cutter>(
    sessions: &[Session],
    life: usize,
    mut new: impl FnMut(Option<C>) -> C,
) -> Vec<u8> {
    let mut all = Vec::new();
    for session in sessions {
        let mut cutter = new(None);
        let mut records = Vec::<Bytes>::new();
        for (index, bytes) in session.iter().enumerate() {
            if index % life == life - 1 && index < 100 {
                cutter = new(Some(cutter));
                assert!(records.iter().all(|record| cutter.add(record.clone()).is_ok()));
            }
            let outcome = cutter.cut(&Body::request(&index.to_string(), bytes));
            let Ok(Outcome::Landed(record)) = outcome else { panic!("{outcome:?}") };
            records.push(record);
        }
        new(Some(cutter));
        all.extend(records.concat());
    }
    all
}

fn scanned(sessions: &[Session], life: usize, cache: usize) -> u64 {
    let mut total = 0;
    records(sessions, life, |old: Option<Fast>| {
        total += old.map_or(0, |old| old.bytes_scanned());
        Fast::with_cache(cache)
    });
    total
}

fn json_skipped(session: &Session) -> u64 {
    let (mut packer, mut check) = (Packer::default(), JsonCheck::default());
    for (place, body) in session.iter().enumerate() {
        packer.cut(body);
        check.is_json(packer.index(), place, body);
    }
    check.bytes_skipped()
}

#[test]
fn work_and_choices_are_the_committed_ones() {
    const NEVER: usize = usize::MAX;
    let mut table = String::new();
    for (name, sessions) in workloads() {
        let wire: usize = sessions.iter().flatten().map(Bytes::len).sum();
        writeln!(table, "{name}: {wire} bytes").unwrap();
        for (when, life) in [("live", NEVER), ("reloaded", 9)] {
            let packed = records(&sessions, life, |_| Pack::default());
            let (len, hash) = (packed.len(), content_hash(&packed));
            writeln!(table, "  pack/1, {when}: {len} bytes, hash {hash:016x}").unwrap();
            let scanned = scanned(&sessions, life, 64 << 20);
            writeln!(table, "  provider_body/1, {when}: scans {scanned}").unwrap();
        }
        let scanned = scanned(&sessions, NEVER, 30_000);
        writeln!(table, "  provider_body/1, small cache: scans {scanned}").unwrap();
        let skipped: u64 = sessions.iter().map(json_skipped).sum();
        writeln!(table, "  JSON check: skips {skipped}").unwrap();
    }
    insta::with_settings!({snapshot_path => "../../snapshots", prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!("work", table);
    });
}
