//! Reading what a row's roles really say: a chat in its query, a provider's reply in its response.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::transcript::split_reasoning;
use crate::{
    Cell, Chat, Message, Part, Role, Row, Speaker, ToolCall, Transcript, Turn, excerpt, interface,
};

/// The column that holds a response's reasoning, unless the data has one of that name.
pub const REASONING: &str = "reasoning";

/// An application's answer, taken apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub text: String,
    pub reasoning: String,
    pub tool_calls: Vec<ToolCall>,
    /// The assistant's messages and the tools' results, of which the last answer is `text`.
    pub steps: Vec<Message>,
    pub is_cut_off: bool,
    pub is_refusal: bool,
}

impl Answer {
    /// `None` for a value that is no reply: plain text without reasoning, or an object of the user's own.
    pub fn read(cell: &Cell) -> Option<Result<Answer, String>> {
        let parse = || cell.structure().or_else(|| crate::literal::parse_object(cell.as_str()));
        let value = if Transcript::is_own_object(cell) { None } else { parse() };
        match value.and_then(|value| Transcript::read_reply(&value)) {
            Some(reply) => Some(reply.map(Answer::of)),
            None => Answer::of_text(cell.as_str()).map(Ok),
        }
    }

    /// `None` if the text has no reasoning to take out.
    pub fn of_text(text: &str) -> Option<Answer> {
        let (reasoning, answer) = split_reasoning(text)?;
        let is_cut_off = answer.is_empty() && text.trim_end().ends_with(reasoning);
        let parts = vec![Part::Reasoning(reasoning.to_owned()), Part::Text(answer.to_owned())];
        Some(Answer {
            is_cut_off,
            ..Answer::of_steps(vec![Message::new(Speaker::Assistant, parts)])
        })
    }

    /// What follows the user's last message in a reply that may repeat the chat.
    pub fn of(reply: Transcript) -> Answer {
        Answer { is_cut_off: reply.is_cut_off, ..Answer::of_steps(reply.into_reply_steps()) }
    }

    pub fn of_steps(steps: Vec<Message>) -> Answer {
        let last = steps.iter().rfind(|message| message.speaker == Speaker::Assistant);
        Answer {
            text: last.map(Message::text).unwrap_or_default(),
            reasoning: Vec::from_iter(steps.iter().flat_map(Message::reasoning)).join("\n\n"),
            tool_calls: steps.iter().flat_map(Message::tool_calls).cloned().collect(),
            is_cut_off: false,
            is_refusal: last.is_some_and(Message::is_refusal),
            steps,
        }
    }

    /// Whether there is more to its steps than its text.
    pub fn has_steps(&self) -> bool {
        self.steps.len() > 1
            || !self.tool_calls.is_empty()
            || self.steps.iter().any(|step| step.media().next().is_some())
    }
}

impl<'a> Row<'a> {
    /// Reads the row's chat, its query and its reference. Everything else needs this done first.
    pub fn read_inputs(&mut self) -> Result<(), String> {
        if let Some(cell) = self.role(Role::Messages) {
            match Transcript::read_cell(cell) {
                Some(chat) => self.set_chat(chat?, false),
                // Beside a query or a response, a `conversation` column may be anything, such as a number.
                None if self.role(Role::Response).or(self.role(Role::Query)).is_some()
                    && !cell.as_str().starts_with("[{") =>
                {
                    self.set_role(Role::Messages, None);
                }
                None => return Err(Transcript::no_chat(cell)),
            }
        }
        if self.text(Role::Query).is_some_and(|query| query.trim().is_empty()) {
            self.set_role(Role::Query, None);
        }
        let query = self.role(Role::Query).and_then(Cell::structure);
        if let Some(chat) = query.and_then(|value| Transcript::read_query(&value)) {
            let chat = chat.map_err(|fault| format!("in the query, {fault}"))?;
            self.give(Role::Query, chat.user_texts().next_back().map(Cell::from));
            if self.chat().is_none() {
                self.set_chat(chat, true);
            }
        }
        self.read_reference()
    }

    /// A reference may be a message, or SQuAD's object of texts and their places.
    fn read_reference(&mut self) -> Result<(), String> {
        let may_hold_more = |cell: &&Cell| {
            let text = cell.as_str();
            cell.may_be_structure()
                && text.contains('{')
                && (text.contains("answer_start") || !Transcript::is_own_object(cell))
        };
        let cell = self.role(Role::GroundTruth).filter(may_hold_more);
        let Some(value) = cell.and_then(Cell::structure) else { return Ok(()) };
        if value["text"].is_array() && value["answer_start"].is_array() {
            self.give(Role::GroundTruth, Cell::from_json(&value["text"]));
        } else if let Some(reply) = Transcript::read_reply(&value) {
            let answer = Answer::of(reply.map_err(|fault| format!("in the reference, {fault}"))?);
            // The tool metrics read expected calls from it as it is.
            if answer.tool_calls.is_empty() {
                self.give(Role::GroundTruth, Some(answer.text.into()));
            }
        }
        Ok(())
    }

