//! What a variant gives for a row. It replaces every output that the row had.

use std::borrow::Cow;

use evalpipe_core::{
    Answer, Cell, Message, REASONING, Role, Row, SPANS, Span, Speaker, ToolCall, Transcript, Usage,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::GIVEN_ROLES;

/// The scores that a variant's calls give by themselves.
pub const VARIANT_SCORES: [&str; 5] =
    ["latency", "time_to_first_token", "input_tokens", "output_tokens", "cost"];
/// The column with the whole chat, where the variant's reply had more to it than its text.
pub const TRANSCRIPT: &str = "transcript";
/// The column that marks a reply which was cut off (`length`) or declined (`refusal`).
pub const FINISH_REASON: &str = "finish_reason";

/// What a step, or a whole chain of them, gave for a row, and what that took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VariantOutput {
    /// A role is under its own name.
    pub columns: Map<String, Json>,
    /// `None` where nothing was called.
    pub seconds: Option<f64>,
    /// For a stream, the seconds until its first output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_token: Option<f64>,
    /// `None` where no model was.
    pub usage: Option<Usage>,
    /// Its steps, where it took several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Span>,
    /// What a tool loop needs in order to go on in a conversation's next turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_state: Option<Json>,
    /// The [`crate::Step::key`] that it was given for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// Why it has no response. The rest then says how far it came.
    #[serde(skip)]
    pub failure: Option<TryFailure>,
}

/// Why a try has no response.
#[derive(Clone, Debug)]
pub struct TryFailure {
    pub cause: String,
    /// Whether the application itself failed, as opposed to something that it calls.
    pub is_crash: bool,
    /// Whether the try gets the worst scores for it.
    pub scores_worst: bool,
}

impl VariantOutput {
    /// The same, as a try that gave no response.
    pub fn failed(self, cause: String, is_crash: bool) -> VariantOutput {
        VariantOutput { failure: Some(TryFailure { cause, is_crash, scores_worst: false }), ..self }
    }

    pub fn into_result(self) -> Result<VariantOutput, String> {
        match self.failure {
            Some(failure) => Err(failure.cause),
            None => Ok(self),
        }
    }

