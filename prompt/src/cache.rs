//! Whether a provider that has cached one prompt can use that for another.

use serde::Serialize;
use serde::ser::SerializeMap;

use crate::history::growth;
use crate::ignored::{self, Place, is_one_of};
use crate::request::MODEL_KEYS;
use crate::{Json, Message, Outline, Prompt, Setting};

/// Parameters that providers put into the prompt, or that choose the cache. A change in any other
/// that is not in the table of what does not count gives [`Cache::Unknown`].
const BREAKING: [&str; 27] = [
    "tool_choice",
    "function_call",
    "function_calling_config",
    "parallel_tool_calls",
    "web_search_options",
    "mcp_servers",
    "thinking",
    "think",
    "thinking_config",
    "reasoning",
    "reasoning_effort",
    "verbosity",
    "speed",
    "output_config",
    "output_format",
    "response_format",
    "response_schema",
    "response_json_schema",
    "format",
    "text",
    "documents",
    "suffix",
    "template",
    "media_resolution",
    "prompt",
    "prompt_cache_key",
    "cached_content",
];

/// How many messages that only a provider can tell apart are looked into.
const MAX_RESPELLED: usize = 64;

/// What becomes of a provider's cache between two calls, as far as their requests show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cache {
    /// The earlier prompt is a prefix of the later one, in every respect that a provider might see.
    Holds,
    /// It stops being one here.
    Breaks(Break),
    /// The requests do not show it, for this reason.
    Unknown(String),
}

/// The first place where the earlier prompt stops being a prefix of the later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Break {
    /// Such as `system[0].text`.
    pub path: String,
    /// How many characters of the text there are still the same.
    pub offset: usize,
    /// What happened there, if that is not simply a change.
    pub why: Option<&'static str>,
    /// How many messages of the later prompt lie at or after it.
    pub messages_after: usize,
    /// The bytes that those messages, and any tools from there on, are written in.
    pub bytes_after: usize,
    /// The same for the whole later prompt.
    pub bytes: usize,
}

/// It is written as the members `cache`, `cache_break` and `cache_reason`.
impl Serialize for Cache {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reason = if let Self::Unknown(reason) = self { Some(reason) } else { None };
        let mut map = serializer.serialize_map(Some(3))?;
        map.serialize_entry("cache", self.word())?;
        map.serialize_entry("cache_break", &self.broken())?;
        map.serialize_entry("cache_reason", &reason)?;
        map.end()
    }
}

const KEY_ORDER: &str = "its keys are in another order";

impl Cache {
    /// Compares two prompts of the same [`Parser`](crate::Parser): their parameters, then their
    /// tools, and then their messages.
    pub fn between(before: &Prompt, after: &Prompt) -> Self {
        let mut check = Check { before, after, doubt: None };
        if before.is_partial() || after.is_partial() {
            return Self::Unknown("the provider holds the history".into());
        }
        if let Some(found) = check.settings().or_else(|| check.messages()) {
            return Self::Breaks(found);
        }
        check.note_side_effects();
        check.doubt.map_or(Self::Holds, Self::Unknown)
    }

    /// `holds`, `breaks` or `unknown`.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Breaks(_) => "breaks",
            Self::Unknown(_) => "unknown",
        }
    }

    /// Where it breaks, if it does.
    pub fn broken(&self) -> Option<&Break> {
        if let Self::Breaks(found) = self { Some(found) } else { None }
    }
}

struct Check<'a> {
    before: &'a Prompt<'a>,
    after: &'a Prompt<'a>,
    /// The first reason why the cache may not hold.
    doubt: Option<String>,
}

