//! Landing a delivery. Landing it again, or in another order with others, gives the same calls.

use bodycut_prompt::{Json, Text};
use bodycut_store::{Batch, Error, Labels, Result, Store, Wanted};

use super::wire::{Arrival, Delivery, HEAD, Op, Part};
use super::{
    ATTACHMENT, MODEL_RUN, OTHER_RUN, PATCHED_INPUTS, RAW, REQUEST, RESPONSE, Run, TOOL_RUN,
};
use crate::grouping::note;
use crate::landing::{STRAYS, ignore_damage, keep, session_name, writable};

/// The kinds of note that lead to a session: from the id of a run that was posted there, and from
/// that of feedback which lies there.
const RUN_ROUTE: u8 = b'r';
const FEEDBACK_ROUTE: u8 = b'f';

/// A delivery with all the parsing done, which the store's one writer is thus spared.
pub struct Prepared {
    arrivals: Vec<Addressed>,
    strays: Vec<Stray>,
}

struct Addressed {
    arrival: Arrival,
    run: Run,
    /// Its session, if it says enough to find that without the run's post.
    session: Option<String>,
}

struct Stray {
    part: Part,
    /// The run that it is feedback on.
    run: Option<String>,
}

impl Stray {
    fn new(part: Part) -> Self {
        let [run, trace] = Json::new(&part.bytes).pick(["run_id", "trace_id"]);
        let is_feedback = matches!(feedback_of(&part.name), Some((_, Op::Post)));
        let run = run.or(trace).string().filter(|run| is_feedback && !run.is_empty());
        Self { part, run }
    }
}

/// The id of the feedback that a body is, or is an update of.
fn feedback_of(name: &str) -> Option<(&str, Op)> {
    let id = name.strip_prefix("feedback.")?.split('~').next()?;
    Some(id.strip_suffix(":patch").map_or((id, Op::Post), |id| (id, Op::Patch)))
}

impl Prepared {
    /// Without `keeps_content`, only the shape of each run is kept.
    pub fn new(delivery: Delivery, keeps_content: bool) -> Self {
        let mut prepared = Self { arrivals: Vec::new(), strays: Vec::new() };
        for mut arrival in delivery.arrivals {
            let run = Run::of(&arrival);
            // A patch may give only the id of a project that its post gave by name.
            let [name, address] = arrival.part(HEAD).pick(["session_name", "address"]);
            let is_complete = !run.run_type.is_empty()
                && !name.or(address).is_empty()
                && !arrival.part("extra").is_null();
            let session = (arrival.op == Op::Post || is_complete).then(|| {
                let root = run.ancestors().last().unwrap_or_default();
                let ids = [&*run.trace, root, &run.parent, &arrival.run];
                let trace = ids.into_iter().find(|id| !id.is_empty());
                session_name(&run.project, &run.thread, trace.unwrap_or_default())
            });
            if !keeps_content {
                arrival = arrival.without_content();
            }
            prepared.arrivals.push(Addressed { arrival, run, session });
        }
        for part in delivery.strays {
            let mut stray = Stray::new(part);
            if !keeps_content {
                stray.part.bytes = crate::stand_in(&stray.part.bytes).into();
                if feedback_of(&stray.part.name).is_none() {
                    stray.part.name = "sizes".into();
                }
            }
            prepared.strays.push(stray);
        }
        prepared
    }

    /// Says what landing it will use.
    pub fn list_wanted(&self, wanted: &mut Wanted) {
        let mut by_route = |kind, id: &str, awaited: &str| {
            wanted.noted_session(kind, id.as_bytes());
            wanted.session(&waiting_session(awaited));
        };
        for Addressed { arrival, session, .. } in &self.arrivals {
            if arrival.op == Op::Post || session.is_none() {
                by_route(RUN_ROUTE, &arrival.run, &arrival.run);
            }
        }
        for Stray { part, run } in &self.strays {
            if let Some((id, _)) = feedback_of(&part.name) {
                by_route(FEEDBACK_ROUTE, id, &format!("feedback.{id}"));
            }
            if let Some(run) = run {
                by_route(RUN_ROUTE, run, run);
            }
        }
        for session in self.arrivals.iter().filter_map(|addressed| addressed.session.as_ref()) {
            wanted.session(session);
        }
    }

