//! Proof that the suite bites: cutters with one planted bug each, and what catches it.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bodycut_reference::provider_body::{
    Chain, Copied, Layout, Ledger, MIN_COPY, MIN_PIECE, Piece, Plan, Spans, copy_length,
};
use bodycut_reference::{Added, Body, Bytes, Cutter, Digest, Error, Outcome};
use bodycut_sim::kit::{Case, InProcess, Invariant, Level, Rule, Step, check, judge};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    None,
    PieceThresholdOffByOne,
    CopyThresholdOffByOne,
    CopySplitsCharacter,
    CopySplitsPiece,
    LastCandidateWinsTies,
    AdjustsBeforeChoosing,
    DepthLimitTooHigh,
    DepthLimitTooLow,
    EightCandidates,
    OwnTipNotFirst,
    ResponsesHaveChains,
    ChainKeepsSpelling,
    StaleCheckpoint,
    TipsLostOnReload,
    RecordsLostOnReload,
    ConflictIsRepeat,
    RepeatLandsAgain,
    RedeliveryIsRefused,
    ConflictLeavesTrace,
    TakesEmptyId,
    SkipsDigestCheck,
    RebuildKeepsOldBuffer,
    UnavailableIsDamaged,
    PanicsOnEmptyBody,
    DependsOnOtherSessions,
    PadsRecords,
}

/// The reference's steps put together again, with a switch at each place where one can go wrong.
struct Faulty {
    bug: Bug,
    ledger: Ledger,
    spans: Vec<Spans>,
    reloaded: HashSet<usize>,
    last_pieces: Vec<Piece>,
    met_conflict: bool,
}

impl Faulty {
    fn new(bug: Bug) -> Self {
        Self {
            bug,
            ledger: Ledger::default(),
            spans: Vec::new(),
            reloaded: HashSet::new(),
            last_pieces: Vec::new(),
            met_conflict: false,
        }
    }

    fn plan(&mut self, body: &Body, Layout { mut pieces, first_message }: Layout) -> Plan {
        static BODIES_EVER: AtomicUsize = AtomicUsize::new(0);
        pieces.retain(|piece| {
            self.bug != Bug::PieceThresholdOffByOne || piece.range.len() != MIN_PIECE
        });
        if self.bug == Bug::StaleCheckpoint {
            for (piece, old) in
                pieces.iter_mut().zip(&self.last_pieces).filter(|(new, old)| new.range == old.range)
            {
                piece.digest = old.digest;
            }
            self.last_pieces = pieces.clone();
        }
        let has_chain = body.labels.role == "request" || self.bug == Bug::ResponsesHaveChains;
        let chain = first_message.filter(|_| has_chain).map(|range| match self.bug {
            Bug::ChainKeepsSpelling => Digest::of(&body.bytes[range]).into(),
            _ => Chain::of(&body.bytes[range]),
        });
        let forgets = match self.bug {
            Bug::ConflictLeavesTrace => self.met_conflict,
            Bug::DependsOnOtherSessions => {
                BODIES_EVER.fetch_add(1, Ordering::Relaxed).is_multiple_of(7)
            }
            _ => false,
        };
        let copy = chain.and_then(|chain| self.copy(chain, body.bytes, &pieces));
        Plan { chain: chain.filter(|_| !forgets), copy, pieces }
    }

    fn rebuild_at(&self, place: usize, out: &mut Vec<u8>) -> Result<(), Error> {
        let entry = &self.ledger.entries()[place];
        self.spans[place].assemble(entry, &|base| &self.spans[base], out)?;
        if self.bug == Bug::SkipsDigestCheck { Ok(()) } else { entry.check_digest(Digest::of(out)) }
    }