impl Check<'_> {
    fn settings(&mut self) -> Option<Break> {
        if self.before.outline.model != self.after.outline.model {
            return Some(self.break_at("model".into(), 0, 0));
        }
        // Mostly they are written alike, and need not be read.
        if counted_settings(&self.before.outline).eq(counted_settings(&self.after.outline)) {
            return None;
        }
        self.parameters().or_else(|| self.tools())
    }

    fn parameters(&mut self) -> Option<Break> {
        let old = &self.before.settings().parameters;
        let new = &self.after.settings().parameters;
        for (old, new) in crate::diff::pair_by_name(old, new) {
            let Some(setting) = new.or(old) else { continue };
            let key = setting.key();
            if ignored::contains(Place::Parameter, key)
                || old.map(Setting::spelling) == new.map(Setting::spelling)
            {
                continue;
            }
            if is_one_of(key, &BREAKING) || is_one_of(key, &MODEL_KEYS) {
                let mut found = self.break_at(setting.path.clone(), 0, 0);
                if old.map(Setting::meaning) == new.map(Setting::meaning) {
                    found.why = Some(KEY_ORDER);
                }
                return Some(found);
            }
            self.doubt(format!("{} differs, and may count", setting.path));
        }
        None
    }

    fn tools(&mut self) -> Option<Break> {
        if self.before.may_hide_tools() || self.after.may_hide_tools() {
            return None;
        }
        let old = &self.before.settings().tools;
        let new = &self.after.settings().tools;
        let is_same = |(old, new): &(&Setting, &Setting)| {
            old.json == new.json || old.spelling() == new.spelling()
        };
        let index = old.iter().zip(new).take_while(is_same).count();
        let mut found = self.break_at(new.get(index).or(old.get(index))?.path.clone(), index, 0);
        let sorted = |tools: &[Setting]| {
            let mut meanings: Vec<_> = tools.iter().map(Setting::meaning).collect();
            meanings.sort();
            meanings
        };
        let (Some(old_tool), Some(new_tool)) = (old.get(index), new.get(index)) else {
            return Some(found);
        };
        if old_tool.meaning() == new_tool.meaning() {
            found.path += &differing_path(&old_tool.spelling(), &new_tool.spelling());
            found.why = Some(KEY_ORDER);
        } else if sorted(old) == sorted(new) {
            found.why = Some("the tools are in another order");
        } else {
            found.path += &differing_path(&old_tool.meaning(), &new_tool.meaning());
        }
        Some(found)
    }

    fn messages(&mut self) -> Option<Break> {
        let old = &*self.before.outline;
        let new = &*self.after.outline;
        let same = old.ids.iter().zip(&new.ids).take_while(|(old, new)| old == new).count();
        let respelled =
            (0..same).filter(|&index| old.identity(index).spelling != new.identity(index).spelling);
        for index in respelled.take(MAX_RESPELLED) {
            if let Some(found) = self.respelled_message(index) {
                return Some(found);
            }
        }
        if same == old.ids.len() {
            let index = new.compaction().filter(|&index| index >= same)?;
            let mut found = self.break_in_message(new.path(index), index);
            found.why = Some("the provider's summary replaces all before it");
            return Some(found);
        } else if same == new.ids.len() {
            return Some(self.break_in_message(old.path(same), same));
        } else if growth::has_grown(self.before, self.after) {
            if !new.is_text {
                self.doubt(format!(
                    "{} grew, and providers may cache whole messages",
                    new.path(same)
                ));
            }
            return None;
        }
        Some(self.changed_message(same))
    }

    /// A message that reads the same, but is not written the same.
    fn respelled_message(&mut self, index: usize) -> Option<Break> {
        let old = self.before.unlabelled(index);
        let new = self.after.unlabelled(index);
        let path = self.after.path(index);
        for (old, new) in old.blocks.iter().zip(&new.blocks) {
            if old.reads_like(new) && old.spelling() != new.spelling() {
                let mut found = self.break_in_message(path + &new.path, index);
                let is_spacing = old.shown() == new.shown();
                found.why =
                    Some(if is_spacing { "its JSON is spelled another way" } else { KEY_ORDER });
                return Some(found);
            }
        }
        self.doubt(format!("{path} differs in what the model does not read"));
        None
    }

    fn changed_message(&self, index: usize) -> Break {
        let old = self.before.unlabelled(index);
        let new = self.after.unlabelled(index);
        let mut found = self.break_in_message(self.after.path(index), index);
        if old.role != new.role {
            return found;
        }
        let same = same_blocks(&old, &new);
        let mut shared_bytes: usize = new.blocks[..same].iter().map(|block| block.text.len()).sum();
        if let Some(block) = new.blocks.get(same).or(old.blocks.get(same)) {
            found.path += &block.path;
        }
        if let (Some(old), Some(new)) = (old.blocks.get(same), new.blocks.get(same))
            && old.labels() == new.labels()
        {
            let shared = &new.text[..common_front(&old.text, &new.text)];
            found.offset = shared.chars().count();
            shared_bytes += shared.len();
        }
        found.bytes_after = found.bytes_after.saturating_sub(shared_bytes);
        found
    }

    /// What may break the cache though the earlier prompt is a prefix.
    fn note_side_effects(&mut self) {
        let old = &*self.before.outline;
        let new = &*self.after.outline;
        if self.before.may_hide_tools() || self.after.may_hide_tools() {
            self.doubt("the trace does not carry the tools".into());
        }
        if old.other_prompts != new.other_prompts {
            self.doubt("the run has several prompts, and only the first is compared".into());
        }
        // Anthropic's guide says that a prompt's first image invalidates its cached messages.
        let first_image = new.messages.iter().position(|(identity, _)| identity.has_image);
        if let Some(index) = first_image.filter(|&index| index >= old.ids.len()) {
            let is_anthropics = new.model.contains("claude")
                || self.after.unlabelled(index).blocks.iter().any(|block| block.kind == "image");
            if is_anthropics {
                self.doubt(format!("{} has the prompt's first image", new.path(index)));
            }
        }
    }

    fn doubt(&mut self, reason: String) {
        self.doubt.get_or_insert(reason);
    }

    fn break_in_message(&self, path: String, index: usize) -> Break {
        self.break_at(path, usize::MAX, index)
    }

    /// A break from which on the later prompt has the given tool and message.
    fn break_at(&self, path: String, tool: usize, message: usize) -> Break {
        let outline = &self.after.outline;
        let message_bytes = |from: usize| {
            outline.messages[from..].iter().map(|(_, range)| range.len()).sum::<usize>()
        };
        let lists = outline.settings.iter().filter(|member| member.key() == "tools");
        let all_tools: usize = lists.map(|member| member.location.range.len()).sum();
        let later_tools = match tool {
            0 => all_tools,
            usize::MAX => 0,
            _ => self.after.settings().tools.iter().skip(tool).map(|tool| tool.json.len()).sum(),
        };
        Break {
            path,
            offset: 0,
            why: None,
            messages_after: outline.ids.len() - message,
            bytes_after: later_tools.min(all_tools) + message_bytes(message),
            bytes: all_tools + message_bytes(0),
        }
    }
}

