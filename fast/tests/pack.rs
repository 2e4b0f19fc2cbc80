//! The tuned `pack/1` cutter against the plain decoder, and the cases that broke other stores.

use bodycut_fast::pack::{Index, JsonCheck, Pack, Packer, join_ranges};
use bodycut_reference::pack::{Extent, Op, Plain, Record, checksum, content_hash};
use bodycut_reference::{Body, Bytes, Cutter, Outcome, json};
use bodycut_sim::kit::{Case, Level, Step, assert_cases, assert_conforms};
use bodycut_sim::{Habit, Rng, Settings, Shape, Strategy, Window};
use strum::VariantArray;

#[test]
fn the_tuned_cutter_conforms() {
    assert_conforms(Level::PACK, Pack::default);
}

#[test]
fn the_plain_decoder_conforms() {
    assert_conforms(Level::PACK, Plain::default);
}

#[test]
fn survives_hundreds_of_seeds() {
    assert_cases(Level::PACK, Pack::default, Case::seeded(Case::DEFAULT_SEEDS.end..400));
}

#[test]
fn the_json_check_agrees_with_a_full_parse() {
    for case in Case::golden().chain(Case::seeded(0..300)) {
        let (mut packer, mut check) = (Packer::default(), JsonCheck::default());
        for step in &case.script.0 {
            let Step::Cut(input, _) = step else { continue };
            let place = packer.index().bodies();
            packer.cut(&input.bytes);
            let is_json = str::from_utf8(&input.bytes).is_ok_and(json::is_valid);
            assert_eq!(
                check.is_json(packer.index(), place, &input.bytes),
                is_json,
                "{}, {:?}",
                case.name,
                input.id
            );
        }
    }
}

#[test]
fn the_json_check_skips_what_was_copied_wherever_it_has_moved() {
    let settings = Settings {
        conversations: 3,
        habits: vec![Habit::ChangingField],
        ..Settings::new(Window(32_000), Strategy::Trim)
    };
    let (mut packer, mut check, mut wire) = (Packer::default(), JsonCheck::default(), 0);
    for (place, call) in settings.calls().enumerate() {
        packer.cut(&call.body);
        assert!(check.is_json(packer.index(), place, &call.body));
        wire += call.body.len() as u64;
    }
    assert!(
        (wire * 8 / 10..wire).contains(&check.bytes_skipped()),
        "{} of {wire}",
        check.bytes_skipped()
    );
}

#[test]
fn a_packer_resumes_from_its_parts_and_knows_its_memory() {
    let (mut packer, mut index, body) =
        (Packer::default(), Index::default(), Rng::new(1).bytes(1 << 20));
    let cost =
        allocation_counter::measure(|| assert_eq!(packer.cut(&body), [Op::New { len: 1 << 20 }]));
    assert!(
        (cost.bytes_current * 9 / 10..cost.bytes_current * 12 / 10)
            .contains(&(packer.memory() as i64)),
        "{cost:?}"
    );
    assert!(Packer::resume(Index::default(), body.clone()).is_none());

    index.push(&[Op::New { len: 1 << 20 }]).unwrap();
    index.push_lost(1 << 20);
    assert!(index.push(&[Op::Body { back: 1, shift: 0, extent: Extent::Len(1) }]).is_none());
    let (before, mut resumed) = (index.memory(), Packer::resume(index, body.clone()).unwrap());
    assert_eq!(resumed.cut(&body), [Op::Pool { from: 0, len: 1 << 20 }]);
    assert!((before + 24..before + 64).contains(&resumed.index().memory()));
}

#[test]
fn a_call_that_adds_to_its_history_is_one_copy_and_its_new_bytes() {
    let (mut packer, text) = (Packer::default(), Rng::new(1).bytes(9000));
    let ops = [3000, 6000, 9000].map(|len| packer.cut(&[&text[..len], b"]}"].concat()));
    assert_eq!(
        ops[2],
        [Op::Body { back: 1, shift: 0, extent: Extent::AllBut(2) }, Op::New { len: 3002 }]
    );
    assert_eq!(
        packer.cut(&text[2000..4000]),
        [Op::Body { back: 2, shift: 2000, extent: Extent::Len(2000) }]
    );
}