    /// Its columns as the results keep them.
    pub fn stored_columns(&self) -> Cow<'_, Map<String, Json>> {
        let mut columns = Cow::Borrowed(&self.columns);
        if self.failure.is_some() {
            columns.to_mut().insert(Role::Response.to_string(), Json::Null);
        }
        if !self.spans.is_empty() {
            columns.to_mut().insert(SPANS.to_owned(), serde_json::json!(self.spans));
        }
        columns
    }

    /// Takes a step's response apart if it is more than text, and reads any chat that came with it.
    /// `row` is what the step was asked.
    pub(crate) fn read_response(&mut self, row: &Row) -> Result<(), String> {
        let parsed = match self.columns.get(Role::Response.name()) {
            Some(Json::String(text)) => Answer::of_text(text),
            Some(value) => Transcript::read_reply(value).transpose()?.map(Answer::of),
            None => None,
        };
        let returned = self.columns.get(Role::Messages.name()).and_then(Transcript::read_chat);
        let returned =
            returned.transpose().map_err(|fault| format!("in the returned `messages`, {fault}"))?;
        if parsed.is_none() && returned.is_none() {
            return Ok(());
        }
        let mut chat = match row.chat() {
            Some(chat) => chat.messages().to_vec(),
            None => Vec::from_iter(
                row.text(Role::Query).map(|query| Message::of_text(Speaker::User, query)),
            ),
        };
        if let Some(parsed) = &parsed {
            self.columns.insert(Role::Response.to_string(), parsed.text.as_str().into());
            self.take(parsed);
        }
        match (returned, parsed) {
            (Some(returned), _) => {
                self.columns.shift_remove(Role::Messages.name());
                let answer = Answer::of_steps(new_steps(&returned.messages, &chat).to_vec());
                let is_answered =
                    returned.last_of(Speaker::Assistant) > returned.last_of(Speaker::User);
                if is_answered && answer.steps.iter().any(|step| step.speaker == Speaker::Assistant)
                {
                    self.columns
                        .entry(Role::Response.name())
                        .or_insert(answer.text.as_str().into());
                }
                self.take(&answer);
                if returned.last_of(Speaker::User).is_some() {
                    chat.clear();
                }
                chat.extend(returned.messages);
            }
            (None, Some(reply)) if reply.has_steps() => chat.extend(reply.steps),
            (None, _) => return Ok(()),
        }
        // A tool loop or a trace has seen more of the chat than a reply shows.
        self.columns
            .entry(TRANSCRIPT)
            .or_insert_with(|| chat.iter().map(Message::to_stored).collect());
        Ok(())
    }

    /// Adds what an answer has beside its text, unless the step gave that itself.
    fn take(&mut self, answer: &Answer) {
        let calls = (!answer.tool_calls.is_empty())
            .then(|| answer.tool_calls.iter().map(ToolCall::to_openai).collect());
        let reasoning = (!answer.reasoning.is_empty()).then(|| answer.reasoning.as_str().into());
        let ending = FinishReason::of(answer).map(|ending| ending.name().into());
        for (name, value) in
            [(Role::ToolCalls.name(), calls), (REASONING, reasoning), (FINISH_REASON, ending)]
        {
            if let Some(value) = value {
                self.columns.entry(name).or_insert(value);
            }
        }
    }

    pub fn apply(&self, row: &mut Row) {
        for (name, value) in &self.columns {
            match GIVEN_ROLES.into_iter().find(|role| role.name() == name) {
                Some(role) => row.give(role, Cell::from_json(value)),
                None => row.set_column(name.clone().into(), Cell::from_json(value)),
            }
        }
        if let Some(tools) = self.columns.get(Role::ToolDefinitions.name()) {
            row.give(Role::ToolDefinitions, Cell::from_json(tools));
        }
        if let Some(Ok(chat)) = self.columns.get(TRANSCRIPT).and_then(Transcript::read_chat) {
            row.set_chat(chat, false);
        }
    }

    pub fn extend(&mut self, later: VariantOutput) {
        // The wait for the last step's first output includes the steps before it.
        self.first_token = later.first_token.map(|wait| wait + self.seconds.unwrap_or(0.0));
        self.columns.extend(later.columns);
        self.spans.extend(later.spans);
        self.tool_state = later.tool_state.or(self.tool_state.take());
        self.failure = later.failure;
        self.seconds = [self.seconds, later.seconds].into_iter().flatten().reduce(|a, b| a + b);
        if let Some(usage) = later.usage {
            *self.usage.get_or_insert_default() += usage;
        }
    }

    pub fn response(&self) -> Option<String> {
        Some(Cell::from_json(self.columns.get(Role::Response.name())?)?.as_str().to_owned())
    }

    /// Where a function returned an object that has no response, takes that object for the response.
    pub fn with_object_as_response(mut self) -> VariantOutput {
        let is_reply =
            [Role::Response.name(), TRANSCRIPT].iter().any(|name| self.columns.contains_key(*name));
        if !is_reply && self.columns.get("error").is_none_or(Json::is_null) {
            self.columns = Map::from_iter([(Role::Response.to_string(), self.columns.into())]);
        }
        self
    }

    /// The row error for a last step that gave no response.
    pub fn no_response(&self) -> String {
        if self.columns.contains_key(Role::Response.name()) {
            return "the result's `response` is null".to_owned();
        }
        let keys = Vec::from_iter(self.columns.keys().map(String::as_str));
        format!("the result has no `response`, only `{}`", keys.join("`, `"))
    }

    pub fn finish_reason(&self) -> Option<FinishReason> {
        let name = self.columns.get(FINISH_REASON)?;
        [FinishReason::CutOff, FinishReason::Refused]
            .into_iter()
            .find(|ending| name == ending.name())
    }
}

/// The messages of a returned chat that follow what the application was asked.
fn new_steps<'m>(returned: &'m [Message], asked: &[Message]) -> &'m [Message] {
    let is_query = |message: &Message| message.speaker == Speaker::User;
    let queries = returned.iter().enumerate().filter(|(_, message)| is_query(message));
    let known = asked.iter().filter(|message| is_query(message)).count().max(1);
    let start = queries.take(known).last().map_or(0, |(position, _)| position + 1);
    // The chat that it was given may have ended with tool steps of its own.
    let given = asked.iter().rposition(is_query).map_or(&[][..], |query| &asked[query + 1..]);
    let repeated = returned[start..]
        .iter()
        .zip(given)
        .take_while(|(step, given)| step.to_openai() == given.to_openai());
    &returned[start + repeated.count()..]
}

/// How a reply ended, if not in the usual way. Such replies are scored, and counted in the run's notes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    CutOff,
    Refused,
}

impl FinishReason {
    pub fn of(answer: &Answer) -> Option<FinishReason> {
        if answer.is_refusal {
            Some(FinishReason::Refused)
        } else {
            answer.is_cut_off.then_some(FinishReason::CutOff)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            FinishReason::CutOff => "length",
            FinishReason::Refused => "refusal",
        }
    }
}