    /// Lands it all. Only a failure of the database is an error.
    pub fn land(&self, batch: &mut Batch) -> Result<()> {
        let mut lander = Lander { batch, envelope: Vec::new() };
        self.arrivals.iter().try_for_each(|addressed| lander.place(addressed))?;
        self.strays.iter().try_for_each(|stray| lander.place_stray(stray))
    }
}

/// Moves feedback that format 1 kept in `@unplaced` to the sessions of its runs, for the store's
/// tenant. It does nothing if there is none.
pub fn place_old_feedback(store: &mut Store) -> Result<()> {
    let mut session = match store.session(STRAYS) {
        Err(Error::NoSession(_) | Error::Body(_)) => return Ok(()),
        session => session?,
    };
    let updated = session.info().updated;
    let mut has_feedback = false;
    session.for_each(|session, body| {
        let mut bytes = Vec::new();
        if feedback_of(&body.id).is_some() && session.read(&body, &mut bytes).is_ok() {
            has_feedback |= Stray::new(Part { name: body.id, bytes: bytes.into() }).run.is_some();
        }
        Ok::<_, Error>(())
    })?;
    if !has_feedback {
        return Ok(());
    }
    store.write(|batch| {
        let bodies = batch.take_session(STRAYS)?;
        let mut lander = Lander { batch, envelope: Vec::new() };
        for (name, labels, bytes) in bodies {
            let stray = Stray::new(Part { name, bytes: bytes.into() });
            // The run's session keeps its age, so that retention is not put off.
            let is_routed =
                stray.run.as_ref().map(|run| lander.route(RUN_ROUTE, run)).transpose()?;
            lander.batch.backdate(if is_routed.flatten().is_some() { 0 } else { updated });
            match stray.run {
                Some(_) => lander.place_stray(&stray)?,
                None => {
                    _ = keep(lander.batch, STRAYS, &stray.part.name, &labels, &stray.part.bytes)?
                }
            }
        }
        Ok(())
    })
}

/// Where what does not say where it belongs waits for the run or the feedback that does.
fn waiting_session(awaited: &str) -> String {
    format!("{STRAYS}/{awaited}")
}

struct Lander<'a, 'b> {
    batch: &'a mut Batch<'b>,
    envelope: Vec<u8>,
}

impl Lander<'_, '_> {
    /// An arrival that names its session goes there, whatever others say, so their order is no matter.
    fn place(&mut self, Addressed { arrival, run, session }: &Addressed) -> Result<()> {
        let id = &arrival.run;
        if let Some(name) = session {
            let session = writable(self.batch, name.clone())?;
            self.store(&session, arrival, run)?;
            if arrival.op == Op::Post && self.route(RUN_ROUTE, id)?.is_none() {
                self.batch.set_note(&session, RUN_ROUTE, id.as_bytes(), &[])?;
                self.adopt(&session, id, run)?;
            }
            return Ok(());
        }
        // With no type, a waiting patch keeps all of its parts in its envelope.
        let Some(session) = self.route(RUN_ROUTE, id)? else {
            let waiting = writable(self.batch, waiting_session(id))?;
            return self.store(&waiting, arrival, &Run::default());
        };
        let session = writable(self.batch, session)?;
        let post = self.batch.get(&session, &format!("{id}:post")).or_else(ignore_damage)?;
        let post = post.and_then(|envelope| open(Op::Post, id, &envelope));
        self.store_with_post(&session, arrival, &post.as_ref().map(Run::of).unwrap_or_default())
    }

