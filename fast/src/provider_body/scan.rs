//! One resumable pass that validates a body, finds its pieces, and takes all of its digests.

use bodycut_reference::Digest;
use bodycut_reference::json::{MAX_NESTING, is_space};
use bodycut_reference::provider_body::{Chain, MIN_PIECE, Piece, Unsplittable};
use sha2::{Digest as _, Sha256};

/// The least distance between checkpoints. Closer ones cost memory, further ones repeat hashing.
const SPACING: usize = 2048;
/// A checkpoint holds its open containers as the bits of one word, so none is taken deeper.
const CHECKPOINT_DEPTH: usize = u64::BITS as usize;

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
    depth: usize,
    /// Bit `n` is set if the container at level `n` is an array.
    arrays: u64,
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
    let arrays = (0..resume.depth).map(|level| resume.arrays >> level & 1 == 1).collect();
    let due = (resume.at + SPACING).max(known + 1);
    let mut scanner =
        Scanner { body, at: resume.at, due, arrays, state: resume, checkpoints, pieces };
    let object = if simdutf8::basic::from_utf8(&body[scanner.at..]).is_err() {
        Err(Unsplittable::NotUtf8)
    } else if scanner.document().is_none() {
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
    body: &'a [u8],
    at: usize,
    /// Where the next checkpoint may be taken.
    due: usize,
    /// For each open container, whether it is an array.
    arrays: Vec<bool>,
    /// Its digests cover the body up to `state.at`; the rest is current.
    state: Checkpoint,
    checkpoints: &'a mut Vec<Checkpoint>,
    pieces: &'a mut Vec<LinkedPiece>,
}

/// Methods return `None` at the first byte that is not JSON.
impl Scanner<'_> {
    fn document(&mut self) -> Option<()> {
        if self.at == 0 {
            self.descend()?;
        }
        while let Some(&in_array) = self.arrays.last() {
            match (self.next_byte()?, in_array) {
                (b',', true) => self.descend()?,
                (b',', false) => {
                    self.key()?;
                    self.descend()?;
                }
                (b']', true) | (b'}', false) => {
                    self.arrays.pop();
                    self.value_ended(true);
                }
                _ => return None,
            }
        }
        self.next_byte().is_none().then_some(())
    }

    /// Opens containers until it has read a scalar, or stands before the end of an empty one.
    fn descend(&mut self) -> Option<()> {
        loop {
            let first = self.next_byte()?;
            let start = self.at - 1;
            if self.arrays.len() <= 2 {
                self.shallow_value_starts(first, start);
            }
            match first {
                b'{' | b'[' => {
                    (self.arrays.len() < MAX_NESTING).then_some(())?;
                    self.arrays.push(first == b'[');
                    let next = self.next_byte()?;
                    self.at -= 1;
                    if matches!(next, b'}' | b']') {
                        return Some(());
                    }
                    if first == b'{' {
                        self.key()?;
                    }
                    continue;
                }
                b'"' => {
                    self.at = string_end(self.body, self.at)?;
                    if self.at - start >= MIN_PIECE && self.state.member != Member::Tools {
                        self.piece_ended(start);
                    }
                }
                _ => self.at = start + bare_scalar_len(&self.body[start..])?,
            }
            self.value_ended(first == b'"');
            return Some(());
        }
    }

    fn key(&mut self) -> Option<()> {
        (self.next_byte()? == b'"').then_some(())?;
        let start = self.at - 1;
        self.at = string_end(self.body, self.at)?;
        if self.arrays.len() == 1 {
            self.state.member = match &self.body[start..self.at] {
                br#""tools""# => Member::Tools,
                br#""messages""# => Member::Messages,
                _ => Member::Other,
            };
        }
        (self.next_byte()? == b':').then_some(())
    }

    fn shallow_value_starts(&mut self, first: u8, start: usize) {
        if self.arrays.len() == 2 {
            self.state.element_start = start;
            if self.state.member == Member::Messages && first != b'{' {
                self.state.message = Some(Sha256::new());
            }
        } else if first != b'[' {
            self.state.member = Member::Other;
        }
    }

    /// `is_closed` says that no further byte could have been part of the value.
    fn value_ended(&mut self, is_closed: bool) {
        if self.arrays.len() == 2 {
            match self.state.member {
                Member::Other => {}
                Member::Tools => self.piece_ended(self.state.element_start),
                Member::Messages => self.first_message_ended(),
            }
        }
        if self.at >= self.due && is_closed && self.arrays.len() <= CHECKPOINT_DEPTH {
            self.checkpoint();
        }
    }

    fn piece_ended(&mut self, start: usize) {
        let previous = self.state.found.last_piece.replace(self.pieces.len());
        self.pieces.push(LinkedPiece { piece: Piece::of(self.body, start..self.at), previous });
    }

    fn first_message_ended(&mut self) {
        self.hash_message();
        self.state.found.chain = Some(match self.state.message.take() {
            Some(hasher) => Digest::from(hasher).into(),
            None => Chain::of(&self.body[self.state.element_start..self.at]),
        });
        self.state.member = Member::Other;
    }

    fn hash_message(&mut self) {
        if let Some(hasher) = &mut self.state.message {
            hasher.update(&self.body[self.state.at.max(self.state.element_start)..self.at]);
        }
    }

    fn checkpoint(&mut self) {
        self.hash_message();
        self.state.body.update(&self.body[self.state.at..self.at]);
        self.state.at = self.at;
        self.state.depth = self.arrays.len();
        self.state.arrays = self.arrays.iter().rfold(0, |bits, &array| bits * 2 + u64::from(array));
        self.checkpoints.push(self.state.clone());
        self.due = self.at + SPACING;
    }

    /// Takes the next byte that is not whitespace.
    fn next_byte(&mut self) -> Option<u8> {
        loop {
            let byte = *self.body.get(self.at)?;
            self.at += 1;
            if !is_space(byte) {
                return Some(byte);
            }
        }
    }
}

/// The offset just past the closing quote of the string whose text starts at `at`.
fn string_end(body: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += plain_len(body.get(at..)?);
        match body[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                at += 6
            }
            _ => return None,
        }
    }
}

/// How many bytes come before the first quote, backslash or control, found eight at a time.
fn plain_len(text: &[u8]) -> usize {
    const EACH: u64 = u64::MAX / 0xff;
    // Sets a byte's top bit if it is under `limit`. Only bytes after the first such can be wrong.
    let under = |word: u64, limit: u64| word.wrapping_sub(EACH * limit) & !word & (EACH * 0x80);
    let (words, rest) = text.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let stops =
            under(word, 0x20) | under(word ^ (EACH * 0x22), 1) | under(word ^ (EACH * 0x5c), 1);
        if stops != 0 {
            return index * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

/// The length of the number, `true`, `false` or `null` that `text` starts with.
fn bare_scalar_len(text: &[u8]) -> Option<usize> {
    if let Some(word) =
        ["true", "false", "null"].iter().find(|word| text.starts_with(word.as_bytes()))
    {
        return Some(word.len());
    }
    let is = |at: usize, options: &[u8]| text.get(at).is_some_and(|byte| options.contains(byte));
    let digits_from = |at: usize| {
        let count = text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    };
    let mut at = usize::from(is(0, b"-"));
    at = if is(at, b"0") { at + 1 } else { digits_from(at)? };
    if is(at, b".") {
        at = digits_from(at + 1)?;
    }
    if is(at, b"eE") {
        at = digits_from(at + 1 + usize::from(is(at + 1, b"+-")))?;
    }
    Some(at)
}
