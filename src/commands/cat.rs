//! `bodycut cat`.

use std::fs::File;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bodycut_calls::names::escape;
use bodycut_calls::{Calls, Content, find_part, for_each_body};
use bodycut_reference::Cutter;
use bodycut_store::{BodyError, Error, Session};
use serde_json::json;

use super::filter::Filters;
use super::{Global, report_damage, unless_gone};
use crate::output::{self, parse_name};
use bodycut_calls::sd::SdSession;

#[derive(clap::Args)]
pub struct Cat {
    /// Without it, every session in turn
    #[arg(value_parser = parse_name)]
    session: Option<String>,
    /// Print only this body, with nothing added. A call's are CALL:request and CALL:response
    #[arg(value_parser = parse_name)]
    id: Option<String>,
}

impl Cat {
    pub fn run(self, global: &Global) -> Result<bool> {
        let mut printer = Printer::new(self.id.is_none(), global.json)?;
        if let Some(session) = global.sd_session()? {
            self.print_sd(session, &mut printer)?;
        } else {
            let store = global.store(false)?;
            let named = self.session.as_slice();
            for name in Filters::default().choose(&store, named, &mut printer.is_whole)? {
                printer.session = escape(&name);
                let outcome = match store.session(&name) {
                    Ok(session) => self.print_stored(session, &mut printer),
                    Err(damage) if damage.is_damage() => {
                        output::say(format_args!("session {name:?}: {damage}"));
                        printer.is_whole = false;
                        continue;
                    }
                    Err(error) => Err(error.into()),
                };
                unless_gone(outcome, &name, !named.is_empty())?;
            }
        }
        printer.out.flush()?;
        Ok(printer.is_whole)
    }

    fn print_sd(&self, mut session: SdSession, printer: &mut Printer) -> Result<()> {
        session.check_name(self.session.as_deref())?;
        printer.session = escape(&session.listed().info.name);
        let mut bytes = Vec::new();
        for id in self.id.clone().map_or_else(|| session.ids(), |id| vec![id]) {
            let rebuilt = session.cutter.rebuild(&id, &mut bytes);
            printer.print(&id, rebuilt.map(|()| vec![&*bytes]).map_err(Error::Body))?;
        }
        Ok(())
    }

    fn print_stored(&self, mut session: Session, printer: &mut Printer) -> Result<()> {
        let Some(id) = &self.id else {
            let damage = for_each_body(session, |session, body| {
                printer.print(&body.id, session.pieces(body))
            })?;
            printer.is_whole &= report_damage(&damage);
            return Ok(());
        };
        match find_part(&mut session, id) {
            Err(bodycut_calls::Error::Store(missing @ Error::Body(BodyError::NotFound { .. }))) => {
                let mut calls = Calls::open(session)?;
                match calls.find_part(id) {
                    Ok(content) => {
                        if let Content::Body(body) = &content {
                            output::say(format_args!("{} is {}", escape(id), escape(&body.id)));
                        }
                        printer.print_content(calls.session(), id, content)
                    }
                    Err(ambiguous @ bodycut_calls::Error::Ambiguous(_)) => Err(ambiguous.into()),
                    Err(_) => anyhow::bail!(
                        "{missing}; a call's bodies are CALL:request and CALL:response, and `ls SESSION --all` lists every id"
                    ),
                }
            }
            content => printer.print_content(&mut session, id, content?),
        }
    }
}

struct Printer {
    out: io::BufWriter<File>,
    is_terminal: bool,
    ends_lines: bool,
    is_json: bool,
    /// The name of the session that is being printed.
    session: String,
    /// No body has been left out.
    is_whole: bool,
}

impl Printer {
    fn new(ends_lines: bool, is_json: bool) -> io::Result<Self> {
        // `Stdout` itself would search every body for line feeds.
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_terminal = out.is_terminal();
        Ok(Self {
            out: io::BufWriter::with_capacity(64 << 10, out),
            is_terminal,
            ends_lines,
            is_json,
            session: String::new(),
            is_whole: true,
        })
    }

    fn print_content(&mut self, session: &mut Session, id: &str, content: Content) -> Result<()> {
        match content {
            Content::Body(body) => self.print(&body.id, session.pieces(&body)),
            Content::Bytes(bytes) => self.print(id, Ok(vec![&bytes])),
        }
    }

    /// Prints a body from its pieces. One that cannot be read is reported, and costs no other.
    fn print(&mut self, id: &str, body: Result<Vec<&[u8]>, Error>) -> Result<()> {
        let mut pieces = match body {
            Err(Error::Body(error)) => {
                output::say(error);
                self.is_whole = false;
                return Ok(());
            }
            other => other?,
        };
        if self.is_json {
            let mut line = json!({"session": self.session, "id": escape(id)});
            match String::from_utf8(pieces.concat()) {
                Ok(text) => line["text"] = text.into(),
                Err(error) => line["base64"] = BASE64_STANDARD.encode(error.as_bytes()).into(),
            }
            return Ok(output::json_line(&mut self.out, &line)?);
        } else if self.ends_lines {
            pieces.push(b"\n");
        }
        if self.is_terminal {
            return Ok(self.out.write_all(
                output::harmless(&String::from_utf8_lossy(&pieces.concat())).as_bytes(),
            )?);
        }
        let mut slices: Vec<_> =
            pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.out.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }
}
