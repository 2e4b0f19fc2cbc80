//! Every scenario of the cost benchmark runs and drops nothing. No time is judged here.

#[path = "../benches/harness/mod.rs"]
#[allow(dead_code, reason = "the command line is the benchmark's")]
mod harness;

#[test]
fn every_scenario_runs_and_drops_nothing() {
    let mut plan = harness::Plan::quick();
    plan.has_postgres = harness::rig::database::named().is_some();
    let record = harness::measure(&plan, |_| true);
    for (name, table) in harness::tables::TABLES {
        if name.starts_with("postgres") && !plan.has_postgres {
            continue;
        }
        assert!(table(&record).lines().count() > 2, "{name} has no rows");
    }
    let total = |section: &str, key: &str| {
        record[section]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[key].as_u64().unwrap())
            .sum::<u64>()
    };
    assert!(
        total("overhead", "written") > 0
            && total("throughput", "calls") > 0
            && total("fairness", "served") > 0
    );
    assert_eq!(
        [total("overhead", "dropped"), total("throughput", "dropped"), total("fairness", "failed")],
        [0; 3]
    );
}
