//! The tuned `provider_body/1` cutter is the reference, only cheaper.

use bodycut_fast::provider_body::Fast;
use bodycut_reference::provider_body::{Profile, Reference};
use bodycut_reference::{Body, Cutter, Error, MAX_BODY};
use bodycut_sim::kit::{Case, Level, Standard, assert_cases, assert_conforms};
use bodycut_sim::{Habit, Settings, Strategy, Window};
use strum::VariantArray;

#[test]
fn conforms() {
    assert_conforms(Level::Exact, Fast::default);
}

#[test]
fn conforms_under_the_other_profiles() {
    for profile in [Profile::Early, Profile::Current, Profile::Served] {
        let cases = Case::small().chain(Case::seeded(0..5));
        assert_cases(Standard::new(Level::Exact, profile), || Fast::new(profile), cases);
    }
}

#[test]
fn conforms_with_no_cache() {
    assert_cases(Level::Exact, || Fast::with_cache(0), Case::seeded(300..320));
}

#[test]
fn survives_hundreds_of_seeds() {
    assert_cases(Level::Exact, Fast::default, Case::seeded(Case::DEFAULT_SEEDS.end..200));
}

#[test]
fn refuses_a_body_over_the_limit() {
    let (mut cutter, huge) = (Fast::default(), vec![0; MAX_BODY + 1]);
    assert_eq!(cutter.cut(&Body::request("a", &huge)), Err(Error::TooLarge { id: "a".into() }));
    cutter.cut(&Body::request("a", b"{}")).unwrap();
    assert_eq!(cutter.cut(&Body::request("a", &huge)), Err(Error::Conflict { id: "a".into() }));
}

/// The wire bytes of a conversation, and what cutting it allocates.
fn cost(settings: &Settings, mut cutter: impl Cutter) -> (u64, allocation_counter::AllocationInfo) {
    let bodies: Vec<_> =
        settings.calls().enumerate().map(|(index, call)| (index.to_string(), call.body)).collect();
    let cost = allocation_counter::measure(|| {
        bodies.iter().for_each(|(id, bytes)| drop(cutter.cut(&Body::request(id, bytes)).unwrap()));
    });
    (bodies.iter().map(|(_, bytes)| bytes.len() as u64).sum(), cost)
}

#[test]
fn allocates_under_a_tenth_of_the_wire() {
    for &strategy in Strategy::VARIANTS {
        let (wire, cost) = cost(&Settings::published(Window(128_000), strategy), Fast::default());
        assert!(cost.bytes_total < wire / 10, "{strategy}: {cost:?} for {wire}");
    }
}

#[test]
fn bodies_that_share_no_front_do_not_pile_up() {
    let settings = Settings {
        habits: vec![Habit::ChangingField],
        ..Settings::new(Window(32_000), Strategy::Trim)
    };
    let (wire, records_alone) = cost(&settings, Reference::default());
    let (_, bounded) = cost(&settings, Fast::with_cache(1 << 20));
    // The cache, and three times the ten bodies of up to 200 KB that one cut needs.
    let allowance = (1 << 20) + 3 * 10 * 200_000;
    assert!(wire > 3 * allowance);
    assert!(
        bounded.bytes_max < records_alone.bytes_max + allowance,
        "{bounded:?} against {records_alone:?}"
    );
    assert!(
        bounded.bytes_total < 6 * wire,
        "the tree is dropped too often: {bounded:?} for {wire}"
    );
}
