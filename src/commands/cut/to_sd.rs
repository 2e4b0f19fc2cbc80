//! Cutting inputs into one `.sd` file.

use std::path::Path;

use anyhow::{Result, ensure};
use bodycut_reference::{Body, Labels, Outcome};

use super::Summary;
use bodycut_calls::log::input::{Feed, Input, read_body};
use bodycut_calls::output;
use bodycut_calls::sd::{SdOutput, log_labels, new_header};

pub fn cut(path: &Path, inputs: Vec<Input>, session: Option<String>) -> Result<Summary> {
    let name = session.or(inputs.first().map(Input::name)).unwrap_or_else(|| "log".into());
    let output = SdOutput::new(path, new_header(&name))?;
    let old_size = path.metadata().map_or(0, |file| file.len());
    let mut run = Run {
        summary: Summary::new(output.session()),
        labels: log_labels(output.session()),
        output,
        number: 0,
    };
    inputs.into_iter().try_for_each(|input| run.cut(input))?;
    let Run { mut summary, output, .. } = run;
    ensure!(summary.refused == 0 || summary.calls > 0, "nothing was written to {path:?}");
    summary.landed = output.finish()?.saturating_sub(old_size);
    Ok(summary)
}

struct Run {
    output: SdOutput,
    summary: Summary,
    labels: Labels,
    /// The last id given to a body that had none.
    number: u64,
}

impl Run {
    fn cut(&mut self, input: Input) -> Result<()> {
        let mut bytes = Vec::new();
        match input {
            Input::Log(path) => {
                let mut feed = Feed::start(path.as_deref())?;
                while let Some(chunk) = feed.next() {
                    chunk.bodies().try_for_each(|body| self.land(body, None))?;
                    self.summary.finish_chunk(&feed, chunk);
                }
            }
            Input::Files { files, .. } => {
                let bar = output::progress_bar(None);
                for file in files {
                    match read_body(&file, &mut bytes) {
                        Ok(()) => self.land(&bytes, None)?,
                        Err(error) => self.summary.refuse(format_args!("{error:#}")),
                    }
                    bar.inc(bytes.len() as u64);
                }
            }
            Input::Sd(mut source) => {
                for (place, id) in source.ids().iter().enumerate() {
                    if self.summary.rebuild(&mut source, id, &mut bytes) {
                        self.land(
                            &bytes,
                            Some((id, &source.cutter.ledger().entries()[place].labels())),
                        )?;
                    }
                }
            }
        }
        Ok(())
    }

    fn land(&mut self, bytes: &[u8], named: Option<(&str, &Labels)>) -> Result<()> {
        self.number += 1;
        let number = self.number.to_string();
        let (id, labels) = named.unwrap_or((&number, &self.labels));
        match self.output.cut(&Body { id, labels, bytes })? {
            Outcome::Landed(record) => self.summary.count_new(bytes, !says_not_json(&record)),
            Outcome::Repeat => self.summary.already_held += 1,
        }
        Ok(())
    }
}

/// A record names such a reason in its first part. No string before that can hold bare quotes.
fn says_not_json(record: &[u8]) -> bool {
    let parts = memchr::memmem::find(record, br#","parts":["#).map_or(&[][..], |at| &record[at..]);
    parts.starts_with(br#","parts":[{"k":"unknown","text":"the body is not valid "#)
}
