//! Cutting inputs into the store, in order.
//!
//! Logs that the store has never seen are [drafted](super::drafting) on other threads, and land many to
//! a commit. Anything else goes through a [`Writer`], and so does the rest of a log whose draft fails.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use bodycut_store::{COMMIT_TIME, Error, Store};

use super::drafting::{Backlog, COMMIT_BYTES, Drafted, Drafting};
use super::input::Input;
use super::progress::Destination;
use super::report::{Counts, Event, Report, Summary};
use super::writer::Writer;

/// How many logs may share a commit.
const MAX_LOGS: usize = 256;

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
    let backlog = Backlog::default();
    let mut cutting = Cutting { store, unsealed: Vec::new(), since: Instant::now(), tell };
    let outcome = std::thread::scope(|scope| {
        let mut jobs: Vec<_> = inputs.into_iter().map(|input| Job::new(input, session)).collect();
        // Of many inputs for one session, only the first can be what starts it.
        let most = if session.is_some() { jobs.len().min(1) } else { jobs.len() };
        let new = cutting.new_logs(&mut jobs[..most])?;
        let logs = new
            .iter()
            .filter_map(|job| Some((job.input.draftable()?.into(), job.input.size().unwrap_or(0))));
        let (_drafting, receivers) = Drafting::start(scope, &backlog, logs.collect());
        for (job, parts) in new.into_iter().zip(receivers) {
            job.parts = Some(parts);
        }
        cutting.cut_all(jobs.into())
    });
    outcome.and(cutting.seal()).map_err(crate::Error::of_file)
}

struct Job<'a> {
    input: Input,
    destination: Destination,
    /// Those of its draft, for as long as that goes well.
    parts: Option<Receiver<Drafted<'a>>>,
    /// Of what has landed.
    counts: Counts,
}

impl Job<'_> {
    fn new(input: Input, session: Option<&str>) -> Self {
        let destination = Destination::new(&input, session);
        Self { input, destination, parts: None, counts: Counts::default() }
    }
}

struct Cutting<'a> {
    store: &'a mut Store,
    /// Inputs are packed many at a time. Each waits here, with its session's size before it.
    unsealed: Vec<(Summary, u64)>,
    /// When work on those began.
    since: Instant,
    tell: &'a mut dyn FnMut(Event),
}

