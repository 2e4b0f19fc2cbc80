//! Hashes by which a request finds the call that it carries on, with no earlier request at hand.

use std::rc::Rc;

use twox_hash::XxHash3_64;

use crate::request::Held;
use crate::{Message, Parser, Prompt, Response, Text};

/// How many of a history's last messages its mark is of. A trim leaves the mark as it was.
const MARKED_MESSAGES: usize = 4;
/// How many of a request's last answers it is known by, and within how many messages.
const TURNS: usize = 3;
const REACH: usize = 256;
/// A shorter answer is known only together with the message before it.
const MIN_DISTINCT_ANSWER: usize = 32;

/// What ties a request to the calls before and after it. Only its last messages are read.
///
/// ```
/// use bodycut_prompt::history::Marks;
///
/// let first = Marks::of(br#"{"messages":[{"role":"user","content":"Hi"}]}"#).unwrap();
/// let next = br#"{"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Yes?"},"Bye"]}"#;
/// assert_eq!(Marks::of(next).unwrap().turns[0].history, first.history);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Marks {
    /// That of its own history.
    pub history: u64,
    /// The calls that it may go on from, the nearest first.
    pub turns: Vec<Turn>,
    /// The id of the response that it names.
    pub previous_response: Option<String>,
    /// The id of the conversation that the provider holds for it.
    pub conversation: Option<String>,
    /// Whether a later request could name its response.
    pub can_be_named: bool,
    /// The model that it names.
    pub model: String,
    last_message: u64,
}

/// An earlier call, as a later request shows it.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// What its [`Marks::history`] was, unless that has been trimmed to almost nothing.
    pub history: u64,
    /// What its [`Marks::answer`] was.
    pub answer: Option<u64>,
}

impl Marks {
    /// `None` if the body holds no request.
    pub fn of(body: &[u8]) -> Option<Self> {
        let outline = Rc::new(Parser::skimming().outline(Text::whole(body), None)?);
        let prompt = Prompt::new(outline.clone(), |range| body[range].into());
        let mut tail = Tail { prompt: &prompt, read: Vec::new(), len: outline.history().len() };
        let mut marks = Self {
            history: tail.history(0),
            turns: tail.turns(),
            last_message: tail.get(0).map_or(0, |(hash, _)| hash),
            can_be_named: outline.path(outline.system_len).starts_with("input")
                || outline.settings.iter().any(|member| member.path == "thread"),
            model: outline.model.clone(),
            ..Self::default()
        };
        match &outline.held {
            Some(Held::Response(id)) => marks.previous_response = Some(id.clone()),
            Some(Held::Conversation(id)) => marks.conversation = Some(id.clone()),
            None => {}
        }
        Some(marks)
    }

    /// The mark of this request's answer, if that says anything.
    pub fn answer(&self, response: &Response) -> Option<u64> {
        let gist: String = response.messages().iter().map(Message::gist).collect();
        answer_mark(&gist, self.last_message)
    }
}

/// A history, read from its end as far as is needed. Messages are counted from the last.
struct Tail<'a> {
    prompt: &'a Prompt<'a>,
    len: usize,
    /// Each message's hash, and its gist if it is the assistant's.
    read: Vec<(u64, Option<String>)>,
}

impl Tail<'_> {
    fn get(&mut self, back: usize) -> Option<(u64, Option<&str>)> {
        while self.read.len() <= back && self.read.len() < self.len {
            let message = self.prompt.unlabelled(self.prompt.len() - 1 - self.read.len());
            let gist = (message.role == "assistant").then(|| message.gist());
            self.read.push((message_hash(&message), gist));
        }
        self.read.get(back).map(|(hash, gist)| (*hash, gist.as_deref()))
    }

    /// The mark of the history that ends `back` messages before this one does.
    fn history(&mut self, back: usize) -> u64 {
        let hashes = (back..back + MARKED_MESSAGES).map_while(|back| Some(self.get(back)?.0));
        hashes.fold(0, |mark, hash| XxHash3_64::oneshot_with_seed(mark, &hash.to_le_bytes()))
    }

    fn turns(&mut self) -> Vec<Turn> {
        let mut turns = Vec::new();
        let mut back = 0;
        while turns.len() < TURNS && back < self.len.min(REACH) {
            // Some APIs have an answer as several messages.
            let mut gist = String::new();
            let start = back;
            while let Some((_, Some(part))) = self.get(back) {
                gist.insert_str(0, part);
                back += 1;
            }
            if back > start {
                let before = self.get(back).map_or(0, |(hash, _)| hash);
                turns
                    .push(Turn { history: self.history(back), answer: answer_mark(&gist, before) });
            }
            back += 1;
        }
        // A user may add to a question that got no answer.
        if self.len > 1 && self.get(1).is_some_and(|(_, gist)| gist.is_none()) {
            turns.push(Turn { history: self.history(1), answer: None });
        }
        turns
    }
}

/// Clients drop reasoning and signatures from older messages, so those are left out.
fn message_hash(message: &Message) -> u64 {
    let mut hash = XxHash3_64::oneshot(message.role.as_bytes());
    for block in &message.blocks {
        if block.kind == "text"
            || block.is_call()
            || block.is_result()
            || block.kind.contains("image")
        {
            hash = XxHash3_64::oneshot_with_seed(hash, block.meaning().as_bytes());
        }
    }
    hash
}

fn answer_mark(gist: &str, before: u64) -> Option<u64> {
    let gist = gist.trim();
    let seed = if gist.len() < MIN_DISTINCT_ANSWER { before } else { 0 };
    (!gist.is_empty()).then(|| XxHash3_64::oneshot_with_seed(seed, gist.as_bytes()))
}
