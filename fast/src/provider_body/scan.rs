//! One resumable pass that validates a body, finds its pieces, and takes all of its digests.

use bodycut_reference::Digest;
use bodycut_reference::provider_body::{Chain, MIN_PIECE, Piece, Unsplittable};
use sha2::{Digest as _, Sha256};

use crate::grammar::{Cursor, Listener, Open};

/// The least distance between checkpoints. Closer ones cost memory, further ones repeat hashing.
const SPACING: usize = 2048;

/// A piece and the one before it. Bodies with a common front share the start of the list.
pub struct LinkedPiece {
    pub piece: Piece,
    pub previous: Option<usize>,
}

/// What has been found in a JSON object so far.
#[derive(Clone, Copy, Default)]
pub struct Object {
    pub chain: Option<Chain>,
    pub last_piece: Option<usize>,
}

/// The top-level member being read.
#[derive(Clone, Copy, Default, PartialEq)]
enum Member {
    #[default]
    Other,
    Tools,
    /// `messages`, until its first element ends.
    Messages,
}

/// The state of the pass just after a string or a closing bracket, which no later byte can extend.
#[derive(Clone, Default)]
pub struct Checkpoint {
    pub at: usize,
    body: Sha256,
    /// The digest so far of a first message that is not an object.
    message: Option<Sha256>,
    open: Open,
    member: Member,
    element_start: usize,
    found: Object,
}

/// Reads `body` from `resume` on. Checkpoints are added only past the first `known` bytes.
pub fn scan(
    body: &[u8],
    resume: Checkpoint,
    known: usize,
    checkpoints: &mut Vec<Checkpoint>,
    pieces: &mut Vec<LinkedPiece>,
) -> (Digest, Result<Object, Unsplittable>) {
    let cursor = Cursor::new(body, resume.at, resume.open);
    let due = (resume.at + SPACING).max(known + 1);
    let mut scanner = Scanner { due, state: resume, checkpoints, pieces };
    let object = if simdutf8::basic::from_utf8(&body[cursor.at..]).is_err() {
        Err(Unsplittable::NotUtf8)
    } else if !cursor.finish(&mut scanner) {
        Err(Unsplittable::NotJson)
    } else if body.trim_ascii_start().starts_with(b"{") {
        Ok(scanner.state.found)
    } else {
        Err(Unsplittable::NotObject)
    };
    let Checkpoint { at, body: hasher, .. } = scanner.state;
    (hasher.chain_update(&body[at..]).into(), object)
}

struct Scanner<'a> {
    /// Where the next checkpoint may be taken.
    due: usize,
    /// Its digests cover the body up to `state.at`; the rest is current.
    state: Checkpoint,
    checkpoints: &'a mut Vec<Checkpoint>,
    pieces: &'a mut Vec<LinkedPiece>,
}

impl Listener for Scanner<'_> {
    fn key_ends(&mut self, cursor: &Cursor, start: usize) {
        if cursor.depth() == 1 {
            self.state.member = match &cursor.body[start..cursor.at] {
                br#""tools""# => Member::Tools,
                br#""messages""# => Member::Messages,
                _ => Member::Other,
            };
        }
    }

    fn value_starts(&mut self, cursor: &Cursor, start: usize) {
        match cursor.depth() {
            1 if cursor.body[start] != b'[' => self.state.member = Member::Other,
            2 => {
                self.state.element_start = start;
                if self.state.member == Member::Messages && cursor.body[start] != b'{' {
                    self.state.message = Some(Sha256::new());
                }
            }
            _ => {}
        }
    }

    fn string_ends(&mut self, cursor: &Cursor, start: usize) {
        if cursor.at - start >= MIN_PIECE && self.state.member != Member::Tools {
            self.piece_ends(cursor, start);
        }
    }

    fn value_ends(&mut self, cursor: &mut Cursor, is_closed: bool) {
        if cursor.depth() == 2 {
            match self.state.member {
                Member::Other => {}
                Member::Tools => self.piece_ends(cursor, self.state.element_start),
                Member::Messages => self.first_message_ends(cursor),
            }
        }
        if cursor.at >= self.due
            && is_closed
            && let Some(open) = cursor.open()
        {
            self.hash_message(cursor);
            self.state.body.update(&cursor.body[self.state.at..cursor.at]);
            (self.state.at, self.state.open) = (cursor.at, open);
            self.checkpoints.push(self.state.clone());
            self.due = cursor.at + SPACING;
        }
    }
}

impl Scanner<'_> {
    fn piece_ends(&mut self, cursor: &Cursor, start: usize) {
        let previous = self.state.found.last_piece.replace(self.pieces.len());
        self.pieces.push(LinkedPiece { piece: Piece::of(cursor.body, start..cursor.at), previous });
    }

    fn first_message_ends(&mut self, cursor: &Cursor) {
        self.hash_message(cursor);
        self.state.found.chain = Some(match self.state.message.take() {
            Some(hasher) => Digest::from(hasher).into(),
            None => Chain::of(&cursor.body[self.state.element_start..cursor.at]),
        });
        self.state.member = Member::Other;
    }

    fn hash_message(&mut self, cursor: &Cursor) {
        if let Some(hasher) = &mut self.state.message {
            hasher.update(&cursor.body[self.state.at.max(self.state.element_start)..cursor.at]);
        }
    }
}
