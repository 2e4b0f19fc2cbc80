//! One conversation, a round at a time. The order of draws is part of the published workload.

use std::rc::Rc;

use super::shape::{Message, Request, Role, Speller};
use super::text::Author;
use super::{Call, Habit, Relation, Settings, Strategy, Truth};
use crate::Rng;

/// How long a conversation goes on once its window has filled.
const ROUNDS_WHEN_FULL: usize = 200;
const KEPT_BY_SUMMARY: usize = 4;
const CLEARED: &str = "[cleared]";

pub struct Agent {
    settings: Settings,
    speller: Speller,
    author: Author,
    conversation: usize,
    system: Rc<Message>,
    tools: Rc<str>,
    history: Vec<Message>,
    /// How the history came from that of the last call, and how much of it that call had.
    relation: Relation,
    kept: usize,
    round: usize,
    /// `None` until the window fills.
    rounds_left: Option<usize>,
    streams: usize,
}

impl Agent {
    pub fn first(settings: &Settings) -> Self {
        let speller = Speller::new(settings);
        let mut author = author(settings, 0);
        let system = Message::new(Role::System, String::new(), author.text(1500));
        let count = if settings.has(Habit::Tools) { 12 } else { 0 };
        let descriptions: Vec<_> = (0..count).map(|_| author.text(300)).collect();
        Self::new(settings, author, 0, system.into(), speller.tools(&descriptions).into())
    }

    /// Another conversation with the same system prompt and tools.
    pub fn sibling(&self, conversation: usize) -> Self {
        let author = author(&self.settings, conversation);
        Self::new(&self.settings, author, conversation, self.system.clone(), self.tools.clone())
    }

    fn new(
        settings: &Settings,
        author: Author,
        conversation: usize,
        system: Rc<Message>,
        tools: Rc<str>,
    ) -> Self {
        let mut agent = Self {
            settings: settings.clone(),
            speller: Speller::new(settings),
            author,
            conversation,
            system,
            tools,
            history: Vec::new(),
            relation: Relation::First,
            kept: 0,
            round: 0,
            rounds_left: None,
            streams: 0,
        };
        agent.history = vec![agent.question()];
        agent
    }

    /// The main agent's next call and any that it causes. Empty once the conversation is over.
    pub fn round(&mut self) -> Vec<Call> {
        if self.rounds_left == Some(0) || self.settings.max_rounds == Some(self.round) {
            return Vec::new();
        }
        let mut history = std::mem::take(&mut self.history);
        let (system, tools) = (self.system.clone(), self.tools.clone());
        let mut calls = Vec::new();
        let turn = if self.round % 4 == 3 { self.answer_and_question() } else { self.tool_use() };
        let truth = self.truth(0, self.relation, self.kept);
        calls.push(self.call(Some(&system), &tools, &history, &turn[0], truth));
        if turn[1].role == Role::Tool && self.sometimes(Habit::Subagents, 8) {
            self.subagent(&mut calls);
        }
        if self.sometimes(Habit::SideCalls, 8) {
            let prompt = format!("Write a title for: {}", self.author.text(200));
            let title = self.author.text(40);
            calls.push(self.one_off(prompt, title));
        }
        (self.relation, self.kept) = (Relation::Continues, history.len());
        history.extend(turn);
        self.history = history;

        if size(&self.history) > self.limit() {
            self.rounds_left.get_or_insert(ROUNDS_WHEN_FULL);
            match self.settings.strategy {
                Strategy::None => self.rounds_left = Some(0),
                Strategy::Trim => self.trim(),
                Strategy::Summarise => calls.push(self.summarise()),
            }
        } else if self.sometimes(Habit::Clearing, 12) {
            self.clear_old_results();
        }
        self.rounds_left = self.rounds_left.map(|left| left.saturating_sub(1));
        self.round += 1;
        calls
    }

    fn limit(&self) -> usize {
        4 * self.settings.window.0
    }

    fn sometimes(&mut self, habit: Habit, one_in: usize) -> bool {
        self.settings.has(habit) && self.author.rng.one_in(one_in)
    }

    fn question(&mut self) -> Message {
        let mut question = Message::new(Role::Human, self.author.id("h"), self.author.text(150));
        question.image = self.sometimes(Habit::Images, 4).then(|| self.author.image());
        question
    }

