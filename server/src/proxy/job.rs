//! What the store's writer does for a call: it reads and lands the request, and later the answer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bodycut_calls::exchange::{Answer, Asked, Question, ReadAnswer, ReadQuestion};
use bodycut_store::{Batch, Job, Result, Wanted};
use tokio::sync::OwnedSemaphorePermit;

use super::Tally;
use crate::State;
use crate::health::Health;

/// What a call's two jobs share.
pub struct Call {
    pub id: String,
    /// Set once its request is in a commit.
    asked: Mutex<Option<Asked>>,
    is_lost: AtomicBool,
    keeps_content: bool,
    tally: Arc<Tally>,
    health: Arc<Health>,
}

impl Call {
    pub fn new(state: &State) -> Self {
        Self {
            // It starts with a letter, so that it is never taken for a call's number.
            id: format!("{:014x}", fastrand::u64(0xa << 52..1 << 56)),
            asked: Mutex::default(),
            is_lost: AtomicBool::new(false),
            keeps_content: state.settings.keeps_content,
            tally: state.tally.clone(),
            health: state.health.clone(),
        }
    }

    pub fn lose(&self, why: &str) {
        self.health.set_failure(Some(why.into()));
        *self.asked() = None;
        if !self.is_lost.swap(true, Relaxed) {
            let count = self.tally.count_unrecorded();
            tracing::error!("call {} passed unrecorded ({count} so far): {why}", self.id);
        }
    }

    fn asked(&self) -> MutexGuard<'_, Option<Asked>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One half of a call. It is read on the writer's thread, so that the call does not wait for that.
pub enum Half {
    Question(Question),
    Answer(Answer),
    ReadQuestion(ReadQuestion),
    ReadAnswer(ReadAnswer),
}

impl Half {
    fn read(&mut self, keeps_content: bool) -> &Self {
        match self {
            Self::Question(question) => {
                *self = Self::ReadQuestion(std::mem::take(question).read(keeps_content));
            }
            Self::Answer(answer) => {
                *self = Self::ReadAnswer(std::mem::take(answer).read(keeps_content))
            }
            _ => {}
        }
        self
    }
}

pub struct Landing {
    pub call: Arc<Call>,
    pub half: Half,
    pub room: Option<OwnedSemaphorePermit>,
    /// Its part of the bytes that all answers may have.
    pub answer_bytes: usize,
}

impl Job for Landing {
    fn list_wanted(&mut self, wanted: &mut Wanted) {
        match (self.half.read(self.call.keeps_content), &mut *self.call.asked()) {
            (Half::ReadQuestion(question), asked) => *asked = Some(question.list_wanted(wanted)),
            (Half::ReadAnswer(answer), Some(asked)) => answer.list_wanted(wanted, asked),
            _ => {}
        }
    }

    fn land(&mut self, batch: &mut Batch) -> Result<()> {
        match (self.half.read(self.call.keeps_content), &mut *self.call.asked()) {
            (Half::ReadQuestion(question), asked) => *asked = Some(question.land(batch)?),
            (Half::ReadAnswer(answer), Some(asked)) => answer.land(batch, asked)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: Result<()>) {
        let Self { call, room, answer_bytes, .. } = *self;
        drop(room);
        call.tally.release_answer(answer_bytes);
        if let Err(error) = outcome {
            return call.lose(&error.to_string());
        }
        // The commit of a lost call's answer writes nothing, and so shows nothing.
        if let Some(asked) = &*call.asked() {
            call.tally.note_session(asked.session());
            call.health.set_failure(None);
        }
    }

    fn is_awaited(&self) -> bool {
        false
    }
}