/// Records that our writer never emits, some legal and some a step out of bounds.
#[test]
fn the_decoders_agree_on_random_operations() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..300 {
        let (mut rng, mut plain, mut tuned) = (Rng::new(seed), Plain::default(), Pack::default());
        let (mut pool, mut bodies) = (Vec::<u8>::new(), Vec::<Vec<u8>>::new());
        for id in (0..40).map(|id| id.to_string()) {
            let ops: Vec<_> = (0..rng.below(4)).map(|_| random_op(&mut rng, pool.len())).collect();
            let new = rng.bytes(Op::new_len(&ops) as usize);
            let body = evaluate(&ops, &[&pool[..], &new].concat(), pool.len(), &bodies);
            let checksum = checksum(&id, content_hash(body.as_deref().unwrap_or_default()));
            let record = Bytes::from(Record { id: &id, ops, checksum, new: &new }.to_bytes());
            for decoder in [&mut plain as &mut dyn Cutter, &mut tuned] {
                assert_eq!(
                    decoder.add(record.clone()).is_ok(),
                    body.is_some(),
                    "seed {seed}, record {id}"
                );
                assert_eq!(decoder.rebuilt(&id).ok(), body, "seed {seed}, record {id}");
            }
            *(if body.is_some() { &mut accepted } else { &mut refused }) += 1;
            if let Some(body) = body {
                pool.extend(new);
                bodies.push(body);
            }
        }
    }
    assert!(accepted > 3000 && refused > 3000, "{accepted} and {refused}");
}

fn random_op(rng: &mut Rng, pool_len: usize) -> Op {
    let len = rng.below(12) as u64;
    match rng.below(4) {
        0 => Op::New { len },
        1 => Op::Pool { from: rng.below(pool_len + 4) as u64, len },
        kind => Op::Body {
            back: rng.below(5) as u64,
            shift: rng.below(9) as i64 - 6,
            extent: if kind == 2 { Extent::Len(len / 2) } else { Extent::AllBut(len / 3) },
        },
    }
}

fn evaluate(ops: &[Op], pool: &[u8], mut next_new: usize, bodies: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    for op in ops {
        let bytes = match *op {
            Op::New { len } => {
                next_new += len as usize;
                &pool[next_new - len as usize..next_new]
            }
            Op::Pool { from, len } => pool.get(from as usize..(from + len) as usize)?,
            Op::Body { back, shift, extent } => {
                let base = bodies.get(bodies.len().checked_sub(back as usize)?)?;
                let rest = base.get(body.len().checked_add_signed(shift as isize)?..)?;
                match extent {
                    Extent::Len(len) => rest.get(..len as usize)?,
                    Extent::AllBut(len) => &rest[..rest.len().checked_sub(len as usize)?],
                }
            }
        };
        body.extend(Some(bytes).filter(|bytes| !bytes.is_empty())?);
    }
    Some(body)
}

#[test]
fn doubling_copies_stop_at_the_size_limit() {
    for decoder in [&mut Plain::default() as &mut dyn Cutter, &mut Pack::default()] {
        decoder.cut(&Body::request("0", b"x")).unwrap();
        let cost = allocation_counter::measure(|| {
            for power in 1..=29 {
                let half = |shift| Op::Body { back: 1, shift, extent: Extent::AllBut(0) };
                let ops = vec![half(0), half(-(1 << (power - 1)))];
                let record =
                    Record { id: &power.to_string(), ops, checksum: 0, new: b"" }.to_bytes();
                assert_eq!(decoder.add(record.into()).is_ok(), power <= 28);
            }
        });
        assert!(cost.bytes_max < 20_000, "{cost:?}");
    }
}

/// The length of each body's record. With `reload`, a new cutter reads them all before each cut.
fn record_lens(bodies: impl IntoIterator<Item = Vec<u8>>, reload: bool) -> Vec<usize> {
    let (mut pack, mut records) = (Pack::default(), Vec::<Bytes>::new());
    for (index, bytes) in bodies.into_iter().enumerate() {
        if reload {
            pack = Pack::default();
            assert!(records.iter().all(|record| pack.add(record.clone()).is_ok()));
        }
        let id = index.to_string();
        let Ok(Outcome::Landed(record)) = pack.cut(&Body::request(&id, &bytes)) else { panic!() };
        assert!(pack.rebuilt(&id).unwrap() == bytes);
        records.push(record);
    }
    records.iter().map(Bytes::len).collect()
}

fn landed(bodies: impl IntoIterator<Item = Vec<u8>>) -> usize {
    record_lens(bodies, false).iter().sum()
}

