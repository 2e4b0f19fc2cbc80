//! Calls and landed-% as committed numbers, and the published benchmark to the digest.
//!
//! `BODYCUT_1M=1` adds the 1M conversations, which are 3 GB each.

use std::fmt::Write;

use bodycut_fast::provider_body::Fast;
use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Body, Cutter, Digest, Outcome};
use bodycut_sim::{Generator, Habit, Settings, Shape, Strategy, Window, published_labels};
use bodycut_store::{Error, Store};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use strum::VariantArray;

const SMALL: [Window; 4] = [Window(8_000), Window(32_000), Window(128_000), Window(200_000)];
const LARGE: [Window; 1] = [Window(1_000_000)];

fn wants_1m() -> bool {
    std::env::var_os("BODYCUT_1M").is_some()
}

#[derive(Default)]
struct Totals {
    calls: u64,
    wire: u64,
    /// Record lines with their line feeds.
    landed: u64,
    bodies: Sha256,
    records: Sha256,
}

/// Cuts a simulation as the published benchmark does. `also` sees each body too.
fn cut(settings: &Settings, mut cutter: impl Cutter, mut also: impl FnMut(&[u8])) -> Totals {
    let mut totals = Totals::default();
    for (index, call) in settings.calls().enumerate() {
        totals.calls += 1;
        for (role, bytes) in [("request", Some(call.body)), ("response", call.response)] {
            let (Some(bytes), mut labels) = (bytes, published_labels()) else { continue };
            labels.role = role.into();
            let body = Body { id: &format!("r{index}:{role}"), labels: &labels, bytes: &bytes };
            let Ok(Outcome::Landed(record)) = cutter.cut(&body) else {
                panic!("{} did not land", body.id)
            };
            totals.wire += bytes.len() as u64;
            totals.landed += record.len() as u64 + 1;
            totals.bodies = totals.bodies.chain_update(&bytes).chain_update("\n");
            totals.records = totals.records.chain_update(&record).chain_update("\n");
            also(&bytes);
        }
    }
    totals
}

fn assert_published<C: Cutter + Default>(windows: &[Window]) {
    let table: Value =
        serde_json::from_str(include_str!("../corpus/golden/published-table.json")).unwrap();
    let rows = table["workloads"].as_array().unwrap();
    for (window, &strategy) in
        windows.iter().flat_map(|&window| Strategy::VARIANTS.iter().map(move |s| (window, s)))
    {
        let row = rows.iter().find(|row| row["name"] == format!("{window}-{strategy}")).unwrap();
        let totals = cut(&Settings::published(window, strategy), C::default(), |_| ());
        assert_eq!(row["bodies_sha256"], Digest::from(totals.bodies).to_string(), "{row}");
        assert_eq!(row["records_sha256"], Digest::from(totals.records).to_string(), "{row}");
        assert_eq!(
            [&row["calls"], &row["wire_bytes"], &row["record_line_bytes"]],
            [totals.calls, totals.wire, totals.landed]
        );
        // The original also counts the header of a scratch file for each call.
        let published = row["published_landed_pct"].as_str().unwrap();
        let share = 100.0 * (totals.landed + 114 * totals.calls) as f64 / totals.wire as f64;
        assert_eq!(format!("{share:.*}", published.split_once('.').unwrap().1.len()), published);
    }
}

#[test]
fn the_reference_replays_the_published_table() {
    assert_published::<Reference>(&SMALL);
    assert_published::<Reference>(if wants_1m() { &LARGE } else { &[] });
}

#[test]
fn the_fast_cutter_replays_the_published_table() {
    assert_published::<Fast>(&SMALL);
    assert_published::<Fast>(if wants_1m() { &LARGE } else { &[] });
}

fn snapshot(name: &str, workloads: impl IntoIterator<Item = (String, Settings)>) {
    let mut table = format!(
        "{:<28} {:>5} {:>11}  {:<12}  {:>15}  {:>8}\n",
        "workload", "calls", "wire", "bodies", "provider_body/1", "pack/1"
    );
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("bodycut.db")).unwrap();
    for (label, settings) in workloads {
        // A tenant each, so that no row leans on another.
        store.set_tenant(&label);
        let totals = store
            .write(|batch| {
                Ok::<_, Error>(cut(&settings, Fast::default(), |body| {
                    _ = batch.append("s", body).unwrap()
                }))
            })
            .unwrap();
        store.seal().unwrap();
        let Totals { calls, wire, landed, bodies, .. } = totals;
        let share = |landed: u64| 100.0 * landed as f64 / wire as f64;
        let (digest, packed) =
            (Digest::from(bodies).to_string(), store.sessions().unwrap()[0].landed);
        writeln!(
            table,
            "{label:<28} {calls:>5} {wire:>11}  {:<12}  {:>14.4}%  {:>7.3}%",
            &digest[..12],
            share(landed),
            share(packed)
        )
        .unwrap();
    }
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../snapshots");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, table));
}

fn snapshot_windows(generator: Generator) {
    let workloads = |windows: &'static [Window]| {
        let pairs = windows
            .iter()
            .flat_map(|&window| Strategy::VARIANTS.iter().map(move |&strategy| (window, strategy)));
        pairs.map(move |(window, strategy)| {
            (
                format!("{window}-{strategy}"),
                Settings { generator, ..Settings::new(window, strategy) },
            )
        })
    };
    snapshot(&format!("windows-{generator}"), workloads(&SMALL));
    if wants_1m() {
        snapshot(&format!("windows-{generator}-1m"), workloads(&LARGE));
    }
}

#[test]
fn windows_with_pcg() {
    snapshot_windows(Generator::Pcg);
}

#[test]
fn windows_with_go() {
    snapshot_windows(Generator::Go);
}

#[test]
fn shapes_and_habits() {
    let plain = Settings { max_rounds: Some(60), ..Settings::new(Window(32_000), Strategy::Trim) };
    let mut workloads = Vec::new();
    for &shape in Shape::VARIANTS {
        let with = |habits: &[Habit]| Settings { shape, habits: habits.into(), ..plain.clone() };
        workloads.push((shape.to_string(), with(&[])));
        workloads.extend(
            Habit::VARIANTS.iter().map(|&habit| (format!("{shape} {habit}"), with(&[habit]))),
        );
        workloads.push((format!("{shape} all"), with(Habit::VARIANTS)));
        workloads.push((
            format!("{shape} 20 interleaved"),
            Settings { conversations: 20, max_rounds: Some(15), ..with(&[]) },
        ));
    }
    snapshot("shapes", workloads);
}
