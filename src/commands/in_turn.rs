//! Printing many sessions in order, while other cores work on the next ones.

use std::io::{self, Write};

use anyhow::Result;
use bodycut_store::{SessionInfo, Store};

use super::unless_gone;
use crate::output;

/// A session with more output than this is not gathered in memory. It is printed in its turn.
pub const MAX_GATHERED: usize = 2 << 20;

#[derive(Default)]
struct Gathered {
    text: Vec<u8>,
    is_too_long: bool,
}

impl Write for Gathered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_too_long |= self.text.len() + bytes.len() > MAX_GATHERED;
        if self.is_too_long {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.text.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints what `show` writes for each session, and then gives what it returned to `after`.
/// `is_long` spares the attempt to gather a session that will have too much output.
pub fn print_each<T: Send + Default>(
    store: &Store,
    names: &[String],
    are_named: bool,
    is_long: impl Fn(&SessionInfo) -> bool + Sync,
    show: impl Fn(&Store, &str, &mut dyn Write) -> Result<T> + Sync,
    mut after: impl FnMut(T),
) -> Result<()> {
    let gather = |store: &Store, name: &str| {
        if names.len() == 1
            || store.sessions_named(&[name]).is_ok_and(|found| found.iter().any(&is_long))
        {
            return None;
        }
        let mut gathered = Gathered::default();
        let outcome = show(store, name, &mut gathered);
        (!gathered.is_too_long).then_some((gathered.text, outcome))
    };
    let mut out = output::stdout();
    bodycut_calls::for_each_session(store, names, gather, |name, gathered| {
        let (text, outcome) = gathered.unwrap_or_else(|| (Vec::new(), show(store, name, &mut out)));
        out.write_all(&text)?;
        out.flush()?;
        after(unless_gone(outcome, name, are_named)?);
        Ok(true)
    })
}
