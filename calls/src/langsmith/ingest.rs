//! Landing a delivery. Landing it again, or in another order with others, gives the same calls.

use crate::langsmith::Run;
use crate::langsmith::wire::{Arrival, Delivery, Op, Part};
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Body, BodyError, Error, Labels, Result, Target};

use super::{ATTACHMENT, MODEL_RUN, OTHER_RUN, PATCHED_INPUTS, REQUEST, RESPONSE, TOOL_RUN};
use crate::output;

/// The session of what belongs to no run. No project's sessions start so.
const STRAYS: &str = "@unplaced";
/// The kind of note that a run's id has in the session of its post.
const ROUTE: u8 = b'r';

/// A delivery with all the parsing done, which the store's one writer is thus spared.
pub struct Prepared {
    arrivals: Vec<Known>,
    strays: Vec<Part>,
}

struct Known {
    arrival: Arrival,
    run: Run,
    /// It says enough to find its session without the run's post.
    is_addressed: bool,
}

impl Prepared {
    /// Without `keeps_content`, only the shape of each run is kept.
    pub fn new(Delivery { arrivals, mut strays }: Delivery, keeps_content: bool) -> Self {
        let arrivals = arrivals.into_iter().map(|arrival| {
            let run = Run::of(&arrival);
            let is_addressed = arrival.op == Op::Post
                || !(run.run_type.is_empty()
                    || run.project.is_empty()
                    || arrival.part("extra").is_null());
            Known {
                arrival: if keeps_content { arrival } else { arrival.without_content() },
                run,
                is_addressed,
            }
        });
        for stray in strays.iter_mut().filter(|_| !keeps_content) {
            *stray = Part {
                name: "sizes".into(),
                bytes: format!(r#"{{"bytes":{}}}"#, stray.bytes.len()).into(),
            };
        }
        Self { arrivals: arrivals.collect(), strays }
    }

    /// Lands it all. Only a failure of the database is an error.
    pub fn land(&self, batch: &mut Batch) -> Result<()> {
        let mut lander = Lander { batch, envelope: Vec::new() };
        self.arrivals.iter().try_for_each(|known| lander.place(known))?;
        let name = |stray: &Part| {
            if stray.name.is_empty() { "unnamed".into() } else { stray.name.clone() }
        };
        self.strays.iter().try_for_each(|stray| {
            let session = lander.writable(STRAYS.into())?;
            keep(lander.batch, &session, &name(stray), &Labels::new("raw", ""), &stray.bytes)
        })
    }
}

/// `PROJECT/THREAD`, or `PROJECT@TRACE` with no thread. Escapes keep any two apart.
fn session_name(id: &str, run: &Run) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace('@', "%40");
    let project = if run.project.is_empty() { "default".into() } else { escape(&run.project) };
    if !run.thread.is_empty() {
        return format!("{project}/{}", run.thread);
    }
    let trace = [&*run.trace, run.ancestors().last().unwrap_or_default(), &run.parent]
        .into_iter()
        .find(|id| !id.is_empty());
    format!("{project}@{}", escape(trace.unwrap_or(id)))
}

/// Where a patch that does not say where it belongs waits for its post.
fn waiting_room(run: &str) -> String {
    format!("{STRAYS}/{run}")
}

struct Lander<'a, 'b> {
    batch: &'a mut Batch<'b>,
    envelope: Vec<u8>,
}

impl Lander<'_, '_> {
    /// An arrival that names its session goes there, whatever others say, so their order is no matter.
    fn place(&mut self, Known { arrival, run, is_addressed }: &Known) -> Result<()> {
        let id = &arrival.run;
        if *is_addressed {
            let session = self.writable(session_name(id, run))?;
            self.store(&session, arrival, run)?;
            if arrival.op == Op::Post && self.route(id)?.is_none() {
                self.batch.set_note(&session, ROUTE, id.as_bytes(), &[])?;
                self.adopt(&session, id, run)?;
            }
            return Ok(());
        }
        // With no type, a waiting patch keeps all of its parts in its envelope.
        let Some(session) = self.route(id)? else {
            let waiting_room = self.writable(waiting_room(id))?;
            return self.store(&waiting_room, arrival, &Run::default());
        };
        let session = self.writable(session)?;
        let post = self.batch.get(&session, &format!("{id}:post")).or_else(ignore_damage)?;
        let post = post.and_then(|envelope| Arrival::from_envelope(Op::Post, id, envelope.into()));
        self.store_with_post(&session, arrival, &post.as_ref().map(Run::of).unwrap_or_default())
    }

