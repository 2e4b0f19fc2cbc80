//! The implementation under test, seen as something that answers requests.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bodycut_reference::{Added, Bytes, Cutter, Error, Outcome};

use super::Input;

/// An implementation that holds one session at a time.
pub trait Subject {
    /// Carries out one request.
    fn ask(&mut self, request: Request) -> Result<Answer, Breakdown>;
}

/// The [`Cutter`] contract as messages.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// Forget everything and start an empty session.
    Open,
    /// [`Cutter::cut`].
    Cut(&'a Input),
    /// [`Cutter::add`].
    Add(&'a Bytes),
    /// [`Cutter::rebuild`].
    Rebuild(&'a str),
}

/// An orderly answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The session was opened, or the record added.
    Done,
    /// The body was cut into this record.
    Record(Bytes),
    /// The session already held it.
    Repeat,
    /// The rebuilt body.
    Body(Bytes),
    /// A refusal, with its [`Error::kind`].
    Refused(String),
}

impl Answer {
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Done => "accepted it".into(),
            Self::Record(record) => format!("landed a record of {} bytes", record.len()),
            Self::Repeat => "called it a repeat".into(),
            Self::Body(body) => format!("gave a body of {} bytes", body.len()),
            Self::Refused(kind) => format!("refused it ({kind:?})"),
        }
    }
}

impl From<Result<Added, Error>> for Answer {
    fn from(added: Result<Added, Error>) -> Self {
        match added {
            Ok(Added::New) => Self::Done,
            Ok(Added::Repeat) => Self::Repeat,
            Err(error) => Self::Refused(error.kind().into()),
        }
    }
}

/// A failure to answer at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Breakdown {
    /// It panicked or exited.
    Crashed(String),
    /// It gave no answer in time.
    Hung(String),
    /// It wrote something that is not an answer.
    Garbled(String),
}

/// A Rust cutter as a [`Subject`].
pub struct InProcess<C, F> {
    new: F,
    cutter: Option<C>,
}

impl<C: Cutter, F: Fn() -> C> InProcess<C, F> {
    /// `new` makes an empty session.
    pub fn new(new: F) -> Self {
        Self { new, cutter: None }
    }
}

impl<C: Cutter, F: Fn() -> C> Subject for InProcess<C, F> {
    fn ask(&mut self, request: Request) -> Result<Answer, Breakdown> {
        if let Request::Open = request {
            self.cutter = None;
        }
        catch_unwind(AssertUnwindSafe(|| {
            answer(self.cutter.get_or_insert_with(&self.new), request)
        }))
        .map_err(|panic| {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            Breakdown::Crashed(format!("it panicked: {}", message.unwrap_or("no message")))
        })
    }
}

pub(super) fn answer(cutter: &mut dyn Cutter, request: Request) -> Answer {
    let answer = match request {
        Request::Open => Ok(Answer::Done),
        Request::Cut(input) => cutter.cut(&input.body()).map(|outcome| match outcome {
            Outcome::Landed(record) => Answer::Record(record),
            Outcome::Repeat => Answer::Repeat,
        }),
        Request::Add(record) => return cutter.add(record.clone()).into(),
        Request::Rebuild(id) => {
            // The buffer's old contents must not show through.
            let mut body = b"stale".to_vec();
            cutter.rebuild(id, &mut body).map(|()| Answer::Body(body.into()))
        }
    };
    answer.unwrap_or_else(|error: Error| Answer::Refused(error.kind().into()))
}
