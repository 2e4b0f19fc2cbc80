//! Finding out what the inputs of `cut` are: logs, files that are one body each, or `.sd` sessions.

mod feed;
mod framing;
mod har;
mod splitter;
mod unpack;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bodycut_prompt::Json;
use bodycut_reference::MAX_BODY;

pub use feed::Feed;
pub use splitter::{Answer, Chunk, Notice};
pub use unpack::{decompressed, text};

use crate::sd::{SdSession, is_sd};

/// Something that becomes one session.
pub struct Input(pub(super) Kind);

pub enum Kind {
    /// Many bodies in one stream. `None` is stdin.
    Log(Option<PathBuf>),
    /// Files of one body each, in order, and the path that their session is named after.
    Files {
        root: PathBuf,
        files: Vec<PathBuf>,
    },
    Sd(Box<SdSession>),
}

impl Input {
    /// Checks that every argument can be read, before anything lands. `store` is never an input.
    pub fn discover(arguments: &[PathBuf], store: Option<&Path>) -> crate::Result<Vec<Self>> {
        let kinds = Self::kinds(arguments, store).map_err(crate::Error::of_file)?;
        Ok(kinds.into_iter().map(Self).collect())
    }

    fn kinds(arguments: &[PathBuf], store: Option<&Path>) -> Result<Vec<Kind>> {
        let mut inputs = Vec::new();
        let mut sd_files = Vec::new();
        for path in arguments {
            let mut add = || -> Result<()> {
                ensure!(!is_part_of(store, path), "it is the store itself");
                if path.as_os_str() == "-" {
                    inputs.push(Kind::Log(None));
                } else if path.metadata()?.is_dir() {
                    Self::add_folder(path, store, &mut inputs)?;
                } else if bodycut_store::is_store(path) {
                    bail!(
                        "it is a store; `bodycut --store {} copy TO` copies its sessions",
                        path.display()
                    );
                } else if is_sd(path) {
                    sd_files.push(path.clone());
                } else if path.is_file() && splitter::is_one_body(path)? {
                    inputs.push(Kind::Files { root: path.clone(), files: vec![path.clone()] });
                } else {
                    inputs.push(Kind::Log(Some(path.clone())));
                }
                Ok(())
            };
            add().with_context(|| format!("cannot cut {path:?}"))?;
        }
        let sessions = SdSession::all_in(&sd_files)?;
        ensure!(
            sd_files.is_empty() || !sessions.is_empty(),
            "{:?} holds no provider bodies",
            sd_files[0]
        );
        inputs.extend(sessions.into_iter().map(|session| Kind::Sd(session.into())));
        Ok(inputs)
    }

    fn add_folder(folder: &Path, store: Option<&Path>, inputs: &mut Vec<Kind>) -> Result<()> {
        let mut files = files_under(folder)?;
        files.retain(|file| !is_part_of(store, file));
        ensure!(!files.is_empty(), "it has no files");
        if let Some(other) = files.iter().find(|file| bodycut_store::is_store(file)) {
            bail!("{other:?} in it is a store; `bodycut copy` copies a store's sessions");
        }
        let sd_files: Vec<_> = files.extract_if(.., |file| is_sd(file)).collect();
        let logs: Vec<_> = files.extract_if(.., |file| is_log(file)).collect();
        if !files.is_empty() {
            inputs.push(Kind::Files { root: folder.into(), files });
        }
        inputs.extend(logs.into_iter().map(|log| Kind::Log(Some(log))));
        inputs.extend(
            SdSession::all_in(&sd_files)?.into_iter().map(|session| Kind::Sd(session.into())),
        );
        Ok(())
    }

    /// Files that go to one session anyway can share their commits.
    pub(super) fn merge_files(inputs: Vec<Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for input in inputs {
            match (merged.last_mut(), input) {
                (Some(Self(Kind::Files { files, .. })), Self(Kind::Files { files: more, .. })) => {
                    files.extend(more);
                }
                (_, input) => merged.push(input),
            }
        }
        merged
    }

    /// Its bytes on the disk, if it is one log.
    pub(super) fn size(&self) -> Option<u64> {
        let Kind::Log(Some(path)) = &self.0 else { return None };
        path.metadata().ok().map(|file| file.len()).filter(|&len| len > 0)
    }

    /// Its path, if it is a log that has one. An archive has responses too, which a draft does not take.
    pub(super) fn draftable(&self) -> Option<&Path> {
        let Kind::Log(Some(path)) = &self.0 else { return None };
        (!is_named_har(path)).then_some(path)
    }

