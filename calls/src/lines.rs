//! Calls as lines of a data set: their facts, and their content in OpenAI's chat shape.

use std::collections::BTreeMap;

use bodycut_prompt::chat::{self, ChatMessage};
use bodycut_prompt::history::Relation;
use bodycut_prompt::{Parser, Prompt};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::names::escape;
use crate::{Calls, Error, PART_CALLS, Result, Row};

/// One call. What was not kept, or is not known, is null.
#[derive(Debug, Serialize)]
pub struct Line {
    session: String,
    #[serde(flatten)]
    row: Row,
    /// The provider holds history that comes before `messages`.
    partial: bool,
    messages: Option<chat::Messages>,
    tools: Option<Vec<Box<RawValue>>>,
    parameters: Option<BTreeMap<String, Box<RawValue>>>,
    response: Option<ChatMessage>,
    finish_reason: Option<String>,
    #[serde(skip_serializing_if = "Unmapped::is_empty")]
    unmapped: Unmapped,
}

#[derive(Debug, Default, Serialize)]
struct Unmapped {
    /// A body of no known shape, as text.
    request: Option<String>,
    response: Option<String>,
    other_responses: Vec<ChatMessage>,
}

impl Unmapped {
    fn is_empty(&self) -> bool {
        self.request.is_none() && self.response.is_none() && self.other_responses.is_empty()
    }
}

/// A call's index and that of the call that it continues, if it does.
fn link(index: usize, relation: Relation, previous: Option<usize>) -> Option<(usize, usize)> {
    Some((index, previous.filter(|_| relation == Relation::Continues)?))
}

impl Calls<'_> {
    /// Visits each call in order. With `only_last`, it leaves out those whose whole history a later
    /// call has too.
    pub fn for_each_line<E: From<Error>>(
        &mut self,
        only_last: bool,
        mut visit: impl FnMut(&Line) -> Result<(), E>,
    ) -> Result<(), E> {
        // A later part may continue an earlier one, so a long session takes a pass more.
        let mut links = Vec::new();
        let is_short = self.len() <= PART_CALLS;
        if only_last && !is_short {
            self.for_each_step(|index, step| {
                links.extend(link(index, step.relation, step.previous))
            })?;
        }
        let mut is_wanted = vec![true; self.len()];
        let mut chat = chat::Reader::default();
        let mut timeline = self.timeline();
        while let mut rows = timeline.next_part()?
            && !rows.is_empty()
        {
            if only_last && is_short {
                let link = |row: &Row| link(row.call.number - 1, row.relation, row.previous_index);
                links.extend(rows.iter().filter_map(link));
            }
            for (index, previous) in links.drain(..) {
                is_wanted[previous] &=
                    timeline.calls.outline(index).is_none_or(|outline| outline.is_partial());
            }
            rows.retain(|row| is_wanted[row.call.number - 1]);
            rows.sort_by_key(|row| row.call.number);
            let mut parser = Parser::default();
            for row in rows {
                visit(&timeline.calls.line(row, &mut parser, &mut chat)?)?;
            }
        }
        Ok(())
    }

    fn line(&mut self, row: Row, parser: &mut Parser, chat: &mut chat::Reader) -> Result<Line> {
        let index = row.call.number - 1;
        let mut unmapped = Unmapped::default();
        let prompt = match self.next_prompt(index, parser) {
            Err(Error::Store(error)) => self.reader.set_aside(Err(error)),
            prompt => prompt?,
        };
        let is_kept = row.call.request.as_ref().is_some_and(|request| request.id.is_some());
        if let (None, true, Some(key)) = (&prompt, is_kept, self.entries[index].request) {
            let bytes = self.reader.body(key).and_then(|body| self.reader.bytes(&body));
            unmapped.request = bytes.map(|bytes| bodycut_prompt::escaped(&bytes));
        }
        let response = match self.entries[index].response {
            Some(_) => self.answer(index)?,
            None => prompt.as_ref().and_then(Prompt::response),
        };
        let mut answers = response.iter().flat_map(chat::answers);
        let answer = answers.next();
        unmapped.other_responses = answers.collect();
        if answer.is_none() {
            unmapped.response = response.as_ref().map(|response| response.raw());
        }
        let prompt = prompt.as_ref();
        let with_tools = prompt.filter(|prompt| !prompt.may_hide_tools());
        Ok(Line {
            session: escape(&self.info().name),
            row,
            partial: prompt.is_some_and(|prompt| prompt.is_partial()),
            messages: prompt.map(|prompt| chat.messages(prompt)),
            tools: with_tools
                .map(|prompt| prompt.settings().tools.iter().map(chat::tool).collect()),
            parameters: prompt.map(|prompt| {
                let parameters = prompt.settings().parameters.iter();
                parameters
                    .map(|setting| (setting.name.clone(), chat::value(&setting.json)))
                    .collect()
            }),
            response: answer,
            finish_reason: response.and_then(|response| response.finish_reason()),
            unmapped,
        })
    }
}
