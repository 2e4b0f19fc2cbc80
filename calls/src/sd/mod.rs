//! SkyWalking sessions on disk: reading their files, and writing one safely.

mod export;

use std::io::{BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bodycut_fast::provider_body::Fast;
use bodycut_reference::provider_body::{MAX_SERVED_NESTING, Profile};
use bodycut_reference::{Body, Bytes, Cutter, Labels, Outcome, json, sd};

pub use export::{Exported, export};

use crate::log::input::{decompressed, files_under};
use crate::{Listed, Overview};

/// The most bytes in one file, once decompressed.
const MAX_FILE: u64 = 4 << 30;

/// Whether `path` names an `.sd` file, or the `.sk` skeleton of one.
pub fn is_sd(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("sd") || extension == "sk")
}

/// The labels of a body that came from a log.
pub(crate) fn log_labels(session: &str, role: &str) -> Labels {
    let mut labels = Labels::new(role, ".");
    labels.keys.session = session.into();
    labels
}

pub(crate) fn new_header(session: &str) -> sd::Header {
    sd::Header::new(session, &crate::time::from_seconds(jiff::Timestamp::now().as_second()))
}

/// One session's files, checked and loaded.
pub struct SdSession {
    /// That of its first file.
    pub header: sd::Header,
    pub(crate) first_path: PathBuf,
    /// The bytes of its files.
    landed: u64,
    /// Every record line, repeats too.
    pub records: Vec<Bytes>,
    /// It holds the bodies.
    pub cutter: Fast,
}

impl SdSession {
    /// The session in a file, or in the files under a folder.
    pub fn open(path: &Path) -> crate::Result<Self> {
        Self::read(path).map_err(crate::Error::of_file)
    }

    fn read(path: &Path) -> Result<Self> {
        let paths = if path.is_dir() {
            files_under(path)?.into_iter().filter(|file| is_sd(file)).collect()
        } else {
            vec![path.into()]
        };
        match <[_; 1]>::try_from(Self::all_in(&paths)?) {
            Ok([session]) => Ok(session),
            Err(found) => {
                bail!("{path:?} holds {} sessions of provider bodies, not one", found.len())
            }
        }
    }

    /// The sessions in `paths`. Files of other kinds than provider bodies are passed over.
    pub(crate) fn all_in(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut groups: Vec<Vec<(sd::File, &PathBuf)>> = Vec::new();
        for path in paths {
            let file = read(path).with_context(|| format!("cannot read {path:?}"))?;
            if !file.header.holds_bodies() {
                continue;
            }
            // A second file with the same `seq` starts another session that has the same name.
            let namesake =
                groups.iter_mut().rfind(|group| group[0].0.header.session == file.header.session);
            match namesake
                .filter(|group| group.iter().all(|(other, _)| other.header.seq != file.header.seq))
            {
                Some(group) => group.push((file, path)),
                None => groups.push(vec![(file, path)]),
            }
        }
        groups.into_iter().map(Self::load).collect()
    }

    fn load(mut group: Vec<(sd::File, &PathBuf)>) -> Result<Self> {
        group.sort_by_key(|(file, _)| file.header.seq);
        let (mut files, paths): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let mut cutter = Fast::new(Profile::Served);
        sd::load(&mut files, &mut cutter)?;
        let landed = paths.iter().map(|path| Ok(path.metadata()?.len())).sum::<Result<u64>>()?;
        Ok(Self {
            records: files.iter().flat_map(|file| file.records.clone()).collect(),
            header: files.swap_remove(0).header,
            first_path: paths[0].clone(),
            landed,
            cutter,
        })
    }

    /// Its name and sizes.
    pub fn listed(&self) -> Listed {
        let entries = self.cutter.ledger().entries();
        let written = self.header.at.parse().map_or(0, jiff::Timestamp::as_second);
        let info = bodycut_store::SessionInfo {
            name: self.header.session.clone(),
            bodies: entries.len() as u64,
            wire: entries.iter().map(|entry| entry.len as u64).sum(),
            landed: self.landed,
            updated: written,
            index: Vec::new(),
        };
        let calls = entries.iter().filter(|entry| entry.labels().role == "request").count() as u64;
        Listed { info, overview: Overview { calls, ..Overview::default() } }
    }

    /// Its bodies' ids, in order.
    pub fn ids(&self) -> Vec<String> {
        self.cutter.ledger().entries().iter().map(|entry| entry.id.clone()).collect()
    }