impl Cutting<'_> {
    /// Those that are logs, and whose sessions are not there yet.
    fn new_logs<'a, 'b>(&mut self, jobs: &'a mut [Job<'b>]) -> Result<Vec<&'a mut Job<'b>>> {
        let mut new = Vec::new();
        for jobs in jobs.chunks_mut(MAX_LOGS) {
            self.store.write(|batch| {
                batch.read_ahead(|wanted| {
                    jobs.iter().for_each(|job| job.destination.list_wanted(wanted))
                })?;
                for job in jobs
                    .iter_mut()
                    .filter(|job| job.destination.has_path() && job.input.draftable().is_some())
                {
                    match job.destination.session(batch).and_then(|name| batch.has_session(&name)) {
                        Ok(false) => new.push(job),
                        Err(error) if !error.is_damage() => return Err(error),
                        _ => {}
                    }
                }
                Ok(())
            })?;
        }
        Ok(new)
    }

    fn cut_all(&mut self, mut jobs: VecDeque<Job>) -> Result<()> {
        let drafted = jobs.iter().filter(|job| job.parts.is_some());
        let mut bytes_left: u64 = drafted.filter_map(|job| job.input.size()).sum();
        let mut has_bar = false;
        while let Some(job) = jobs.front() {
            if job.parts.is_none() {
                self.cut_alone(jobs.pop_front().expect("it is there"))?;
                has_bar = false;
                continue;
            }
            if !std::mem::replace(&mut has_bar, true) {
                (self.tell)(Event::Started(Some(bytes_left)));
            }
            let parts = gather(&mut jobs);
            let count = jobs.len();
            bytes_left = bytes_left.saturating_sub(self.land(&mut jobs, parts)?);
            // A log that is still being drafted would be packed piece by piece.
            if jobs.len() < count {
                self.seal()?;
                has_bar = false;
            }
        }
        Ok(())
    }

    /// Lands a part for each of the first jobs in one commit, and takes off those that are done.
    /// Returns how many bytes of their files that was.
    fn land(&mut self, jobs: &mut VecDeque<Job>, parts: Vec<Drafted>) -> Result<u64> {
        let count = parts.len();
        let mut landed = Vec::new();
        let outcome = self.store.write(|batch| {
            batch.read_ahead(|wanted| {
                jobs.iter().take(count).for_each(|job| job.destination.list_wanted(wanted))
            })?;
            for (job, Drafted { part, progress, mut counts, events, is_last, .. }) in
                jobs.iter().zip(parts)
            {
                counts.summary.session = job.destination.session(batch)?;
                let is_ours = batch.add_part(&counts.summary.session, part)?;
                if is_ours {
                    job.destination.note(batch, &counts.summary.session, progress)?;
                }
                landed.push(is_ours.then_some((counts, events, is_last)));
            }
            Ok::<_, Error>(())
        });
        match outcome {
            // Each is tried again by itself, and so costs no other.
            Err(error) if error.is_damage() || matches!(error, Error::Raced) => landed.clear(),
            outcome => outcome?,
        }
        landed.resize_with(count, || None);

        let mut read = 0;
        let mut left = Vec::new();
        for (mut job, landed) in jobs.drain(..count).zip(landed) {
            let Some((counts, events, is_last)) = landed else {
                job.parts = None;
                left.push(job);
                continue;
            };
            for event in events {
                if let Event::Read(bytes) = event {
                    read += bytes;
                }
                (self.tell)(event);
            }
            if is_last {
                self.unsealed.push((counts.finish(), 0));
            } else {
                left.push(Job { counts, ..job });
            }
        }
        left.into_iter().rev().for_each(|job| jobs.push_front(job));
        Ok(read)
    }

    fn cut_alone(&mut self, job: Job) -> Result<()> {
        let name = job.destination.wanted().to_owned();
        match self.write(job) {
            // Damage to one session must not keep other logs out.
            Err(error) if error.downcast_ref().is_some_and(Error::is_damage) => {
                let mut report = Report::new(&name, self.tell);
                report.refuse(format_args!("cannot cut into {name:?}: {error}"));
                let summary = report.counts.finish();
                (self.tell)(Event::Done(summary));
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn write(&mut self, Job { input, destination, mut counts, .. }: Job) -> Result<()> {
        let name = self.store.write(|batch| destination.session(batch))?;
        if self.store.is_seal_due() || self.unsealed.iter().any(|(other, _)| other.session == name)
        {
            self.seal()?;
        }
        let before = if counts.summary.bodies > 0 { 0 } else { self.landed(&[&name])[0] };
        (self.tell)(Event::Started(input.size()));
        counts.summary.session = name;
        let report = Report { counts, tell: self.tell };
        let mut writer = Writer { store: self.store, destination, report };
        writer.cut(input.0)?;
        self.unsealed.push((writer.report.counts.finish(), before));
        Ok(())
    }

    /// The time since the last seal is divided among its inputs by their bytes.
    fn seal(&mut self) -> Result<()> {
        let outcome = self.store.seal();
        let unsealed = std::mem::take(&mut self.unsealed);
        let names: Vec<_> = unsealed.iter().map(|(summary, _)| &*summary.session).collect();
        let sizes = self.landed(&names);
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let wire: u64 = unsealed.iter().map(|(summary, _)| summary.wire + 1).sum();
        for ((mut summary, before), size) in unsealed.into_iter().zip(sizes) {
            summary.took = took.mul_f64((summary.wire + 1) as f64 / wire as f64);
            summary.landed = size.saturating_sub(before);
            (self.tell)(Event::Done(summary));
        }
        Ok(outcome?)
    }

    fn landed(&self, names: &[&str]) -> Vec<u64> {
        let sessions = self.store.sessions_named(names).unwrap_or_default();
        let landed = |name: &&str| {
            sessions
                .iter()
                .find(|session| session.name == *name)
                .map_or(0, |session| session.landed)
        };
        names.iter().map(landed).collect()
    }
}

/// The next part of each of the first jobs. All but the last are their logs' last.
fn gather<'a>(jobs: &mut VecDeque<Job<'a>>) -> Vec<Drafted<'a>> {
    let mut parts = Vec::<Drafted>::new();
    let mut bytes = 0;
    let started = Instant::now();
    for job in jobs.iter_mut().take(MAX_LOGS) {
        let patience = if parts.is_empty() {
            Duration::MAX
        } else {
            COMMIT_TIME.saturating_sub(started.elapsed())
        };
        match job.parts.as_ref().map(|parts| parts.recv_timeout(patience)) {
            Some(Ok(drafted)) => {
                bytes += drafted.part.new_len();
                parts.push(drafted);
            }
            Some(Err(RecvTimeoutError::Timeout)) => break,
            _ => job.parts = None,
        }
        if job.parts.is_none()
            || bytes >= COMMIT_BYTES
            || parts.last().is_some_and(|part| !part.is_last)
        {
            break;
        }
    }
    parts
}
