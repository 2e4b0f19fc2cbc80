//! A session to play.

use bodycut_reference::{Body, Bytes, Labels};
use serde::{Deserialize, Serialize};

use super::Recipe;

/// The steps of one session.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script(pub Vec<Step>);

/// One thing that happens to a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A body arrives. A vector also says what the reference answers.
    Cut(Input, Option<Expected>),
    /// Bodies arrive that are too long or too many to write out.
    Recipe(Recipe),
    /// A `provider_body/1` record from another writer arrives.
    Add {
        /// The id in the record.
        id: String,
        /// The record line.
        record: Bytes,
        /// What a reader must make of it.
        reading: Reading,
    },
    /// Something goes wrong.
    Fault(Fault),
}

/// What a reader must make of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It is added, and rebuilds to this.
    Body(Bytes),
    /// It is added, but rebuilding it is refused with this kind of error.
    NoBody(String),
    /// It is a repeat.
    Repeat,
    /// It is refused with this kind of error.
    Refused(String),
}

/// A body that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// Its id.
    pub id: String,
    /// Its labels.
    pub labels: Labels,
    /// Its bytes.
    pub bytes: Bytes,
}

impl Input {
    /// A body with a role and no other labels.
    pub fn new(id: impl ToString, role: &str, bytes: impl Into<Bytes>) -> Self {
        Self { id: id.to_string(), labels: Labels::new(role, ""), bytes: bytes.into() }
    }

    /// As a cutter takes it.
    pub fn body(&self) -> Body<'_> {
        Body { id: &self.id, labels: &self.labels, bytes: &self.bytes }
    }
}

/// The reference's answer to a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expected {
    /// This record.
    Record(Bytes),
    /// A repeat.
    Repeat,
    /// A refusal of this kind.
    Refused(String),
}

/// What can go wrong. Numbers are taken modulo what exists, so any fault fits any session.
///
/// A *file* is the records landed between two restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, arbitrary::Arbitrary)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The cutter stops, and a new one reads all landed records.
    Restart,
    /// A landed record is added again.
    Redeliver {
        /// Which one.
        record: u16,
    },
    /// The newest file loses its end for good, and a new cutter goes on from what is left.
    CutShort {
        /// How many of its bytes remain.
        keep: u32,
    },
    /// A new cutter reads the records with one byte changed. Then a restart reads the good ones.
    Flip {
        /// Which record.
        record: u16,
        /// Which of its bytes.
        byte: u32,
        /// Which bit of that.
        bit: u8,
    },
    /// A new cutter reads all files but one. Then a restart reads them all.
    LoseFile {
        /// Which one.
        file: u16,
    },
}