    /// Leaves the row as an application gets it: its chat ends where the assistant is to speak.
    pub fn pose(&mut self) {
        let Some(chat) = &mut self.chat else { return };
        // A chat that ends with a tool's result asks for the next step.
        if chat.messages().last().is_some_and(|last| last.speaker != Speaker::Tool)
            && chat.query().is_some()
        {
            chat.end -= chat.reply().len();
        }
        self.take_query_from_chat();
    }

    /// Reads a response that the data holds. Gives it if it was more than plain text.
    pub fn read_response(&mut self) -> Result<Option<Answer>, String> {
        let answer = self.role(Role::Response).and_then(Answer::read).transpose();
        let answer = answer.map_err(|fault| format!("in the response, {fault}"))?;
        if let Some(answer) = &answer {
            self.give(Role::Response, Some(answer.text.clone().into()));
            if !answer.reasoning.is_empty() && self.get(REASONING).is_none() {
                self.set_column(REASONING.into(), Some(answer.reasoning.clone().into()));
            }
        }
        match answer.as_ref().filter(|answer| answer.has_steps()) {
            Some(answer) => {
                if self.role(Role::ToolCalls).is_none() {
                    self.give_tool_calls(&answer.tool_calls);
                }
                self.pose();
                self.extend_chat(answer.steps.clone());
            }
            None => self.end_chat_with_response(),
        }
        Ok(answer)
    }

    /// Makes the response the chat's last message, after any tool steps that led to it.
    pub fn end_chat_with_response(&mut self) {
        let (Some(chat), Some(response)) = (self.chat(), self.text(Role::Response)) else { return };
        let is_step = |message: &Message| {
            message.speaker == Speaker::Tool || message.tool_calls().next().is_some()
        };
        let reply = chat.reply();
        let steps = reply.iter().rposition(is_step).map_or(0, |last| last + 1);
        let lacks_calls = self.role(Role::ToolCalls).is_none();
        let calls = reply.iter().filter(|_| lacks_calls).flat_map(Message::tool_calls);
        let calls = Vec::from_iter(calls.cloned());
        let is_there = reply
            .last()
            .is_some_and(|last| last.speaker == Speaker::Assistant && last.text() == response);
        if !is_there {
            let (end, answer) =
                (chat.end - (reply.len() - steps), Message::of_text(Speaker::Assistant, response));
            if let Some(chat) = self.chat.as_mut().filter(|chat| chat.query().is_some()) {
                chat.end = end;
            }
            self.extend_chat(vec![answer]);
        }
        if !calls.is_empty() {
            self.give_tool_calls(&calls);
        }
        self.take_query_from_chat();
    }

    /// Adds messages to the chat. A row without one gets one that starts with its query.
    pub fn extend_chat(&mut self, more: Vec<Message>) {
        let is_query = self.chat().is_some_and(|chat| chat.is_query);
        let mut messages = match self.chat() {
            Some(chat) => chat.messages().to_vec(),
            None => Vec::from_iter(
                self.text(Role::Query).map(|query| Message::of_text(Speaker::User, query)),
            ),
        };
        messages.extend(more);
        let extra = self.chat().map(|chat| chat.transcript.extra.clone()).unwrap_or_default();
        self.set_chat(Transcript { messages, extra, is_cut_off: false }, is_query);
    }

    pub fn set_chat(&mut self, transcript: Transcript, is_query: bool) {
        if self.role(Role::ToolDefinitions).is_none() {
            let tools = ["tools", "toolConfig", "tool_definitions"]
                .iter()
                .find_map(|key| transcript.extra.get(*key));
            self.set_role(Role::ToolDefinitions, tools.and_then(Cell::from_json));
        }
        // The cell only says that there is a chat. `Row::value` writes it out when it is asked for.
        if self.role(Role::Messages).is_none() {
            self.set_role(Role::Messages, Some(Cell::Json("[{}]".into())));
        }
        self.chat = Some(Chat {
            end: transcript.messages.len(),
            transcript: Arc::new(transcript),
            is_query,
        });
    }

    /// Sets the calls in OpenAI's shape, which is what templates and functions get.
    pub fn give_tool_calls(&mut self, calls: &[ToolCall]) {
        self.give(Role::ToolCalls, Some(ToolCall::to_cell(calls)));
    }

    fn take_query_from_chat(&mut self) {
        if self.role(Role::Query).is_none()
            && let Some(query) = self.chat().and_then(Chat::query).map(Message::text)
        {
            self.give(Role::Query, Some(query.into()));
        }
    }

