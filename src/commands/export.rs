//! `bodycut export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bodycut_calls::Calls;
use bodycut_calls::names::escape;
use bodycut_calls::sd::{self, Exported, is_sd};
use serde_json::json;

use super::Global;
use crate::output::{self, count, parse_name, size};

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
        let calls = Calls::open(store.session(&self.session)?)?;
        let bar = output::progress_bar(None);
        let Exported { bodies, landed } =
            sd::export(calls, &self.out, &mut |len| bar.inc(len as u64))?;
        drop(bar);

        let name = escape(&self.session);
        let mut out = output::stdout();
        if global.json {
            output::json_line(
                &mut out,
                &json!({"session": name, "bodies": bodies, "landed": landed}),
            )?;
        } else {
            writeln!(out, "{name}: {} in {}", count(bodies, "body"), size(landed))?;
        }
        out.flush()?;
        Ok(true)
    }
}
