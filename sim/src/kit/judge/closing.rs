//! The checks on a whole session: rebuilding it, playing it again, and reading it back.

use super::{Held, Judge, Verdict, quoted, refused};
use crate::kit::{Answer, Invariant, Request};

/// A session with more bodies or bytes than this is not played twice, to keep the suite quick.
const MANY_BODIES: usize = 400;
const MANY_BYTES: usize = 4 << 20;
/// One with more bodies than this is not read back either.
const TOO_MANY_TO_RELOAD: usize = 10_000;

impl Judge<'_> {
    pub(super) fn is_large(&self) -> bool {
        self.model.len() > MANY_BODIES || self.tally.wire > MANY_BYTES
    }

    pub(super) fn close(&mut self) -> Verdict {
        let was_restarted = self.is_restarted || self.model.iter().any(|held| held.starts_file);
        self.check_bodies(if was_restarted { Invariant::Reload } else { Invariant::RoundTrip })?;
        self.expect(
            Invariant::RoundTrip,
            "rebuilding an unknown id",
            Request::Rebuild("\0unknown"),
            &refused("not_found"),
        )?;
        if !self.is_large() {
            let invariant = if self.met_refusals {
                Invariant::ErrorChangesNothing
            } else {
                Invariant::Deterministic
            };
            self.replay(invariant, true)?;
        }
        if was_restarted && self.standard.level.is_provider_body() {
            self.replay(Invariant::ReloadIsIdentical, false)?;
        }
        if self.model.len() > TOO_MANY_TO_RELOAD {
            return Ok(());
        }
        self.restart()?;
        self.check_bodies(Invariant::Reload)
    }

    pub(super) fn restart(&mut self) -> Verdict {
        self.is_restarted = true;
        self.reload(&self.model.clone())
    }

    fn reload(&mut self, model: &[Held]) -> Verdict {
        self.open()?;
        for held in model {
            let what = format!("reloading {}", quoted(&held.id));
            self.expect(Invariant::Reload, &what, Request::Add(&held.record), &Answer::Done)?;
        }
        Ok(())
    }

    /// Cuts just the bodies that landed, which must give the same records again.
    fn replay(&mut self, invariant: Invariant, with_restarts: bool) -> Verdict {
        let model = self.model.clone();
        self.open()?;
        for (at, held) in model.iter().enumerate() {
            if with_restarts && held.starts_file {
                self.reload(&model[..at])?;
            }
            let (request, expected) = match &held.input {
                Some(input) => (Request::Cut(input), Answer::Record(held.record.clone())),
                None => (Request::Add(&held.record), Answer::Done),
            };
            let what = format!("landing {} in a second, clean run", quoted(&held.id));
            self.expect(invariant, &what, request, &expected)?;
        }
        Ok(())
    }

    /// Newest first, so that a reader cannot lean on having rebuilt the base already. Of many
    /// bodies it takes the newest, the oldest and a spread of the rest.
    fn check_bodies(&mut self, invariant: Invariant) -> Verdict {
        let count = self.model.len();
        let stride = count / MANY_BODIES + 1;
        for at in (0..count).rev() {
            if at % stride == 0 || at.min(count - at) < 32 {
                self.check_body(invariant, at)?;
            }
        }
        Ok(())
    }

    pub(super) fn check_newest(&mut self, invariant: Invariant) -> Verdict {
        match self.model.len() {
            0 => Ok(()),
            count => self.check_body(invariant, count - 1),
        }
    }

    fn check_body(&mut self, invariant: Invariant, at: usize) -> Verdict {
        let Held { id, rebuilt, .. } = self.model[at].clone();
        let what = format!("rebuilding {}", quoted(&id));
        self.expect(invariant, &what, Request::Rebuild(&id), &rebuilt)
    }
}
