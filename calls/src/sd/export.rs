//! Writing a stored session as a SkyWalking file.

use std::path::Path;

use anyhow::{Result, ensure};
use bodycut_store::{Body, BodyInfo, Labels};

use super::{SdOutput, log_labels, new_header};
use crate::{Call, Calls, View};

/// What [`export`] has written.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Exported {
    /// How many bodies the file holds.
    pub bodies: u64,
    /// Its size.
    pub landed: u64,
}

/// Writes a session to the file at `path`, and gives `progress` the length of each body. A file that
/// holds other bodies is never replaced.
pub fn export(
    calls: Calls,
    path: &Path,
    progress: &mut dyn FnMut(usize),
) -> crate::Result<Exported> {
    write(calls, path, progress).map_err(crate::Error::of_file)
}

fn write(mut calls: Calls, path: &Path, progress: &mut dyn FnMut(usize)) -> Result<Exported> {
    if let Some(damage) = calls.damage().first() {
        anyhow::bail!("{damage}, so nothing was written");
    }
    let name = calls.info().name.clone();
    let mut header = new_header(&name);
    if calls.is_traced() {
        // These mark the bodies as the framework's view, as SkyWalking's own receiver does.
        header.adapter = "langsmith-ingest/0.1.0".into();
        header.dialect = "langsmith/1".into();
    }
    let mut file = SdOutput::new(path, header)?;

    // A log keeps its order, and any other source's calls come before it.
    let mut bodies = 0;
    let mut bytes = Vec::new();
    let mut cut = |calls: &mut Calls, body: &BodyInfo, id: &str, labels: &Labels| -> Result<()> {
        calls.session().read(body, &mut bytes)?;
        file.cut(&Body { id, labels, bytes: &bytes })?;
        progress(body.len);
        bodies += 1;
        Ok(())
    };
    for index in 0..calls.len() {
        if calls.entries[index].known.is_none() {
            continue;
        }
        let call = calls.get(index)?;
        for (body, role) in calls.bodies(index)?.into_iter().zip(["request", "response"]) {
            if let Some(body) = body {
                let id = format!("{}:{role}", call.id);
                cut(&mut calls, &body, &id, &call_labels(&name, &call, role))?;
            }
        }
    }
    for (key, role) in calls.logged() {
        let body = calls.session().body(key)?;
        // What came from a SkyWalking file keeps its labels. All else gets those that cutting a log
        // straight to a file would give it.
        let labels = if body.labels.keys == Default::default() && body.labels.src != "." {
            let is_response = role.unwrap_or_else(|| calls.stray_role(&body)) == "response";
            log_labels(&name, if is_response { "response" } else { "request" })
        } else {
            Labels::clone(&body.labels)
        };
        cut(&mut calls, &body, &body.id, &labels)?;
    }
    ensure!(calls.damage().is_empty(), "some of its calls are damaged, so nothing was written");
    Ok(Exported { bodies, landed: file.finish()? })
}

fn call_labels(session: &str, call: &Call, role: &str) -> Labels {
    let mut labels = log_labels(session, role);
    labels.keys.model.clone_from(&call.model);
    labels.keys.call.clone_from(&call.id);
    if role == "response" {
        labels.keys.request.clone_from(&call.id);
    } else if call.view == View::Framework {
        labels.keys.run.clone_from(call.parent.as_ref().map_or(&call.trace, |tool| &tool.id));
    }
    labels
}