    /// A session whose header is beyond mending takes nothing more, so another takes its place.
    fn writable(&mut self, mut session: String) -> Result<String> {
        // The limit is for damage so wide that no name can be looked up.
        for _ in 0..8 {
            match self.batch.has_session(&session) {
                Err(damage) if damage.is_damage() => session.push('~'),
                outcome => return outcome.map(|_| session),
            }
        }
        Err(Error::Database("its list of sessions is damaged".into()))
    }

    fn route(&self, run: &str) -> Result<Option<String>> {
        let note = self.batch.note(ROUTE, run.as_bytes()).or_else(ignore_damage)?;
        Ok(note.map(|note| note.session))
    }

    /// Moves in the patches that overtook a post.
    fn adopt(&mut self, session: &str, id: &str, post: &Run) -> Result<()> {
        for (body, labels, bytes) in
            self.batch.take_session(&waiting_room(id)).or_else(ignore_damage)?
        {
            match Arrival::from_envelope(Op::Patch, id, bytes.clone().into())
                .filter(|_| labels.role == OTHER_RUN)
            {
                Some(patch) => self.store_with_post(session, &patch, post)?,
                None => keep(self.batch, session, &body, &labels, &bytes)?,
            }
        }
        Ok(())
    }

    fn store_with_post(&mut self, session: &str, patch: &Arrival, post: &Run) -> Result<()> {
        self.store(session, patch, &Run { run_type: post.run_type.clone(), ..Run::of(patch) })
    }

    fn store(&mut self, session: &str, arrival: &Arrival, run: &Run) -> Result<()> {
        let (batch, mut rest) = (&mut *self.batch, arrival.clone());
        let id = |suffix: &str| format!("{}:{suffix}", arrival.run);
        let role = if run.is_model_call() {
            MODEL_RUN
        } else if run.run_type == "tool" {
            TOOL_RUN
        } else {
            OTHER_RUN
        };
        if run.is_model_call() {
            if !batch.holds(session, &id("post"))? && !batch.holds(session, &id("patch"))? {
                batch.count_call(session)?;
            }
            let carries_inputs =
                !arrival.part("inputs").is_null() && arrival.part("inputs").bytes() != b"{}";
            if let Some(inputs) = carries_inputs.then(|| rest.take("inputs")).flatten() {
                let name = if arrival.op == Op::Post { REQUEST } else { PATCHED_INPUTS };
                keep(batch, session, &id(name), &Labels::new(REQUEST, ""), &inputs)?;
            }
            if let Some(outputs) = (run.is_ended && !arrival.part("outputs").is_null())
                .then(|| rest.take("outputs"))
                .flatten()
            {
                keep(
                    batch,
                    session,
                    &id(RESPONSE),
                    &Labels::new(RESPONSE, &precedence(run, arrival.op)),
                    &outputs,
                )?;
            }
        }
        rest.write_envelope(&mut self.envelope);
        keep(batch, session, &id(&arrival.op.to_string()), &Labels::new(role, ""), &self.envelope)?;
        arrival.attachments.iter().try_for_each(|file| {
            keep(
                batch,
                session,
                &id(&format!("attachment.{}", file.part.name)),
                &Labels::new(ATTACHMENT, &file.media_type),
                &file.part.bytes,
            )
        })
    }
}

/// Lands a body, under another id if its own holds other bytes.
fn keep(batch: &mut Batch, session: &str, id: &str, labels: &Labels, bytes: &[u8]) -> Result<()> {
    let mut put =
        |id: &str| batch.put(Target { session, is_traced: true }, &Body { id, labels, bytes });
    let outcome = match put(id) {
        Err(Error::Body(BodyError::Conflict { .. } | BodyError::Damaged { .. })) => {
            put(&format!("{id}~{:016x}", content_hash(bytes)))
        }
        outcome => outcome,
    };
    if let Err(Error::Body(error)) = &outcome {
        output::say(format_args!("in session {session:?}, {error}"));
        return Ok(());
    }
    outcome.map(drop)
}

/// Sorts a run's responses by their ends, with a post after a patch that ends at the same time.
fn precedence(run: &Run, op: Op) -> String {
    format!("{:020} {op}", run.end.unwrap_or(0).max(0))
}

/// Damage in what is stored must not keep new arrivals out.
fn ignore_damage<T: Default>(error: Error) -> Result<T> {
    if matches!(error, Error::Body(_)) { Ok(T::default()) } else { Err(error) }
}