    fn answer_and_question(&mut self) -> [Message; 2] {
        [Message::new(Role::Ai, self.author.id("run"), self.author.text(600)), self.question()]
    }

    fn tool_use(&mut self) -> [Message; 2] {
        let tool_call = self.author.id("call");
        let mut calling = Message::new(Role::Ai, self.author.id("run"), self.author.text(200));
        let mut result = Message::new(Role::Tool, self.author.id("t"), self.author.tool_result());
        (calling.tool_call, result.tool_call) = (Some(tool_call.clone()), Some(tool_call));
        [calling, result]
    }

    fn trim(&mut self) {
        let (mut size, mut dropped) = (size(&self.history), 0);
        while size > 7 * self.limit() / 10 && self.history.len() - dropped > 2 {
            size -= self.history[dropped].size();
            dropped += 1;
        }
        self.history.drain(..dropped);
        (self.relation, self.kept) = (Relation::Trimmed, self.kept - dropped);
    }

    fn summarise(&mut self) -> Call {
        let summary = self.author.text(2000);
        let mut prompt = String::from("Summarise this conversation:\n");
        for message in &self.history {
            prompt += &format!("{}: {}\n", message.role.langchain_type(), message.text);
        }
        let text = format!("Here is a summary of the conversation to date:\n\n{summary}");
        let call = self.one_off(prompt, summary);
        let dropped = self.history.len().saturating_sub(KEPT_BY_SUMMARY);
        self.history.splice(..dropped, [Message::new(Role::Human, self.author.id("h"), text)]);
        (self.relation, self.kept) = (Relation::Summarised, self.kept - dropped);
        call
    }

    /// Spares the two newest results that the model has seen.
    fn clear_old_results(&mut self) {
        let results = self.history[..self.kept].iter_mut().filter(|m| m.role == Role::Tool);
        for result in results.rev().skip(2).filter(|result| result.text != CLEARED) {
            result.replace_text(CLEARED);
            (self.relation, self.kept) = (Relation::Edited, self.kept - 1);
        }
    }

    fn subagent(&mut self, calls: &mut Vec<Call>) {
        let stream = self.new_stream();
        let brief = "You research one question with the tools, and report briefly.";
        let system = Message::new(Role::System, String::new(), brief.into());
        let (tools, mut history) = (self.tools.clone(), vec![self.question()]);
        for step in 0..2 + self.author.rng.below(3) {
            let relation = if step == 0 { Relation::First } else { Relation::Continues };
            let truth = self.truth(stream, relation, history.len().saturating_sub(2));
            let turn = self.tool_use();
            calls.push(self.call(Some(&system), &tools, &history, &turn[0], truth));
            history.extend(turn);
        }
    }

    fn one_off(&mut self, prompt: String, answer: String) -> Call {
        let stream = self.new_stream();
        let prompt = Message::new(Role::Human, self.author.id("h"), prompt);
        let answer = Message::new(Role::Ai, String::new(), answer);
        self.call(None, "", &[prompt], &answer, self.truth(stream, Relation::First, 0))
    }

    fn new_stream(&mut self) -> usize {
        self.streams += 1;
        self.streams
    }

    fn truth(&self, stream: usize, relation: Relation, kept: usize) -> Truth {
        Truth { conversation: self.conversation, stream, relation, kept }
    }

    fn call(
        &mut self,
        system: Option<&Message>,
        tools: &str,
        history: &[Message],
        answer: &Message,
        truth: Truth,
    ) -> Call {
        let nonce = self.settings.has(Habit::ChangingField).then(|| self.author.random_id());
        let body = self.speller.request(&Request { nonce, system, tools, history });
        let response =
            self.settings.has(Habit::Responses).then(|| self.speller.response(answer, body.len()));
        Call { body, response, truth }
    }
}

fn author(settings: &Settings, conversation: usize) -> Author {
    let seed =
        settings.seed.wrapping_add((conversation as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let rng = Rng::with(settings.generator, seed);
    Author::new(rng, settings.has(Habit::Unicode), conversation * 10_000)
}

fn size(history: &[Message]) -> usize {
    history.iter().map(Message::size).sum()
}
