//! Cutting inputs into the store, so that a second run lands only what is new.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Body, Error, Put, Store, Target};

use super::Summary;
use super::place::{Place, Progress};
use bodycut_calls::log::input::{Chunk, Feed, Input, Notice, identity, read_body};
use bodycut_calls::output;
use bodycut_calls::sd::SdSession;

/// How long one commit may keep other writers out.
const COMMIT_TIME: Duration = Duration::from_millis(300);
/// How long a commit waits for more of a slow log.
const INPUT_PATIENCE: Duration = Duration::from_millis(20);

/// Files that go to one session anyway can share their commits.
fn merge_files(mut inputs: Vec<Input>, is_one_session: bool) -> Vec<Input> {
    inputs.dedup_by(|later, earlier| match (earlier, later) {
        (Input::Files { files, .. }, Input::Files { files: more, .. }) if is_one_session => {
            files.append(more);
            true
        }
        _ => false,
    });
    inputs
}

/// Cuts each input, and gives `report` its summary once its bytes are packed.
pub fn cut(
    store: &mut Store,
    inputs: Vec<Input>,
    session: Option<&str>,
    report: &mut dyn FnMut(Summary),
) -> Result<()> {
    let mut cutting = Cutting { store, unsealed: Vec::new(), report };
    let inputs = merge_files(inputs, session.is_some());
    let outcome = inputs.into_iter().try_for_each(|input| {
        let mut summary = Summary::new(&session.map_or_else(|| input.name(), Into::into));
        match cutting.cut(input, session) {
            // Damage to one session must not keep other logs out.
            Err(error) if error.downcast_ref().is_some_and(Error::is_damage) => {
                summary
                    .refuse(format_args!("cannot cut into {:?}: {error}", summary.session.clone()));
                (cutting.report)(summary);
                Ok(())
            }
            outcome => outcome,
        }
    });
    outcome.and(cutting.seal())
}

struct Cutting<'a> {
    store: &'a mut Store,
    /// Inputs are packed many at a time. Each waits here, with its session's size before it.
    unsealed: Vec<(Summary, u64)>,
    report: &'a mut dyn FnMut(Summary),
}

impl Cutting<'_> {
    fn cut(&mut self, input: Input, session: Option<&str>) -> Result<()> {
        let place = Place::new(&input, session);
        let name = self.store.write(|batch| place.session(batch))?;
        if self.store.is_seal_due() || self.unsealed.iter().any(|(other, _)| other.session == name)
        {
            self.seal()?;
        }
        let started = Instant::now();
        let before = self.landed(&name);
        let mut run = Run { store: self.store, place, summary: Summary::new(&name) };
        match input {
            Input::Log(path) => {
                let start = || Feed::start(path.as_deref());
                while !run.cut_log(start()?, start)? {}
            }
            Input::Files { files, .. } => run.cut_files(&files)?,
            Input::Sd(mut source) => run.cut_sd(&mut source)?,
        }
        self.unsealed.push((Summary { took: started.elapsed(), ..run.summary }, before));
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        let started = Instant::now();
        let outcome = self.store.seal();
        let share = started.elapsed() / self.unsealed.len().max(1) as u32;
        for (mut summary, before) in std::mem::take(&mut self.unsealed) {
            summary.took += share;
            summary.landed = self.landed(&summary.session).saturating_sub(before);
            (self.report)(summary);
        }
        Ok(outcome?)
    }

    fn landed(&self, name: &str) -> u64 {
        self.store.session(name).map_or(0, |session| session.info().landed)
    }
}

struct Run<'a> {
    store: &'a mut Store,
    place: Place,
    summary: Summary,
}