    fn copy(&self, chain: Chain, bytes: &[u8], pieces: &[Piece]) -> Option<Copied> {
        let mut candidates = self.ledger.candidates(chain);
        let mut depth_limit = 32;
        match self.bug {
            Bug::EightCandidates => candidates.truncate(8),
            Bug::OwnTipNotFirst => candidates.sort_by(|a, b| b.cmp(a)),
            Bug::TipsLostOnReload => candidates.retain(|base| !self.reloaded.contains(base)),
            Bug::DepthLimitTooHigh => depth_limit = 33,
            Bug::DepthLimitTooLow => depth_limit = 31,
            _ => {}
        }
        let mut copies = Vec::new();
        for base in
            candidates.into_iter().filter(|&base| self.ledger.entries()[base].depth < depth_limit)
        {
            let mut earlier = Vec::new();
            if self.rebuild_at(base, &mut earlier).is_ok() {
                copies.push(Copied {
                    base,
                    len: earlier.iter().zip(bytes).take_while(|(a, b)| a == b).count(),
                });
            }
        }
        if self.bug != Bug::LastCandidateWinsTies {
            copies.reverse();
        }
        let best = copies.into_iter().max_by_key(|copy| match self.bug {
            Bug::AdjustsBeforeChoosing => copy_length(bytes, pieces, copy.len),
            _ => Some(copy.len),
        })?;
        let len = match self.bug {
            Bug::CopySplitsPiece => copy_length(bytes, &[], best.len),
            Bug::CopySplitsCharacter => copy_length(&[], pieces, best.len),
            Bug::CopyThresholdOffByOne => {
                copy_length(bytes, pieces, best.len).filter(|&len| len > MIN_COPY)
            }
            _ => copy_length(bytes, pieces, best.len),
        };
        Some(Copied { len: len?, ..best })
    }
}

impl Cutter for Faulty {
    fn cut(&mut self, body: &Body) -> Result<Outcome, Error> {
        assert!(
            self.bug != Bug::PanicsOnEmptyBody || !body.bytes.is_empty(),
            "index out of bounds"
        );
        let digest = Digest::of(body.bytes);
        match self.ledger.is_repeat(body.id, digest).inspect_err(|_| self.met_conflict = true) {
            Ok(true) if self.bug != Bug::RepeatLandsAgain => return Ok(Outcome::Repeat),
            Err(_) if self.bug == Bug::ConflictIsRepeat => return Ok(Outcome::Repeat),
            known => known?,
        };
        if self.bug != Bug::TakesEmptyId {
            body.admit()?;
        }
        let plan = Layout::of(body.bytes).map(|layout| self.plan(body, layout));
        let padding = vec![b' '; if self.bug == Bug::PadsRecords { 1 << 16 } else { 0 }];
        let record = self.ledger.land(body, digest, plan, Vec::new());
        self.spans.push(self.ledger.spans(self.spans.len()));
        Ok(Outcome::Landed([&record, &padding[..]].concat().into()))
    }

    fn add(&mut self, record: Bytes) -> Result<Added, Error> {
        let place = self.ledger.entries().len();
        if self.bug == Bug::RecordsLostOnReload && place == 3 {
            return Ok(Added::New);
        }
        let checked = self.ledger.check(record, &|base| &self.spans[base])?;
        match checked {
            None if self.bug == Bug::RedeliveryIsRefused => {
                Err(Error::Conflict { id: String::new() })
            }
            None => Ok(Added::Repeat),
            Some(checked) => {
                self.spans.push(self.ledger.add(checked));
                self.reloaded.insert(place);
                Ok(Added::New)
            }
        }
    }

    fn rebuild(&mut self, id: &str, out: &mut Vec<u8>) -> Result<(), Error> {
        let old = if self.bug == Bug::RebuildKeepsOldBuffer { out.clone() } else { Vec::new() };
        match self.rebuild_at(self.ledger.find(id)?, out) {
            Err(Error::Unavailable { id }) if self.bug == Bug::UnavailableIsDamaged => {
                Err(Error::damaged(id, ""))
            }
            result => result.map(|()| drop(out.splice(..0, old))),
        }
    }
}

static GOLDEN: LazyLock<Vec<Case>> = LazyLock::new(|| Case::golden().collect());
static SEEDED: LazyLock<Vec<Case>> = LazyLock::new(|| Case::seeded(Case::DEFAULT_SEEDS).collect());

fn first_broken<'a>(
    bug: Bug,
    level: Level,
    mut cases: impl Iterator<Item = &'a Case>,
) -> Option<Invariant> {
    let mut subject = InProcess::new(|| Faulty::new(bug));
    cases
        .find_map(|case| judge(&mut subject, level, &case.script).err())
        .map(|failure| failure.invariant)
}