    fn place_stray(&mut self, Stray { part, run }: &Stray) -> Result<()> {
        let session = match (feedback_of(&part.name), run) {
            (Some((id, Op::Patch)), _) => self
                .route(FEEDBACK_ROUTE, id)?
                .unwrap_or_else(|| waiting_session(&format!("feedback.{id}"))),
            (_, Some(run)) => self.route(RUN_ROUTE, run)?.unwrap_or_else(|| waiting_session(run)),
            _ => STRAYS.into(),
        };
        let session = writable(self.batch, session)?;
        let name = if part.name.is_empty() { "unnamed" } else { &part.name };
        self.keep_raw(&session, name, &Labels::new(RAW, ""), &part.bytes)
    }

    /// Lands what is no run. Feedback draws its updates after it.
    fn keep_raw(&mut self, session: &str, id: &str, labels: &Labels, bytes: &[u8]) -> Result<()> {
        keep(self.batch, session, id, labels, bytes)?;
        let Some((feedback, Op::Post)) = feedback_of(id) else { return Ok(()) };
        if self.route(FEEDBACK_ROUTE, feedback)?.as_deref() != Some(session) {
            self.batch.set_note(session, FEEDBACK_ROUTE, feedback.as_bytes(), &[])?;
        }
        let waiting = waiting_session(&format!("feedback.{feedback}"));
        for (id, labels, bytes) in self.batch.take_session(&waiting).or_else(ignore_damage)? {
            keep(self.batch, session, &id, &labels, &bytes)?;
        }
        Ok(())
    }

    fn route(&self, kind: u8, id: &str) -> Result<Option<String>> {
        Ok(note(self.batch, kind, id.as_bytes())?.map(|note| note.session))
    }

    /// Moves in the patches and the feedback that overtook a post.
    fn adopt(&mut self, session: &str, id: &str, post: &Run) -> Result<()> {
        let waiting = self.batch.take_session(&waiting_session(id)).or_else(ignore_damage)?;
        for (body, labels, bytes) in waiting {
            let patch = if labels.role == OTHER_RUN { open(Op::Patch, id, &bytes) } else { None };
            match patch {
                Some(patch) => self.store_with_post(session, &patch, post)?,
                None => self.keep_raw(session, &body, &labels, &bytes)?,
            }
        }
        Ok(())
    }

    fn store_with_post(&mut self, session: &str, patch: &Arrival, post: &Run) -> Result<()> {
        self.store(session, patch, &Run { run_type: post.run_type.clone(), ..Run::of(patch) })
    }

    fn store(&mut self, session: &str, arrival: &Arrival, run: &Run) -> Result<()> {
        let mut land = |suffix: &str, role: &str, src: &str, bytes: &[u8]| {
            let id = format!("{}:{suffix}", arrival.run);
            keep(self.batch, session, &id, &Labels::new(role, src), bytes)
        };
        let mut rest = arrival.clone();
        let mut role = if run.run_type == "tool" { TOOL_RUN } else { OTHER_RUN };
        if run.is_model_call() {
            role = MODEL_RUN;
            let inputs = arrival.part("inputs");
            if !inputs.is_null()
                && inputs.bytes() != b"{}"
                && let Some(inputs) = rest.take("inputs")
            {
                let suffix = if arrival.op == Op::Post { REQUEST } else { PATCHED_INPUTS };
                land(suffix, REQUEST, "", &inputs)?;
            }
            if run.is_ended
                && !arrival.part("outputs").is_null()
                && let Some(outputs) = rest.take("outputs")
            {
                land(RESPONSE, RESPONSE, &precedence(run, arrival.op), &outputs)?;
            }
        }
        rest.write_envelope(&mut self.envelope);
        land(&arrival.op.to_string(), role, "", &self.envelope)?;
        for file in &arrival.attachments {
            let suffix = format!("attachment.{}", file.part.name);
            land(&suffix, ATTACHMENT, &file.media_type, &file.part.bytes)?;
        }
        Ok(())
    }
}

fn open(op: Op, run: &str, envelope: &[u8]) -> Option<Arrival> {
    Arrival::from_envelope(op, run, Text::whole(envelope), envelope.len(), |_| true)
}

/// Sorts a run's responses by their ends, with a post after a patch that ends at the same time.
fn precedence(run: &Run, op: Op) -> String {
    format!("{:020} {op}", run.end.unwrap_or(0).max(0))
}
