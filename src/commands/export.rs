//! `bodycut export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bodycut_store::{Body, Session};
use serde_json::json;

use super::Global;
use crate::conversation::Conversation;
use crate::output::{self, count, parse_name, size, spell_name};
use crate::sd_file::{SdOutput, is_sd, log_labels, new_header};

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
        let bodies = if is_traced {
            export_calls(Conversation::open(session)?, &mut file)
        } else {
            export_log(&mut session, &mut file)
        }?;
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

fn export_log(session: &mut Session, file: &mut SdOutput) -> Result<u64> {
    let (from_log, mut bytes, mut bodies) = (log_labels(&session.info().name), Vec::new(), 0);
    let bar = output::progress_bar(Some(session.info().wire));
    session.for_each(|session, body| {
        session.read(&body, &mut bytes)?;
        let is_from_log = *body.labels == *Body::request("", b"").labels;
        file.cut(&Body {
            id: &body.id,
            labels: if is_from_log { &from_log } else { &body.labels },
            bytes: &bytes,
        })?;
        bar.inc(bytes.len() as u64);
        bodies += 1;
        anyhow::Ok(())
    })?;
    session.check_records()?;
    Ok(bodies)
}

fn export_calls(conversation: Conversation, file: &mut SdOutput) -> Result<u64> {
    ensure!(conversation.report_damage(), "some of its calls are damaged, so nothing was written");
    let (Conversation { mut session, calls, .. }, mut bytes, mut bodies) =
        (conversation, Vec::new(), 0);
    for call in &calls {
        let Some(traced) = &call.traced else { continue };
        let mut request = log_labels(&session.info().name);
        (request.keys.model, request.keys.call) = (traced.run.model.clone(), call.id.clone());
        let mut response = request.clone();
        request.keys.run = traced.tool.as_ref().map_or(&traced.run.trace, |tool| &tool.id).clone();
        (response.role, response.keys.request) = ("response".into(), call.id.clone());
        for (labels, body) in [(request, &call.request), (response, &call.response)] {
            let Some(body) = body else { continue };
            session.read(body, &mut bytes)?;
            file.cut(&Body {
                id: &format!("{}:{}", call.id, labels.role),
                labels: &labels,
                bytes: &bytes,
            })?;
            bodies += 1;
        }
    }
    Ok(bodies)
}