#[test]
fn five_changed_characters_cost_under_100_bytes() {
    for size in [100_000, 1_000_000] {
        for stride in [1, 7, 9, 30, 200, 1500] {
            let first = Rng::new(1).bytes(size);
            let mut second = first.clone();
            (0..5).for_each(|nth| second[20 + nth * stride] ^= 1);
            let len = record_lens([first, second], false)[1];
            assert!(len < 100, "{len} bytes at stride {stride}");
        }
    }
}

#[test]
fn a_repeated_ok_costs_the_same_on_every_call() {
    let mut history = String::from(r#"{"messages":["#);
    let bodies = (0..2000).map(|call| {
        history += &format!(
            r#"{{"role":"user","content":"step {call:05}"}},{{"role":"assistant","content":"OK"}},"#
        );
        format!("{history}0]}}").into_bytes()
    });
    let lens = record_lens(bodies, false);
    assert!(lens[10..].iter().all(|&len| len < 110), "{lens:?}");
}

#[test]
fn an_image_lands_once() {
    let image = Rng::new(2).bytes(5_000_000);
    let with_images = |count: usize| {
        (0..count)
            .flat_map(|nth| [format!("image {nth}: ").into_bytes(), image.clone()])
            .flatten()
            .collect()
    };
    assert!(landed([with_images(4)]) < image.len() + 500);
    let calls = (0..20).map(|call| [&Rng::new(call).bytes(100)[..], &image, b"?"].concat());
    assert!(landed(calls) < image.len() + 20 * 150);
}

#[test]
fn interleaving_costs_little() {
    let plain = Settings::new(Window(32_000), Strategy::Trim);
    let settings = Settings {
        conversations: 200,
        max_rounds: Some(12),
        shape: Shape::OpenAi,
        habits: vec![Habit::Tools],
        ..plain
    };
    let mut calls: Vec<_> = settings.calls().collect();
    let interleaved = landed(calls.iter().map(|call| call.body.clone()));
    calls.sort_by_key(|call| call.truth.conversation);
    let sorted = landed(calls.into_iter().map(|call| call.body));
    assert!(interleaved < sorted * 102 / 100, "{interleaved} against {sorted}");
}

#[test]
fn a_reloaded_session_cuts_nearly_as_well() {
    let plain = Settings::new(Window(8_000), Strategy::Summarise);
    let settings = Settings {
        conversations: 3,
        max_rounds: Some(40),
        habits: Habit::VARIANTS.into(),
        ..plain
    };
    let [live, reloaded] = [false, true].map(|reload| {
        record_lens(settings.calls().map(|call| call.body), reload).iter().sum::<usize>()
    });
    assert!(reloaded < live * 102 / 100, "{reloaded} against {live}");
}

#[test]
fn scattered_edits_stay_cheap() {
    let (mut rng, mut body) = (Rng::new(3), Rng::new(4).bytes(50_000));
    let bodies = (0..1500).map(|_| {
        let at = rng.below(body.len());
        body[at] ^= 1;
        body.clone()
    });
    let lens = record_lens(bodies, false);
    let per_call = lens[1..].iter().sum::<usize>() / 1500;
    assert!(per_call < 250, "{per_call}");
    let flattened = lens[1..].iter().filter(|&&len| len > 100).count();
    assert!(
        (1..150).contains(&flattened),
        "long walks are flattened now and then, not {flattened} times"
    );
}

#[test]
fn the_reach_of_some_bodies_is_the_union_of_their_spans() {
    for seed in bodycut_sim::seeds(0..20) {
        let mut rng = Rng::new(seed);
        let mut packer = Packer::default();
        for call in Settings::random(&mut rng).calls().take(40) {
            packer.cut(&call.body);
        }
        let index = packer.index();
        let chosen: Vec<_> = (0..index.bodies()).filter(|_| rng.one_in(5)).collect();
        let mut is_used = vec![false; index.pool_len()];
        for span in chosen.iter().flat_map(|&place| index.spans(place)) {
            is_used[span].fill(true);
        }
        let reach = index.reach(|place| chosen.contains(&place));
        assert!(reach.windows(2).all(|pair| pair[0].end < pair[1].start));
        assert!(reach.into_iter().flatten().eq((0..is_used.len()).filter(|&at| is_used[at])));
    }
    let mut ranges = vec![7..9, 0..5, 1..2, 5..6];
    join_ranges(&mut ranges);
    assert_eq!(ranges, [0..6, 7..9]);
}
