//! Finding out what the inputs of `cut` are: logs, files that are one body each, or `.sd` sessions.

mod feed;
mod framing;
mod har;
mod splitter;

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bodycut_reference::MAX_BODY;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub use feed::Feed;
pub use splitter::{Chunk, Notice};

use crate::sd::{SdSession, is_sd};

/// Something that becomes one session.
pub enum Input {
    /// Many bodies in one stream. `None` is stdin.
    Log(Option<PathBuf>),
    /// Files of one body each, in order, and the path that their session is named after.
    Files {
        home: PathBuf,
        files: Vec<PathBuf>,
    },
    Sd(Box<SdSession>),
}

impl Input {
    /// Checks that every argument can be read, before anything lands. `store` is never an input.
    pub fn discover(arguments: &[PathBuf], store: &Path) -> Result<Vec<Self>> {
        let (mut inputs, mut sd_files) = (Vec::new(), Vec::new());
        for path in arguments {
            let mut add = || -> Result<()> {
                ensure!(!is_part_of(store, path), "it is the store itself");
                if path.as_os_str() == "-" {
                    inputs.push(Self::Log(None));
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
                    inputs.push(Self::Files { home: path.clone(), files: vec![path.clone()] });
                } else {
                    inputs.push(Self::Log(Some(path.clone())));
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
        inputs.extend(sessions.into_iter().map(|session| Self::Sd(session.into())));
        Ok(inputs)
    }

    fn add_folder(folder: &Path, store: &Path, inputs: &mut Vec<Self>) -> Result<()> {
        let mut files = files_under(folder)?;
        files.retain(|file| !is_part_of(store, file));
        ensure!(!files.is_empty(), "it has no files");
        if let Some(other) = files.iter().find(|file| bodycut_store::is_store(file)) {
            bail!("{other:?} in it is a store; `bodycut copy` copies a store's sessions");
        }
        let sd_files: Vec<_> = files.extract_if(.., |file| is_sd(file)).collect();
        let logs: Vec<_> = files.extract_if(.., |file| is_log(file)).collect();
        inputs.extend((!files.is_empty()).then(|| Self::Files { home: folder.into(), files }));
        inputs.extend(logs.into_iter().map(|log| Self::Log(Some(log))));
        inputs.extend(
            SdSession::all_in(&sd_files)?.into_iter().map(|session| Self::Sd(session.into())),
        );
        Ok(())
    }

    /// The name that its session has, unless another path has taken it.
    pub fn name(&self) -> String {
        let name = match self {
            Self::Log(None) => return "stdin".into(),
            Self::Sd(session) => return session.header.session.clone(),
            Self::Files { home, .. } if home.is_dir() => {
                home.canonicalize().ok().and_then(|home| Some(home.file_name()?.to_owned()))
            }
            Self::Log(Some(path)) | Self::Files { home: path, .. } => {
                uncompressed_name(path).file_stem().map(Into::into)
            }
        };
        name.map_or("log".into(), |name| name.to_string_lossy().into_owned())
    }

    /// The path by which a store knows it again. A pipe has none, and always appends.
    pub fn identity(&self) -> Option<Vec<u8>> {
        match self {
            Self::Log(path) => identity(path.as_ref().filter(|path| {
                path.is_file() && !path.starts_with("/dev/fd") && *path != Path::new("/dev/stdin")
            })?),
            Self::Files { home, .. } => identity(home),
            // Retention changes the extension.
            Self::Sd(session) => identity(&session.first_path)
                .map(|path| path[..path.len().saturating_sub(2)].into()),
        }
    }
}

pub fn identity(path: &Path) -> Option<Vec<u8>> {
    Some(path.canonicalize().ok()?.into_os_string().into_encoded_bytes())
}

/// Whether `path` is the store's file, or one that SQLite keeps beside it.
fn is_part_of(store: &Path, path: &Path) -> bool {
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
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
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

/// Whether a file in a folder is a log, also a rotated one, rather than one body. A HAR is known by
/// its content too, since its headers must never land.
fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut head = Vec::new();
    name.split('.')
        .skip(1)
        .filter_map(|suffix| suffix.split('-').next())
        .any(|word| matches!(word, "jsonl" | "ndjson" | "log"))
        && kind(path) != "json"
        || kind(path) == "har"
        || File::open(path)
            .and_then(text)
            .and_then(|text| text.take(256).read_to_end(&mut head))
            .is_ok()
            && framing::is_har(&head)
}

/// What `raw` holds, out of its zstd or gzip wrapper if it has one.
pub fn decompressed(mut raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut magic = Vec::new();
    raw.by_ref().take(4).read_to_end(&mut magic)?;
    let raw = Cursor::new(magic.clone()).chain(raw);
    Ok(match magic[..] {
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(raw)?;
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(BufReader::new(raw))),
        _ => Box::new(raw),
    })
}

/// What `raw` holds as UTF-8 with no byte order mark. Bytes that are not UTF-16 pass unchanged.
pub fn text(raw: impl Read + Send + 'static) -> io::Result<impl Read + Send> {
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(decompressed(raw)?))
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
        Ok(())
    };
    read().with_context(|| format!("{path:?} was not cut"))
}
