//! `bodycut export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bodycut_store::{Body, Session};
use serde_json::json;

use super::Global;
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
        let mut file = SdOutput::new(&self.out, new_header(&self.session))?;
        let bodies = export_log(&mut session, &mut file)?;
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
    ensure!(
        bodies == session.info().bodies,
        "some of its records are damaged; `bodycut verify` says more"
    );
    Ok(bodies)
}
