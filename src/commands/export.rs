//! `bodycut export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bodycut_store::{Body, BodyInfo, Labels, Session};
use serde_json::json;

use super::Global;
use bodycut_calls::calls::Conversation;
use bodycut_calls::output::{self, count, parse_name, size, spell_name};
use bodycut_calls::sd::{SdOutput, is_sd, log_labels, new_header};

#[derive(clap::Args)]
pub struct Export {
    /// The session to write
    #[arg(value_parser = parse_name)]
    session: String,
    /// The file. One that holds other bodies is never replaced
    #[arg(value_name = "OUT.sd")]
    out: PathBuf,
}

impl Export {
    pub fn run(self, global: &Global) -> Result<bool> {
        ensure!(
            is_sd(&self.out),
            "{:?} must end in .sd, which is how other commands know it",
            self.out
        );
        let store = global.store(false)?;
        let mut session = store.session(&self.session)?;
        let (mut header, is_traced) = (new_header(&self.session), session.info().is_traced);
        if is_traced {
            // These mark the bodies as the framework's view, as SkyWalking's own receiver does.
            (header.adapter, header.dialect) =
                ("langsmith-ingest/0.1.0".into(), "langsmith/1".into());
        }
        let mut file = SdOutput::new(&self.out, header)?;
        let mut exporter = Exporter {
            file: &mut file,
            bar: output::progress_bar(None),
            bytes: Vec::new(),
            bodies: 0,
        };
        if is_traced {
            exporter.calls(Conversation::open(session)?)?;
        } else {
            session.check_records()?;
            session.for_each(|session, body| exporter.plain(session, &body))?;
        }
        let Exporter { bodies, .. } = { exporter };
        let landed = file.finish()?;

        let (name, mut out) = (spell_name(&self.session), output::stdout());
        if global.json {
            output::json_line(
                &mut out,
                &json!({"session": name, "bodies": bodies, "landed": landed}),
            )?;
        } else {
            writeln!(out, "{name}: {} in {}", count(bodies, "body"), size(landed))?;
        }
        Ok(out.flush().map(|()| true)?)
    }
}

/// Writes a session's bodies to a file, and counts them.
struct Exporter<'a> {
    file: &'a mut SdOutput,
    bar: indicatif::ProgressBar,
    bytes: Vec<u8>,
    bodies: u64,
}

impl Exporter<'_> {
    fn write(
        &mut self,
        session: &mut Session,
        body: &BodyInfo,
        id: &str,
        labels: &Labels,
    ) -> Result<()> {
        session.read(body, &mut self.bytes)?;
        self.file.cut(&Body { id, labels, bytes: &self.bytes })?;
        self.bar.inc(body.len as u64);
        self.bodies += 1;
        Ok(())
    }

    /// A body from a log gets the labels that cutting the log straight to a file would give it.
    fn plain(&mut self, session: &mut Session, body: &BodyInfo) -> Result<()> {
        let from_log =
            (*body.labels == Labels::new("request", "")).then(|| log_labels(&session.info().name));
        self.write(session, body, &body.id, from_log.as_ref().unwrap_or(&body.labels))
    }

    fn calls(&mut self, conversation: Conversation) -> Result<()> {
        ensure!(
            conversation.report_damage(),
            "some of its calls are damaged, so nothing was written"
        );
        let Conversation { mut session, calls, others, .. } = conversation;
        for call in &calls {
            let Some(traced) = &call.traced else { continue };
            let mut request = log_labels(&session.info().name);
            (request.keys.model, request.keys.call) = (traced.run.model.clone(), call.id.clone());
            let mut response = request.clone();
            request.keys.run =
                traced.tool.as_ref().map_or(&traced.run.trace, |tool| &tool.id).clone();
            (response.role, response.keys.request) = ("response".into(), call.id.clone());
            for (labels, body) in [(request, &call.request), (response, &call.response)] {
                body.iter().try_for_each(|body| {
                    self.write(&mut session, body, &format!("{}:{}", call.id, labels.role), &labels)
                })?;
            }
        }
        others.iter().try_for_each(|body| self.plain(&mut session, body))
    }
}
