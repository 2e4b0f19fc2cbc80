//! Cutting inputs into the store, so that a second run lands only what is new.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bodycut_prompt::BodyKind;
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Body, COMMIT_TIME, Error, Labels, Put, Store, Target};

use super::input::{Answer, Chunk, Feed, Input, Kind, Notice, identity, read_body, unfinished};
use super::progress::{Destination, Progress};
use super::report::{Event, Report, Summary};
use super::to_sd::kind_of;
use crate::sd::SdSession;

/// How long a commit waits for more of a slow log.
const INPUT_PATIENCE: Duration = Duration::from_millis(20);

/// Cuts each input into a session of its own, or all into `session`. Each one's summary comes once
/// its bytes are packed.
pub fn cut(
    store: &mut Store,
    mut inputs: Vec<Input>,
    session: Option<&str>,
    tell: &mut dyn FnMut(Event),
) -> crate::Result<()> {
    if session.is_some() {
        inputs = Input::merge_files(inputs);
    }
    let mut inputs = inputs.into_iter();
    let mut cutting = Cutting { store, unsealed: Vec::new(), tell };
    let outcome = inputs.try_for_each(|input| {
        let name = session.map_or_else(|| input.name(), Into::into);
        match cutting.cut(input, session) {
            // Damage to one session must not keep other logs out.
            Err(error) if error.downcast_ref().is_some_and(Error::is_damage) => {
                let mut report = Report::new(&name, cutting.tell);
                report.refuse(format_args!("cannot cut into {name:?}: {error}"));
                let summary = report.finish();
                (cutting.tell)(Event::Done(summary));
                Ok(())
            }
            outcome => outcome,
        }
    });
    outcome.and(cutting.seal()).map_err(crate::Error::of_file)
}

struct Cutting<'a> {
    store: &'a mut Store,
    /// Inputs are packed many at a time. Each waits here, with its session's size before it.
    unsealed: Vec<(Summary, u64)>,
    tell: &'a mut dyn FnMut(Event),
}

impl Cutting<'_> {
    fn cut(&mut self, input: Input, session: Option<&str>) -> Result<()> {
        let destination = Destination::new(&input, session);
        let name = self.store.write(|batch| destination.session(batch))?;
        if self.store.is_seal_due() || self.unsealed.iter().any(|(other, _)| other.session == name)
        {
            self.seal()?;
        }
        let started = Instant::now();
        let before = self.landed(&name);
        (self.tell)(Event::Started(input.size()));
        let report = Report::new(&name, self.tell);
        let mut writer = Writer { store: self.store, destination, report };
        match input.0 {
            Kind::Log(path) => while !writer.cut_log(path.as_deref())? {},
            Kind::Files { files, .. } => writer.cut_files(&files)?,
            Kind::Sd(mut source) => writer.cut_sd(&mut source)?,
        }
        self.unsealed.push((Summary { took: started.elapsed(), ..writer.report.finish() }, before));
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        let started = Instant::now();
        let outcome = self.store.seal();
        let share = started.elapsed() / self.unsealed.len().max(1) as u32;
        for (mut summary, before) in std::mem::take(&mut self.unsealed) {
            summary.took += share;
            summary.landed = self.landed(&summary.session).saturating_sub(before);
            (self.tell)(Event::Done(summary));
        }
        Ok(outcome?)
    }

    fn landed(&self, name: &str) -> u64 {
        self.store
            .sessions_named(&[name])
            .unwrap_or_default()
            .first()
            .map_or(0, |session| session.landed)
    }
}

/// Lands one input.
struct Writer<'a> {
    store: &'a mut Store,
    destination: Destination,
    report: Report<'a>,
}