fn counted_settings(outline: &Outline) -> impl Iterator<Item = (&str, u64)> {
    let settings = outline.settings.iter();
    let counted = settings.filter(|member| !ignored::contains(Place::Parameter, member.key()));
    counted.map(|member| (&*member.path, member.hash))
}

fn same_blocks(old: &Message, new: &Message) -> usize {
    old.blocks.iter().zip(&new.blocks).take_while(|(old, new)| old.reads_like(new)).count()
}

pub(crate) fn common_front(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

/// The path to the first difference between two values that are spelled in one way.
fn differing_path(old: &str, new: &str) -> String {
    fn steps(value: Json<'_>) -> Vec<(String, Json<'_>)> {
        let members = value.members().map(|(key, value)| (format!(".{}", key.text()), value));
        let elements = value.elements().enumerate().map(|(at, value)| (format!("[{at}]"), value));
        members.chain(elements).collect()
    }
    let mut path = String::new();
    let mut old = steps(Json::new(old.as_bytes()));
    let mut new = steps(Json::new(new.as_bytes()));
    for _ in 0..16 {
        let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        match (old.get(same), new.get(same)) {
            (Some((step, old_value)), Some((new_step, new_value))) if step == new_step => {
                path += step;
                let inner = steps(*new_value);
                old = steps(*old_value);
                new = inner;
            }
            (Some((step, _)), Some((new_step, _))) => return path + step.min(new_step),
            (Some((step, _)), None) | (None, Some((step, _))) if same > 0 => return path + step,
            _ => break,
        }
    }
    path
}
