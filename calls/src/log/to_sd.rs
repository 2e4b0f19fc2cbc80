//! Cutting inputs into one `.sd` file.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bodycut_prompt::{BodyKind, Text};
use bodycut_reference::{Body, Labels, Outcome};

use super::input::{Feed, Input, Kind, read_body, unfinished};
use super::report::{Event, Report, Summary};
use crate::sd::{SdOutput, log_labels, new_header};

/// Cuts all `inputs` into the SkyWalking file at `path`, as one session.
pub fn cut_to_sd(
    path: &Path,
    inputs: Vec<Input>,
    session: Option<&str>,
    tell: &mut dyn FnMut(Event),
) -> crate::Result<()> {
    let summary = cut(path, inputs, session, tell).map_err(crate::Error::of_file)?;
    tell(Event::Done(summary));
    Ok(())
}

fn cut(
    path: &Path,
    inputs: Vec<Input>,
    session: Option<&str>,
    tell: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let started = Instant::now();
    let name = session.map(String::from).or(inputs.first().map(Input::name));
    let output = SdOutput::new(path, new_header(name.as_deref().unwrap_or("log")))?;
    let old_size = path.metadata().map_or(0, |file| file.len());
    let mut writer = Writer { report: Report::new(output.session(), tell), output, number: 0 };
    inputs.into_iter().try_for_each(|input| writer.cut(input))?;
    let mut summary = writer.report.counts.finish();
    ensure!(summary.refused == 0 || summary.bodies > 0, "nothing was written to {path:?}");
    summary.landed = writer.output.finish()?.saturating_sub(old_size);
    summary.took = started.elapsed();
    Ok(summary)
}

struct Writer<'a> {
    output: SdOutput,
    report: Report<'a>,
    /// The last id given to a body that had none.
    number: u64,
}

impl Writer<'_> {
    fn cut(&mut self, input: Input) -> Result<()> {
        let mut bytes = Vec::new();
        (self.report.tell)(Event::Started(input.size()));
        match input.0 {
            Kind::Log(path) => {
                let mut feed = Feed::start(path.as_deref())?;
                while let Some(chunk) = feed.next() {
                    for (body, answer) in chunk.bodies() {
                        self.land_line(body)?;
                        if let Some(answer) = answer {
                            let id = format!("{}:response", self.number);
                            let labels = log_labels(self.output.session(), "response");
                            let body = Body { id: &id, labels: &labels, bytes: answer.bytes };
                            self.land(&body, BodyKind::Response)?;
                        }
                    }
                    self.report.finish_chunk(&mut feed, chunk);
                }
            }
            Kind::Files { files, .. } => {
                for file in files {
                    match read_body(&file, &mut bytes) {
                        Err(error) => self.report.refuse(format_args!("{error:#}")),
                        Ok(()) => match unfinished(&file, &bytes) {
                            Some(why) => self.report.leave_pending(why),
                            None => self.land_line(&bytes)?,
                        },
                    }
                    (self.report.tell)(Event::Read(bytes.len() as u64));
                }
            }
            Kind::Sd(mut source) => {
                for (place, id) in source.ids().iter().enumerate() {
                    if self.report.rebuild(&mut source, id, &mut bytes) {
                        self.number += 1;
                        let labels = source.cutter.ledger().entries()[place].labels();
                        self.land(&Body { id, labels: &labels, bytes: &bytes }, kind_of(&labels))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn land_line(&mut self, bytes: &[u8]) -> Result<()> {
        self.number += 1;
        let kind = BodyKind::of(Text::whole(bytes));
        let role = if kind == BodyKind::Response { "response" } else { "request" };
        let labels = log_labels(self.output.session(), role);
        self.land(&Body { id: &self.number.to_string(), labels: &labels, bytes }, kind)
    }

    fn land(&mut self, body: &Body, kind: BodyKind) -> Result<()> {
        match self.output.cut(body)? {
            Outcome::Landed(record) => {
                self.report.count_new(body.bytes, kind, !says_not_json(&record))
            }
            Outcome::Repeat => self.report.counts.summary.already_held += 1,
        }
        Ok(())
    }
}

/// What a SkyWalking file says that a body is.
pub fn kind_of(labels: &Labels) -> BodyKind {
    if labels.role == "response" { BodyKind::Response } else { BodyKind::Request }
}

/// A record names such a reason in its first part. No string before that can hold bare quotes.
fn says_not_json(record: &[u8]) -> bool {
    let parts = memchr::memmem::find(record, br#","parts":["#).map_or(&[][..], |at| &record[at..]);
    parts.starts_with(br#","parts":[{"k":"unknown","text":"the body is not valid "#)
}