    /// The row for one answer of its chat. Its query is the user's latest message, its tool calls
    /// are those that led to the answer, and its chat ends there.
    pub fn turn(&self, turn: Turn) -> Row<'_> {
        let mut row = self.borrowed();
        let Some(Chat { transcript, .. }) = self.chat() else { return row };
        let (answer, query) =
            (&transcript.messages[turn.answer], turn.query.map(|at| &transcript.messages[at]));
        row.chat =
            Some(Chat { transcript: transcript.clone(), end: turn.answer + 1, is_query: false });
        row.give(Role::Response, Some(answer.text().into()));
        if let Some(query) = query {
            row.give(Role::Query, Some(query.text().into()));
        }
        let steps = &transcript.messages[turn.start..=turn.answer];
        let calls = Vec::from_iter(steps.iter().flat_map(Message::tool_calls).cloned());
        if !calls.is_empty() {
            row.give_tool_calls(&calls);
        }
        for role in [Role::Context, Role::GroundTruth] {
            let holders =
                [Some(&answer.extra), query.map(|message| &message.extra), Some(&transcript.extra)];
            let lookup = |extra: &serde_json::Map<_, _>| {
                role.column_names().find_map(|name| extra.get(name).and_then(Cell::from_json))
            };
            if let Some(cell) = holders.into_iter().flatten().find_map(lookup) {
                row.give(role, Some(cell));
            }
        }
        row
    }

    /// The calls that the application made: the row's `tool_calls`, or else all those in its chat.
    pub fn tool_calls(&self) -> Result<Vec<ToolCall>, String> {
        match (self.role(Role::ToolCalls), self.chat()) {
            (Some(cell), _) => ToolCall::read_all(cell),
            (None, Some(chat)) => {
                Ok(chat.messages().iter().flat_map(Message::tool_calls).cloned().collect())
            }
            (None, None) => Ok(Vec::new()),
        }
    }

    /// The query and the response as a person should see them. What cannot be read is shown as it is.
    pub fn exchange(&self) -> (Option<String>, Option<String>) {
        let mut row = self.borrowed();
        if row.read_inputs().is_ok() && row.read_response().is_ok() {
            row.take_query_from_chat();
        }
        let answers = row.chat().map(|chat| {
            Vec::from_iter(chat.turns().iter().map(|turn| chat.messages()[turn.answer].text()))
                .join("\n\n")
        });
        let response =
            row.text(Role::Response).map(str::to_owned).or(answers.filter(|all| !all.is_empty()));
        (row.text(Role::Query).map(str::to_owned), response)
    }

    /// Why a role that should be text is not: it holds an object that no dialect knows.
    /// `column` is where the role is read from.
    pub fn object_fault(&self, role: Role, column: &str) -> Option<String> {
        let cell = self.role(role)?;
        let is_json =
            matches!(cell, Cell::Json(raw) if raw.starts_with(['{', '[']) && raw.contains('{'));
        let value = is_json.then(|| cell.structure()).flatten()?;
        let is_text = |item: &Json| !item.is_object() || crate::cell::own_text(item).is_some();
        let is_fine = match (&value, role) {
            (Json::Array(items), Role::GroundTruth | Role::Context) => items.iter().all(is_text),
            (Json::Array(items), _) => !items.iter().any(Json::is_object),
            (object, Role::Context) => is_text(object),
            _ => false,
        };
        if is_fine {
            return None;
        }
        let remedy = match path_to_text(&value, role) {
            Some((path, _)) => format!(
                "Name the text within it: {}",
                interface::column_setting(role, &format!("{column}{path}"))
            ),
            None => {
                "It holds no text, so it needs a metric that reads values, such as `json_equal`"
                    .to_owned()
            }
        };
        Some(format!(
            "the {role} is an object, and this metric reads text: {}. {remedy}",
            excerpt(cell.as_str(), 60)
        ))
    }
}

/// The dotted path to the likeliest text in a value, and how likely that is.
fn path_to_text(value: &Json, role: Role) -> Option<(String, (bool, usize))> {
    const LIKELY: [&str; 6] = ["text", "content", "value", "result", "message", "body"];
    const NEVER: [&str; 9] =
        ["role", "type", "id", "model", "object", "status", "name", "finish_reason", "created_at"];
    match value {
        Json::String(text) => Some((String::new(), (false, text.len()))),
        Json::Array(items) => {
            let step = if matches!(role, Role::GroundTruth | Role::Context) { "*" } else { "0" };
            let (path, rank) = path_to_text(items.first()?, role)?;
            let is_list_of_texts = path.is_empty() && step == "*";
            Some((if is_list_of_texts { path } else { format!(".{step}{path}") }, rank))
        }
        Json::Object(fields) => {
            let each = fields.iter().filter(|(key, _)| !NEVER.contains(&key.as_str())).filter_map(
                |(key, value)| {
                    let (path, (is_named, length)) = path_to_text(value, role)?;
                    let is_likely = LIKELY.contains(&key.as_str())
                        || role.column_names().any(|name| key.contains(name));
                    Some((format!(".{key}{path}"), (is_named || is_likely, length)))
                },
            );
            each.max_by_key(|(_, rank)| *rank)
        }
        _ => None,
    }
}
