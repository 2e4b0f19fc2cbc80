//! `sd/1`, the file that holds `provider_body/1` records: a header, the records, a closing line.
//!
//! ```
//! use bodycut_reference::{Body, Cutter, Outcome, provider_body::Reference, sd};
//!
//! let mut writer = sd::Writer::new(Vec::new(), &sd::Header::new("chat", "2027-01-01T00:00:00Z"))?;
//! if let Outcome::Landed(record) = Reference::default().cut(&Body::request("1", b"{}"))? {
//!     writer.write(&record)?;
//! }
//! let file = sd::File::parse("chat.sd", writer.finish()?.into())?;
//!
//! let mut reader = Reference::default();
//! sd::load(&mut [file], &mut reader)?;
//! assert_eq!(reader.rebuilt("1")?, b"{}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::io::{self, Write};

use serde::{Deserialize, Deserializer};
use sha2::{Digest as _, Sha256};

use crate::json::Spelling;
use crate::{Bytes, Cutter, Digest, Error};

const KIND: &str = "provider_body";
const CLOSING: &[u8] = br#"{"t":"end"#;

/// A file's first line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Header {
    #[serde(deserialize_with = "or_default")]
    h: i64,
    #[serde(deserialize_with = "or_default")]
    schema: String,
    /// Orders the files of a session.
    #[serde(deserialize_with = "or_default")]
    pub seq: i64,
    /// When the file was written, in RFC 3339.
    #[serde(deserialize_with = "or_default")]
    pub at: String,
    /// What the records are. A session's folder also holds files of other kinds.
    #[serde(deserialize_with = "or_default")]
    pub kind: String,
    /// The program that wrote the file.
    #[serde(deserialize_with = "or_default")]
    pub adapter: String,
    /// Whose view of the calls the bodies are.
    #[serde(deserialize_with = "or_default")]
    pub dialect: String,
    /// Where the bodies were read.
    #[serde(deserialize_with = "or_default")]
    pub src: String,
    /// The session's name.
    #[serde(deserialize_with = "or_default")]
    pub session: String,
    /// The stream, normally empty.
    #[serde(deserialize_with = "or_default")]
    pub stream: String,
    /// The batch, normally empty.
    #[serde(deserialize_with = "or_default")]
    pub batch: String,
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Header {
    /// The header of a session's first file.
    pub fn new(session: &str, at: &str) -> Self {
        Self {
            h: 1,
            schema: "sd/1".into(),
            seq: 1,
            at: at.into(),
            kind: KIND.into(),
            adapter: concat!("bodycut/", env!("CARGO_PKG_VERSION")).into(),
            dialect: "bodycut/1".into(),
            src: ".".into(),
            session: session.into(),
            ..Self::default()
        }
    }

    /// Whether the file's records are `provider_body/1`.
    pub fn holds_bodies(&self) -> bool {
        self.kind == KIND
    }

    fn line(&self) -> String {
        let mut line = format!(r#"{{"h":1,"schema":"sd/1","seq":{}"#, self.seq);
        let required = [
            ("at", &self.at),
            ("kind", &self.kind),
            ("adapter", &self.adapter),
            ("dialect", &self.dialect),
            ("src", &self.src),
            ("session", &self.session),
        ];
        let optional = [("stream", &self.stream), ("batch", &self.batch)];
        for (key, text) in
            required.iter().chain(optional.iter().filter(|(_, text)| !text.is_empty()))
        {
            line += &format!(r#","{key}":{}"#, Spelling::Plain.quote(text));
        }
        line + "}"
    }
}

/// Writes one file.
pub struct Writer<W> {
    out: W,
    written: Sha256,
    records: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a file with its header.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self { out, written: Sha256::new(), records: 0 };
        writer.line(header.line().as_bytes())?;
        Ok(writer)
    }

    /// Appends a record.
    pub fn write(&mut self, record: &[u8]) -> io::Result<()> {
        self.records += 1;
        self.line(record)
    }

    /// Writes the closing line, without which the file cannot be read.
    pub fn finish(mut self) -> io::Result<W> {
        let (records, digest) = (self.records, Digest::from(self.written));
        writeln!(self.out, r#"{{"t":"end","records":{records},"digest":"{digest}"}}"#)?;
        Ok(self.out)
    }

    fn line(&mut self, line: &[u8]) -> io::Result<()> {
        [line, b"\n"].into_iter().try_for_each(|bytes| {
            self.written.update(bytes);
            self.out.write_all(bytes)
        })
    }
}

/// A file whose header and closing line have been checked.
#[derive(Clone, Debug)]
pub struct File {
    /// What errors call it.
    pub name: String,
    /// Its first line.
    pub header: Header,
    /// Its record lines, not yet checked.
    pub records: Vec<Bytes>,
}

impl File {
    /// Reads a file's bytes. A `.sk` skeleton is such a file once it is out of its gzip wrapper.
    pub fn parse(name: &str, bytes: Bytes) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Closing {
            records: Option<usize>,
            digest: String,
        }
        let damaged = |why: &dyn ToString| Error::damaged(name, why.to_string());
        let mut start = 0;
        let mut lines = memchr::memchr_iter(b'\n', &bytes).chain([bytes.len()]).map(|end| {
            let line = (start, bytes.slice(start..end));
            start = end + 1;
            line
        });

        let (_, first) = lines.next().unwrap_or_default();
        let header: Header = serde_json::from_slice(&first)
            .map_err(|error| damaged(&format!("its first line is not an sd/1 header: {error}")))?;
        let required = [&header.kind, &header.session, &header.src, &header.dialect];
        if header.h != 1 || header.schema != "sd/1" || required.iter().any(|text| text.is_empty()) {
            return Err(damaged(&"its first line is not a complete sd/1 header"));
        }

        let mut records = Vec::new();
        for (start, line) in lines {
            if !line.starts_with(CLOSING) {
                records.push(line);
                continue;
            }
            let closing: Closing = serde_json::from_slice(&line)
                .map_err(|error| damaged(&format!("its closing line is unreadable: {error}")))?;
            if Digest::parse(&closing.digest) != Some(Digest::of(&bytes[..start])) {
                return Err(damaged(&"its bytes do not match the digest in its closing line"));
            }
            if closing.records.unwrap_or(0) != records.len() {
                return Err(damaged(&"its closing line miscounts its records"));
            }
            return Ok(Self { name: name.into(), header, records });
        }
        Err(damaged(&"it has no closing line, so it was cut short"))
    }
}

/// Adds the files of one session to `cutter`, after sorting them by `seq`.
pub fn load(files: &mut [File], cutter: &mut impl Cutter) -> Result<(), Error> {
    files.sort_by_key(|file| file.header.seq);
    for file in &*files {
        for (index, record) in file.records.iter().enumerate() {
            let place = format_args!("{}, line {}", file.name, index + 2);
            cutter.add(record.clone()).map_err(|error| Error::damaged(place, error))?;
        }
    }
    Ok(())
}