    /// The name that its session has, unless another path has taken it.
    pub(super) fn name(&self) -> String {
        let name = match &self.0 {
            Kind::Log(None) => return "stdin".into(),
            Kind::Sd(session) => return session.header.session.clone(),
            Kind::Files { root, .. } if root.is_dir() => {
                root.canonicalize().ok().and_then(|root| Some(root.file_name()?.to_owned()))
            }
            Kind::Log(Some(path)) | Kind::Files { root: path, .. } => {
                uncompressed_name(path).file_stem().map(Into::into)
            }
        };
        name.map_or("log".into(), |name| name.to_string_lossy().into_owned())
    }

    /// The path by which a store knows it again. A pipe has none, and always appends.
    pub(super) fn identity(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Kind::Log(path) => identity(path.as_ref().filter(|path| {
                path.is_file() && !path.starts_with("/dev/fd") && *path != Path::new("/dev/stdin")
            })?),
            Kind::Files { root, .. } => identity(root),
            // Retention changes the extension.
            Kind::Sd(session) => identity(&session.first_path)
                .map(|path| path[..path.len().saturating_sub(2)].into()),
        }
    }
}

pub fn identity(path: &Path) -> Option<Vec<u8>> {
    Some(path.canonicalize().ok()?.into_os_string().into_encoded_bytes())
}

/// Whether `path` is the store's file, or one that SQLite keeps beside it.
fn is_part_of(store: Option<&Path>, path: &Path) -> bool {
    let Some(store) = store else { return false };
    let is_named_so = store
        .file_name()
        .zip(path.file_name())
        .is_some_and(|(store, name)| name.as_encoded_bytes().starts_with(store.as_encoded_bytes()));
    is_named_so
        && identity(store).zip(identity(path)).is_some_and(|(store, path)| {
            matches!(path.strip_prefix(&*store), Some(b"" | b"-wal" | b"-shm" | b"-journal"))
        })
}

/// All files under `folder` that are not hidden, with `2` sorted before `10`.
pub fn files_under(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let walk = walkdir::WalkDir::new(folder).follow_links(true).min_depth(1);
    let walk = walk.sort_by(|a, b| alphanumeric_sort::compare_os_str(a.file_name(), b.file_name()));
    let entries = walk
        .into_iter()
        .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let entries = entries.collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(entries
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
        .collect())
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz" || extension == "zst")
}

fn uncompressed_name(path: &Path) -> &Path {
    path.file_stem().filter(|_| is_compressed(path)).map_or(path, Path::new)
}

/// The extension in lower case, looking past that of compression.
fn kind(path: &Path) -> String {
    uncompressed_name(path).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn is_named_har(path: &Path) -> bool {
    matches!(&*kind(path), "har" | "zhar")
}

/// Whether a file in a folder is a log, also a rotated one, rather than one body. A HAR is known by
/// its content too, since its headers must never land.
fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut suffixes = name.split('.').skip(1).filter_map(|suffix| suffix.split('-').next());
    let is_named_log = suffixes.any(|word| matches!(word, "jsonl" | "ndjson" | "log"));
    if is_named_log && kind(path) != "json" || is_named_har(path) {
        return true;
    }
    let mut head = Vec::new();
    if let Ok(text) = File::open(path).and_then(text) {
        text.take(framing::HAR_HEAD as u64).read_to_end(&mut head).ok();
    }
    framing::holds_har(&head)
}

/// Why a file that is one body seems to be still being written, if it does.
pub fn unfinished(path: &Path, bytes: &[u8]) -> Option<String> {
    let json = Json::new(bytes);
    if bytes.is_empty() && kind(path) == "json" {
        return Some(format!("{path:?} is empty"));
    }
    let is_open = (json.is_object() || json.is_array())
        && bodycut_prompt::Extent::default().feed(json.bytes()).is_none();
    is_open.then(|| format!("{path:?} is not complete JSON"))
}

/// Replaces the contents of `bytes` with a file that is one body. Only `.gz` and `.zst` are undone.
pub fn read_body(path: &Path, bytes: &mut Vec<u8>) -> Result<()> {
    let mut read = || {
        let file = File::open(path)?;
        let is_too_long = !is_compressed(path) && file.metadata()?.len() > MAX_BODY as u64;
        let reader = if is_compressed(path) { decompressed(file)? } else { Box::new(file) };
        bytes.clear();
        ensure!(
            !is_too_long && reader.take(MAX_BODY as u64 + 1).read_to_end(bytes)? <= MAX_BODY,
            "it is over the limit of 256 MiB"
        );
        // It could hold a HAR, headers and all.
        framing::refuse_archive(bytes)
    };
    read().with_context(|| format!("{path:?} was not cut"))
}
