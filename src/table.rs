//! Rows for people, or with `--json` one object per line for programs.

use std::io::{self, BufWriter, Write};

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

use crate::output::{harmless, json_line, stdout};

/// A longer table is printed in several, so that memory stays bounded.
const MAX_ROWS: usize = 10_000;
/// A longer cell would widen its whole column, so its row is a table of its own.
const MAX_WIDTH: usize = 100;

pub struct Table<W = BufWriter<io::StdoutLock<'static>>> {
    out: W,
    /// A heading that starts with `>` is of a column aligned to the right. `None` for JSON.
    headings: Option<Vec<&'static str>>,
    rows: Vec<Vec<String>>,
    has_headings: bool,
}

impl Table {
    pub fn new(json: bool, headings: &[&'static str]) -> Self {
        Self::writing_to(stdout(), json, headings)
    }
}

impl<W: Write> Table<W> {
    pub fn writing_to(out: W, json: bool, headings: &[&'static str]) -> Self {
        let headings = if json { None } else { Some(headings.into()) };
        Self { out, headings, rows: Vec::new(), has_headings: false }
    }

    pub fn row(
        &mut self,
        object: &impl Serialize,
        cells: impl FnOnce() -> Vec<String>,
    ) -> io::Result<()> {
        if self.headings.is_none() {
            return json_line(&mut self.out, object);
        }
        let cells: Vec<_> =
            cells().iter().map(|cell| harmless(cell).replace(['\n', '\t'], " ")).collect();
        let is_wide = cells.iter().rev().skip(1).any(|cell| cell.len() > MAX_WIDTH);
        if is_wide {
            self.print()?;
        }
        self.rows.push(cells);
        if is_wide || self.rows.len() == MAX_ROWS { self.print() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.print()?;
        self.out.flush()
    }

    fn print(&mut self) -> io::Result<()> {
        let Some(headings) = &self.headings else { return Ok(()) };
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.add_row(headings.iter().map(|heading| heading.trim_start_matches('>')));
        table.add_rows(self.rows.drain(..));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        for line in table.lines().skip(usize::from(self.has_headings)) {
            writeln!(self.out, "{}", line.trim_end())?;
        }
        self.has_headings = true;
        Ok(())
    }
}