impl Writer<'_> {
    /// False if another process landed the same log meanwhile, so that this must start again.
    fn cut_log(&mut self, path: Option<&Path>) -> Result<bool> {
        let Self { store, destination, report } = self;
        let mut feed = Feed::start(path)?;
        let mut stored = store.write(|batch| {
            let name = destination.session(batch)?;
            destination.progress(batch, &name).map(Option::unwrap_or_default)
        })?;
        let mut progress = Progress::default();
        let mut next = skip_known(&mut feed, stored)?;
        if next.is_some() {
            progress = stored;
            report.summary.already_held = stored.bodies.saturating_sub(report.summary.bodies);
        } else {
            feed = Feed::start(path)?;
            let notice =
                "was rotated or edited, so all of it is appended; what landed before stays";
            report.notice(format_args!("{} {notice}", feed.name));
            // Even an empty log is noted, or what it held before would count as held again.
            next = Some(feed.next().unwrap_or_default());
        }
        while next.is_some() {
            let is_ours = store.write(|batch| {
                let name = destination.session(batch)?;
                if destination.progress(batch, &name)?.unwrap_or_default() != stored {
                    return Ok(false);
                }
                while let Some(chunk) = next.take() {
                    for (body, answer) in chunk.bodies() {
                        let appended = batch.append(&name, body)?;
                        progress = progress.advanced(appended.content_hash);
                        report.count_line(body, appended.is_json);
                        if let Some(answer) = answer {
                            land_answer(batch, &name, appended.number, answer, report)?;
                        }
                    }
                    report.finish_chunk(&mut feed, chunk);
                    if !batch.is_due(COMMIT_TIME) {
                        next = feed.next_within(INPUT_PATIENCE);
                    }
                }
                if progress != stored && destination.has_path() {
                    destination.note(batch, &name, progress)?;
                    stored = progress;
                }
                report.summary.session = name;
                Ok::<_, Error>(true)
            })?;
            if !is_ours {
                return Ok(false);
            }
            next = feed.next();
        }
        Ok(true)
    }

    /// Each file is a source of its own, and lands again only if its bytes have changed.
    fn cut_files(&mut self, files: &[PathBuf]) -> Result<()> {
        let mut bytes = Vec::new();
        self.in_commits(files, |batch, report, file| {
            if let Err(error) = read_body(file, &mut bytes) {
                report.refuse(format_args!("{error:#}"));
                return Ok(());
            }
            (report.tell)(Event::Read(bytes.len() as u64));
            let name = &report.summary.session;
            let path = identity(file).unwrap_or_default();
            // Without its line end, so that a `.json` file that grows into a log still resumes.
            let progress = Progress::default().advanced(content_hash(bytes.trim_ascii_end()));
            if Progress::read(batch, name, &path)? == Some(progress) {
                report.summary.already_held += 1;
            } else if let Some(why) = unfinished(file, &bytes) {
                report.leave_pending(why);
            } else {
                let appended = batch.append(name, &bytes)?;
                progress.write(batch, name, &path, false)?;
                report.count_line(&bytes, appended.is_json);
            }
            Ok(())
        })
    }

    fn cut_sd(&mut self, source: &mut SdSession) -> Result<()> {
        let mut bytes = Vec::new();
        let ids: Vec<_> = source.ids().into_iter().enumerate().collect();
        self.in_commits(&ids, |batch, report, (index, id)| {
            if !report.rebuild(source, id, &mut bytes) {
                return Ok(());
            }
            let labels = source.cutter.ledger().entries()[*index].labels();
            let body = Body { id, labels: &labels, bytes: &bytes };
            match batch.put(Target::named(&report.summary.session), &body) {
                Ok(Put::Landed) => report.count_new(&bytes, kind_of(&labels), true),
                Ok(Put::Repeat) => report.summary.already_held += 1,
                Err(Error::Body(error)) => {
                    report.refuse(format_args!("{:?}: {error}", source.first_path));
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }

    /// Lands `items` in the report's session, committing every so often.
    fn in_commits<T>(
        &mut self,
        mut items: &[T],
        mut land: impl FnMut(&mut Batch, &mut Report, &T) -> Result<(), Error>,
    ) -> Result<()> {
        let Self { store, destination, report } = self;
        while !items.is_empty() {
            store.write(|batch| {
                let name = destination.session(batch)?;
                if destination.progress(batch, &name)?.is_none() {
                    destination.note(batch, &name, Progress::default())?;
                }
                report.summary.session = name;
                while let Some(item) = items.split_off_first() {
                    land(batch, report, item)?;
                    if batch.is_due(COMMIT_TIME) {
                        break;
                    }
                }
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }
}

/// An archive's response takes no number, so that its requests are `1`, `2` and so on.
fn land_answer(
    batch: &mut Batch,
    session: &str,
    number: u64,
    answer: Answer,
    report: &mut Report,
) -> Result<(), Error> {
    let failure =
        if answer.status < 400 { String::new() } else { format!("HTTP {}", answer.status) };
    let id = format!("{number}:response");
    let body = Body { id: &id, labels: &Labels::new("response", &failure), bytes: answer.bytes };
    match batch.put(Target::named(session), &body) {
        Err(Error::Body(error)) => report.refuse(error),
        outcome => {
            outcome?;
            report.count_new(answer.bytes, BodyKind::Response, true);
        }
    }
    Ok(())
}

/// Reads past the bodies that landed before. `None` if the log no longer starts with them.
fn skip_known(feed: &mut Feed, stored: Progress) -> Result<Option<Chunk>> {
    let mut progress = Progress::default();
    let mut chunk = Chunk::default();
    while progress.bodies < stored.bodies {
        feed.recycle(chunk);
        let Some(next) = feed.next() else { return Ok(None) };
        chunk = next;
        if let Some(Notice::Unreadable(why)) = chunk.notices.first() {
            bail!("cannot read as far in {} as before: {why}", feed.name);
        }
        let before = progress.bodies;
        for (body, _) in chunk.bodies().take((stored.bodies - before) as usize) {
            progress = progress.advanced(content_hash(body));
        }
        chunk.skip((progress.bodies - before) as usize);
    }
    Ok((progress == stored).then_some(chunk))
}
