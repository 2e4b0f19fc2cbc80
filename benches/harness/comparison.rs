//! Our cutters beside their peers: speed in memory, and the size of the store on disk.

use std::time::Duration;

use bodycut_sim::{Strategy, Window};
use serde_json::{Value, json};

use super::Plan;
use super::field::contestants::{Archive, CONTESTANTS, Team, whole_log};
use super::field::workloads::{Workload, mib_per_s, wire};
use super::probe::{Bench, best, seconds};

/// Beyond this many wire bytes, the reference cutter and zstd -19 take minutes, and are left out.
const SLOW_LIMIT: u64 = 1 << 30;

fn workloads(plan: &Plan) -> Vec<Workload> {
    if plan.is_quick {
        vec![Workload::published(Window(32_000), Strategy::None)]
    } else {
        Workload::all(Window(1_000_000), plan.logs.as_deref())
    }
}

pub fn cutters(plan: &Plan) -> Vec<Value> {
    let (budget, mut rows) = (Duration::from_millis(plan.pick(0, 300)), Vec::new());
    for workload in workloads(plan) {
        let bodies = workload.bodies();
        let wire = wire(&bodies);
        for contestant in CONTESTANTS
            .iter()
            .filter(|c| c.name != "zstd-19-long" && (c.name != "reference" || wire < SLOW_LIMIT))
        {
            let mut archive = Archive::new();
            let (first, allocated) =
                seconds(|| allocation_counter::measure(|| archive = (contestant.cut)(&bodies)));
            let cut = if first > 2.0 {
                first
            } else {
                best(budget, || seconds(|| (contestant.cut)(&bodies)).0).min(first)
            };
            contestant.check(&archive, &bodies);
            let rebuild = (contestant.team == Team::Ours).then(|| {
                best(budget, || {
                    seconds(|| (contestant.rebuild)(&archive, bodies.len(), &mut |_| ())).0
                })
            });
            rows.push(json!({
                "workload": workload.name, "contestant": contestant.name, "is_peer": contestant.team == Team::Peer, "calls": bodies.len(), "wire": wire,
                "mib_per_s": mib_per_s(wire, cut), "rebuild_mib_per_s": rebuild.map(|seconds| mib_per_s(wire, seconds)),
                "landed_pct": 100.0 * contestant.landed(&archive) as f64 / wire as f64, "allocated_per_wire": allocated.bytes_total as f64 / wire as f64,
            }));
        }
    }
    rows
}

pub fn sizes(plan: &Plan) -> Vec<Value> {
    let rows = workloads(plan).into_iter().filter_map(|workload| {
        let (bench, bodies) = (Bench::new(), Some(workload.bodies()).filter(|bodies| workload.counts_for_size(wire(bodies)))?);
        let wire = wire(&bodies);
        bench.store().write(|batch| bodies.iter().try_for_each(|body| batch.append(&workload.name, body).map(drop))).unwrap();
        let stored = bench.landed();
        bench.time("compact");
        bench.time("verify");
        let zstd_19 = (wire < SLOW_LIMIT).then(|| whole_log::<19, true>(&bodies)[0].len());
        Some(json!({"workload": workload.name, "wire": wire, "stored": stored, "zstd_3": whole_log::<3, true>(&bodies)[0].len(), "compacted": bench.landed(), "zstd_19": zstd_19}))
    });
    rows.collect()
}
