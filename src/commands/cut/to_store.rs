//! Cutting inputs into the store, so that a second run lands only what is new.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Body, Error, Put, Source, Store, Target};

use super::Summary;
use crate::input::{Chunk, Feed, Input, Notice, identity, read_body};
use crate::output;
use crate::sd_file::SdSession;

/// How long one commit may keep other writers out.
const COMMIT_TIME: Duration = Duration::from_millis(300);
/// How long a commit waits for more of a slow log.
const INPUT_PATIENCE: Duration = Duration::from_millis(20);

/// Files that go to one session anyway can share their commits.
pub fn merge_files(mut inputs: Vec<Input>, is_one_session: bool) -> Vec<Input> {
    inputs.dedup_by(|later, earlier| match (earlier, later) {
        (Input::Files { files, .. }, Input::Files { files: more, .. }) if is_one_session => {
            files.append(more);
            true
        }
        _ => false,
    });
    inputs
}

pub fn cut(store: &mut Store, input: Input, session: Option<&str>) -> Result<Summary> {
    let place = Place {
        wanted: session.map_or_else(|| input.name(), Into::into),
        path: input.identity(),
        is_chosen: session.is_some(),
        own_name: input.name(),
    };
    let name = store.write(|batch| place.session(batch))?;
    let landed =
        |store: &Store, name: &str| store.session(name).map_or(0, |session| session.info().landed);
    let before = landed(store, &name);
    let mut run = Run { store, place, summary: Summary::new(&name) };
    match input {
        Input::Log(path) => {
            while !run.cut_log(Feed::start(path.as_deref())?, || Feed::start(path.as_deref()))? {}
        }
        Input::Files { files, .. } => run.cut_files(&files)?,
        Input::Sd(mut source) => run.cut_sd(&mut source)?,
    }
    let mut summary = run.summary;
    store.seal()?;
    summary.landed = landed(store, &summary.session).saturating_sub(before);
    Ok(summary)
}

/// Where an input lands.
struct Place {
    wanted: String,
    /// The user named the session, so it may be shared.
    is_chosen: bool,
    own_name: String,
    path: Option<Vec<u8>>,
}

impl Place {
    /// The session, as things stand within this commit.
    fn session(&self, batch: &mut Batch) -> Result<String, Error> {
        let Some(path) = self.path.as_ref().filter(|_| !self.is_chosen) else {
            return Ok(self.wanted.clone());
        };
        if let Some(home) = batch.home_of(path)? {
            return Ok(home);
        }
        let (mut name, mut number) = (self.wanted.clone(), 1);
        while batch.has_session(&name)? {
            number += 1;
            name = format!("{}-{number}", self.wanted);
        }
        Ok(name)
    }

    fn progress(&self, batch: &mut Batch, session: &str) -> Result<Source, Error> {
        let known =
            self.path.as_ref().map(|path| batch.source(session, path)).transpose()?.flatten();
        Ok(known.unwrap_or(Source {
            is_home: !self.is_chosen || self.wanted == self.own_name,
            ..Source::default()
        }))
    }

    fn note(&self, batch: &mut Batch, session: &str, progress: Source) -> Result<(), Error> {
        self.path.as_ref().map_or(Ok(()), |path| batch.set_source(session, path, progress))
    }
}

/// `progress` after one more body.
fn advanced(progress: Source, hash: u64) -> Source {
    let digest = content_hash([progress.digest, hash].map(u64::to_le_bytes).as_flattened());
    Source { bodies: progress.bodies + 1, digest, ..progress }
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
        let mut stored = store
            .write(|batch| place.session(batch).and_then(|name| place.progress(batch, &name)))?;
        let mut progress = Source { is_home: stored.is_home, ..Source::default() };
        let mut next = match skip_known(&mut feed, progress, stored)? {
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
                feed.next()
            }
        };
        while next.is_some() {
            let is_ours = store.write(|batch| {
                let (name, before) = (place.session(batch)?, progress);
                if place.progress(batch, &name)? != stored {
                    return Ok(false);
                }
                while let Some(chunk) = next.take() {
                    for body in chunk.bodies() {
                        let appended = batch.append(&name, body)?;
                        progress = advanced(progress, appended.content_hash);
                        summary.count_new(body, appended.is_json);
                    }
                    summary.finish_chunk(&feed, chunk);
                    next = (!batch.is_due(COMMIT_TIME))
                        .then(|| feed.next_within(INPUT_PATIENCE))
                        .flatten();
                }
                if progress != before && place.path.is_some() {
                    place.note(batch, &name, progress)?;
                    stored = progress;
                }
                if feed.is_finished {
                    batch.seal();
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
            let known = batch.source(name, &path)?.unwrap_or_default();
            let progress = advanced(
                Source { is_home: known.is_home, ..Source::default() },
                content_hash(bytes.trim_ascii_end()),
            );
            if known == progress {
                summary.already_held += 1;
                return Ok(());
            }
            batch.set_source(name, &path, progress)?;
            let appended = batch.append(name, &bytes)?;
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
                if place.path.as_ref().map(|path| batch.source(&name, path)).transpose()?
                    == Some(None)
                {
                    let claim = place.progress(batch, &name)?;
                    place.note(batch, &name, claim)?;
                }
                summary.session = name;
                while let Some(item) = items.split_off_first() {
                    land(batch, summary, item)?;
                    if batch.is_due(COMMIT_TIME) {
                        return Ok(());
                    }
                }
                batch.seal();
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }
}

/// Reads past the bodies that landed before. `None` if the log no longer starts with them.
fn skip_known(feed: &mut Feed, mut progress: Source, stored: Source) -> Result<Option<Chunk>> {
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
        progress = known.fold(progress, |progress, body| advanced(progress, content_hash(body)));
        chunk.skip((progress.bodies - before) as usize);
    }
    Ok((progress == stored).then_some(chunk))
}