impl Run<'_> {
    /// False if another process landed the same log meanwhile, so that this must start again.
    fn cut_log(&mut self, mut feed: Feed, restart: impl Fn() -> Result<Feed>) -> Result<bool> {
        let Self { store, place, summary } = self;
        let mut stored = store.write(|batch| {
            let name = place.session(batch)?;
            place.progress(batch, &name).map(Option::unwrap_or_default)
        })?;
        let mut progress = Progress::default();
        let mut next = match skip_known(&mut feed, stored)? {
            Some(rest) => {
                (progress, summary.already_held) =
                    (stored, stored.bodies - summary.calls.min(stored.bodies));
                Some(rest)
            }
            None => {
                feed = restart()?;
                let notice =
                    "was rotated or edited, so all of it is appended; what landed before stays";
                feed.bar.suspend(|| output::say(format_args!("{} {notice}", feed.name)));
                // Even an empty log is noted, or what it held before would count as held again.
                Some(feed.next().unwrap_or_default())
            }
        };
        while next.is_some() {
            let is_ours = store.write(|batch| {
                let name = place.session(batch)?;
                if place.progress(batch, &name)?.unwrap_or_default() != stored {
                    return Ok(false);
                }
                while let Some(chunk) = next.take() {
                    for body in chunk.bodies() {
                        let appended = batch.append(&name, body)?;
                        progress = progress.advanced(appended.content_hash);
                        summary.count_new(body, appended.is_json);
                    }
                    summary.finish_chunk(&feed, chunk);
                    next = (!batch.is_due(COMMIT_TIME))
                        .then(|| feed.next_within(INPUT_PATIENCE))
                        .flatten();
                }
                if progress != stored && place.has_path() {
                    place.note(batch, &name, progress)?;
                    stored = progress;
                }
                summary.session = name;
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
        let (bar, mut bytes) = (output::progress_bar(None), Vec::new());
        self.in_commits(files, |batch, summary, file| {
            if let Err(error) = read_body(file, &mut bytes) {
                bar.suspend(|| summary.refuse(format_args!("{error:#}")));
                return Ok(());
            }
            bar.inc(bytes.len() as u64);
            // Without its line end, so that a `.json` file that grows into a log still resumes.
            let (name, path) = (&summary.session, identity(file).unwrap_or_default());
            let progress = Progress::default().advanced(content_hash(bytes.trim_ascii_end()));
            if Progress::read(batch, name, &path)? == Some(progress) {
                summary.already_held += 1;
                return Ok(());
            }
            let appended = batch.append(name, &bytes)?;
            progress.write(batch, name, &path, false)?;
            summary.count_new(&bytes, appended.is_json);
            Ok(())
        })
    }

    fn cut_sd(&mut self, source: &mut SdSession) -> Result<()> {
        let (bar, mut bytes) = (output::progress_bar(None), Vec::new());
        let ids: Vec<_> = source.ids().into_iter().enumerate().collect();
        self.in_commits(&ids, |batch, summary, (place, id)| {
            if !summary.rebuild(source, id, &mut bytes) {
                return Ok(());
            }
            bar.inc(bytes.len() as u64);
            let labels = source.cutter.ledger().entries()[*place].labels();
            match batch
                .put(Target::named(&summary.session), &Body { id, labels: &labels, bytes: &bytes })
            {
                Ok(Put::Landed) => summary.count_new(&bytes, true),
                Ok(Put::Repeat) => summary.already_held += 1,
                Err(Error::Body(error)) => {
                    summary.refuse(format_args!("{:?}: {error}", source.first_path))
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }

    /// Lands `items` in `summary.session`, committing every so often.
    fn in_commits<T>(
        &mut self,
        mut items: &[T],
        mut land: impl FnMut(&mut Batch, &mut Summary, &T) -> Result<(), Error>,
    ) -> Result<()> {
        let Self { store, place, summary } = self;
        while !items.is_empty() {
            store.write(|batch| {
                let name = place.session(batch)?;
                if place.progress(batch, &name)?.is_none() {
                    place.note(batch, &name, Progress::default())?;
                }
                summary.session = name;
                while let Some(item) = items.split_off_first() {
                    land(batch, summary, item)?;
                    if batch.is_due(COMMIT_TIME) {
                        return Ok(());
                    }
                }
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }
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
        let known = chunk.bodies().take((stored.bodies - before) as usize);
        progress = known.fold(progress, |progress, body| progress.advanced(content_hash(body)));
        chunk.skip((progress.bodies - before) as usize);
    }
    Ok((progress == stored).then_some(chunk))
}
