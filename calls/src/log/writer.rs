//! Landing one input in a session that may hold some of it, so that only what is new lands.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use bodycut_prompt::BodyKind;
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Body, COMMIT_TIME, Error, Labels, Put, Store, Target};

use super::input::{Answer, Chunk, Feed, Kind, Notice, identity, read_body, unfinished};
use super::progress::{Destination, Progress};
use super::report::{Event, Report};
use super::to_sd::kind_of;
use crate::sd::SdSession;

/// How long a commit waits for more of a slow log.
const INPUT_PATIENCE: Duration = Duration::from_millis(20);

/// Lands one input.
pub struct Writer<'a> {
    pub store: &'a mut Store,
    pub destination: Destination,
    pub report: Report<'a>,
}

impl Writer<'_> {
    pub fn cut(&mut self, input: Kind) -> Result<()> {
        match input {
            Kind::Log(path) => while !self.cut_log(path.as_deref())? {},
            Kind::Files { files, .. } => self.cut_files(&files)?,
            Kind::Sd(mut source) => self.cut_sd(&mut source)?,
        }
        Ok(())
    }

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
            report.counts.summary.already_held =
                stored.bodies.saturating_sub(report.counts.summary.bodies);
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
                report.counts.summary.session = name;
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
            let name = &report.counts.summary.session;
            let path = identity(file).unwrap_or_default();
            // Without its line end, so that a `.json` file that grows into a log still resumes.
            let progress = Progress::default().advanced(content_hash(bytes.trim_ascii_end()));
            if Progress::read(batch, name, &path)? == Some(progress) {
                report.counts.summary.already_held += 1;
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
            match batch.put(Target::named(&report.counts.summary.session), &body) {
                Ok(Put::Landed) => report.count_new(&bytes, kind_of(&labels), true),
                Ok(Put::Repeat) => report.counts.summary.already_held += 1,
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
                report.counts.summary.session = name;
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
