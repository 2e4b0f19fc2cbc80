//! Carrying out a script's faults, and what must hold after each.

use bodycut_reference::Bytes;
use bodycut_reference::provider_body::Reference;

use super::{Judge, Verdict, refused};
use crate::kit::subject::answer;
use crate::kit::{Answer, Fault, Invariant, Request};

impl Judge<'_> {
    pub(super) fn fault(&mut self, fault: Fault) -> Verdict {
        let mut records: Vec<_> = self.model.iter().map(|held| held.record.clone()).collect();
        if records.is_empty() {
            return Ok(());
        }
        let starts = (1..records.len()).filter(|&at| self.model[at].starts_file);
        let bounds: Vec<_> = [0].into_iter().chain(starts).chain([records.len()]).collect();
        match fault {
            Fault::Restart => {}
            Fault::Redeliver { record } => {
                let at = usize::from(record) % records.len();
                let what = format!("adding {:?} again", self.model[at].id);
                self.met_refusals = true;
                return self.expect(
                    Invariant::RepeatLandsNothing,
                    &what,
                    Request::Add(&records[at]),
                    &Answer::Repeat,
                );
            }
            Fault::CutShort { keep } => {
                return self.cut_short(bounds[bounds.len() - 2], keep as usize);
            }
            Fault::Flip { record, byte, bit } => {
                let at = usize::from(record) % records.len();
                let mut flipped = records[at].to_vec();
                flipped[byte as usize % records[at].len()] ^= 1 << (bit % 8);
                records[at] = flipped.into();
                self.read_damaged(&records, at, at + 1)?;
            }
            Fault::LoseFile { file } => {
                let file = usize::from(file) % (bounds.len() - 1);
                records.drain(bounds[file]..bounds[file + 1]);
                self.read_damaged(&records, bounds[file], bounds[file])?;
            }
        }
        self.restart()
    }

    fn cut_short(&mut self, file_start: usize, keep: usize) -> Verdict {
        let file: Vec<_> =
            self.model[file_start..].iter().map(|held| held.record.clone()).collect();
        let mut keep = keep % file.iter().map(Bytes::len).sum::<usize>();
        let mut whole = 0;
        while keep >= file[whole].len() {
            keep -= file[whole].len();
            whole += 1;
        }
        let lost = self.model.split_off(file_start + whole);
        self.places.retain(|_, place| *place < self.model.len());
        self.reader = self.standard.level.reader();
        self.writer = Reference::new(self.standard.profile);
        for held in &self.model {
            answer(&mut *self.reader, Request::Add(&held.record));
            answer(&mut self.writer, Request::Add(&held.record));
        }
        self.restart()?;
        self.met_refusals = true;
        let what = format!("adding the first {keep} bytes of the record of {:?}", lost[0].id);
        self.expect(
            Invariant::DamageIsSafe,
            &what,
            Request::Add(&file[whole].slice(..keep)),
            &refused("damaged"),
        )?;
        self.expect(
            Invariant::ErrorChangesNothing,
            "rebuilding it",
            Request::Rebuild(&lost[0].id),
            &refused("not_found"),
        )
    }

    /// Bodies before `first_bad` must read. Any other may be refused, but never be wrong.
    fn read_damaged(&mut self, records: &[Bytes], first_bad: usize, bad_end: usize) -> Verdict {
        self.open()?;
        for record in records {
            self.ask(Request::Add(record))?;
        }
        // Only its file protects the id of a provider_body/1 record, so a flip can rename a body.
        let renamed = self.model[first_bad..bad_end]
            .first()
            .filter(|_| self.standard.level.is_provider_body())
            .map(|held| held.rebuilt.clone());
        for (at, held) in self.model.clone().iter().enumerate() {
            let got = self.ask(Request::Rebuild(&held.id))?;
            if at < first_bad
                || !matches!(got, Answer::Refused(_)) && Some(&got) != renamed.as_ref()
            {
                self.same(
                    Invariant::DamageIsSafe,
                    &format!("rebuilding {:?} amid damage", held.id),
                    &held.rebuilt,
                    &got,
                )?;
            }
        }
        Ok(())
    }
}