    /// The same bodies, in records that SkyWalking's server takes.
    fn recut(&mut self) -> Result<Fast> {
        let mut cutter = Fast::new(Profile::Served);
        for (place, id) in self.ids().iter().enumerate() {
            let labels = self.cutter.ledger().entries()[place].labels();
            cutter.cut(&Body { id, labels: &labels, bytes: &self.cutter.rebuilt(id)? })?;
        }
        Ok(cutter)
    }

    /// Fails unless `name` is absent or is this session's.
    pub fn check_name(&self, name: Option<&str>) -> crate::Result<()> {
        let own = &self.header.session;
        match name {
            Some(name) if name != own => Err(crate::Error::File(format!(
                "there is no session {name:?}; this file holds {own:?}"
            ))),
            _ => Ok(()),
        }
    }
}

fn read(path: &Path) -> Result<sd::File> {
    let mut bytes = Vec::new();
    decompressed(std::fs::File::open(path)?)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() as u64 <= MAX_FILE, "it is over the limit of 4 GiB");
    Ok(sd::File::parse(&path.file_name().unwrap_or_default().to_string_lossy(), bytes.into())?)
}

/// An `.sd` file in the making. Nothing reaches its path before [`finish`](Self::finish).
pub(crate) struct SdOutput {
    path: PathBuf,
    header: sd::Header,
    cutter: Fast,
    /// How many bodies the file holds already. They must all come again, first and unchanged.
    held: Option<usize>,
    seen: usize,
    /// The file's records were cut again, so it must be written even if it gains none.
    is_recut: bool,
}

impl SdOutput {
    pub fn new(path: &Path, header: sd::Header) -> Result<Self> {
        anyhow::ensure!(!path.is_dir(), "{path:?} is a folder, so no file can be written there");
        let cutter = Fast::new(Profile::Served);
        let mut output =
            Self { path: path.into(), header, cutter, held: None, seen: 0, is_recut: false };
        if path.try_exists()? {
            const LEFT: &str = "the output exists and was left as it is";
            let mut old = SdSession::read(path).context(LEFT)?;
            output.held = Some(old.cutter.ledger().entries().len());
            output.is_recut =
                old.records.iter().any(|line| json::nesting(line) > MAX_SERVED_NESTING + 3);
            output.cutter = if output.is_recut { old.recut().context(LEFT)? } else { old.cutter };
            output.header = old.header;
        }
        Ok(output)
    }

    pub fn session(&self) -> &str {
        &self.header.session
    }

    /// Takes the next body, and returns its record if the file lacked it.
    pub fn cut(&mut self, body: &Body) -> Result<Outcome> {
        let held = self.cutter.ledger().entries().get(self.seen);
        let is_held = held.is_some();
        let is_in_place = held.is_none_or(|held| held.id == body.id);
        let outcome = match self.cutter.cut(body) {
            Ok(outcome) if is_in_place => outcome,
            Ok(_) | Err(bodycut_reference::Error::Conflict { .. }) if is_held => {
                return Err(self.holds_other_bodies());
            }
            other => other?,
        };
        self.seen += usize::from(is_held || outcome != Outcome::Repeat);
        Ok(outcome)
    }

    /// Puts the file in place durably, unless it is there already, and returns its size.
    pub fn finish(self) -> Result<u64> {
        if Some(self.seen) < self.held {
            return Err(self.holds_other_bodies());
        }
        if Some(self.seen) > self.held || self.is_recut {
            self.write().with_context(|| format!("cannot write {:?}", self.path))?;
        }
        Ok(self.path.metadata()?.len())
    }

    fn write(&self) -> Result<()> {
        let folder = self
            .path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".bodycut-").tempfile_in(folder)?;
        let mut writer =
            sd::Writer::new(BufWriter::with_capacity(1 << 20, draft.as_file()), &self.header)?;
        self.cutter.ledger().entries().iter().try_for_each(|entry| writer.write(&entry.record))?;
        writer.finish()?.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        if self.held.is_some() {
            draft.persist(&self.path)
        } else {
            draft.persist_noclobber(&self.path)
        }?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    }

    fn holds_other_bodies(&self) -> anyhow::Error {
        anyhow::anyhow!(
            "{:?} holds other bodies and was left as it is; write to another file",
            self.path
        )
    }
}