fn whole_suite(bug: Bug, level: Level) -> Option<Invariant> {
    first_broken(bug, level, GOLDEN.iter().chain(&*SEEDED))
}

#[test]
fn with_no_bug_planted_the_cutter_passes() {
    assert_eq!(whole_suite(Bug::None, Level::Exact), None);
}

const OTHER_CHOICES: [Bug; 10] = [
    Bug::PieceThresholdOffByOne,
    Bug::CopyThresholdOffByOne,
    Bug::CopySplitsPiece,
    Bug::LastCandidateWinsTies,
    Bug::AdjustsBeforeChoosing,
    Bug::DepthLimitTooLow,
    Bug::EightCandidates,
    Bug::OwnTipNotFirst,
    Bug::ResponsesHaveChains,
    Bug::ChainKeepsSpelling,
];

#[test]
fn a_different_choice_is_valid_but_not_exact() {
    for bug in OTHER_CHOICES {
        assert_eq!(whole_suite(bug, Level::Exact), Some(Invariant::EqualsReference), "{bug:?}");
        assert_eq!(first_broken(bug, Level::Valid, SEEDED.iter().take(6)), None, "{bug:?}");
    }
}

#[test]
fn generated_edits_reach_the_thresholds_without_the_vectors() {
    let edits: Vec<_> = Case::seeded(0..400).filter(|case| case.rule == Rule::Edits).collect();
    for bug in OTHER_CHOICES.into_iter().chain([Bug::CopySplitsCharacter, Bug::DepthLimitTooHigh]) {
        assert_eq!(
            first_broken(bug, Level::Exact, edits.iter()),
            Some(Invariant::EqualsReference),
            "{bug:?}"
        );
    }
}

#[test]
fn each_real_fault_breaks_the_invariant_that_names_it() {
    for (bug, invariant) in [
        (Bug::CopySplitsCharacter, Invariant::BackwardReferences),
        (Bug::StaleCheckpoint, Invariant::BackwardReferences),
        (Bug::DepthLimitTooHigh, Invariant::DepthBound),
        (Bug::TipsLostOnReload, Invariant::ReloadIsIdentical),
        (Bug::RecordsLostOnReload, Invariant::Reload),
        (Bug::ConflictIsRepeat, Invariant::ErrorChangesNothing),
        (Bug::ConflictLeavesTrace, Invariant::ErrorChangesNothing),
        (Bug::TakesEmptyId, Invariant::ErrorChangesNothing),
        (Bug::RepeatLandsAgain, Invariant::RepeatLandsNothing),
        (Bug::RedeliveryIsRefused, Invariant::RepeatLandsNothing),
        (Bug::SkipsDigestCheck, Invariant::DamageIsSafe),
        (Bug::RebuildKeepsOldBuffer, Invariant::RoundTrip),
        (Bug::UnavailableIsDamaged, Invariant::ReadsLegalRecords),
        (Bug::PanicsOnEmptyBody, Invariant::NoCrash),
        (Bug::DependsOnOtherSessions, Invariant::Deterministic),
        (Bug::PadsRecords, Invariant::SizeBound),
    ] {
        assert_eq!(whole_suite(bug, Level::Valid), Some(invariant), "{bug:?}");
    }
}

#[test]
fn a_failure_shrinks_to_a_small_vector_that_only_the_faulty_cutter_fails() {
    let mut faulty = InProcess::new(|| Faulty::new(Bug::ResponsesHaveChains));
    let exact = Level::Exact.into();
    let mut finding =
        GOLDEN.iter().find_map(|case| check(&mut faulty, exact, case.clone()).err()).unwrap();
    finding.shrink(&mut faulty, exact, Duration::from_secs(60));
    assert_eq!(finding.failure.field, Some(("manifest.chain".into(), Rule::ChainRole)));

    let script = Case::vector("saved", &finding.case.to_vector()).unwrap().script;
    assert!(
        matches!(&script.0[..], [Step::Cut(input, Some(_))] if input.bytes.len() < 60),
        "{script:?}"
    );
    assert_eq!(judge(&mut faulty, Level::Exact, &script), Err(finding.failure));
    assert!(judge(&mut InProcess::new(|| Faulty::new(Bug::None)), Level::Exact, &script).is_ok());
}
