//! One transcript from a trace's model calls and tool calls, which each show a part of it.

use evalpipe_core::{Message, Part, Speaker, ToolCall, ToolResult, Transcript};
use serde_json::Value as Json;

use crate::conventions::Reading;
use crate::payload::BROKEN;

/// Takes the calls in the order in which they started.
#[derive(Default)]
pub(crate) struct Builder {
    pub transcript: Transcript,
    /// Every call that the application made in this trace.
    pub calls: Vec<ToolCall>,
    /// Those that have no result yet.
    unanswered: Vec<ToolCall>,
    /// Whether a model asked for a tool, and neither its reply nor a tool's span says which.
    pub has_unseen_call: bool,
    /// The user's last message in the latest prompt. An errand's is in no message of the transcript.
    pub query: Option<String>,
    has_opening: bool,
}

impl Builder {
    pub fn model_call(&mut self, reading: &mut Reading) -> Result<(), String> {
        let Reading { span, input, output, .. } = reading;
        let failed = |fault: String| format!("in the span `{}`, {fault}", span.name);
        // Each call repeats the chat so far, which is read again only if it may have news.
        let follows_answer =
            self.transcript.messages.last().is_some_and(|last| last.speaker == Speaker::Assistant);
        if !self.has_opening || follows_answer || !self.unanswered.is_empty() {
            let asked = input.chat().transpose().map_err(failed)?;
            self.take_input(asked.unwrap_or_default().messages);
        } else if input.may_report_error()
            && let Some(Ok(asked)) = input.chat()
        {
            self.take_errors(&asked.messages);
        }
        let reply = output.reply().transpose().map_err(failed)?;
        let mut messages = reply.map(Transcript::into_reply_steps).unwrap_or_default();
        if reading.has_choices {
            messages.truncate(1);
        }
        if messages.is_empty() {
            match &*output.value() {
                Json::String(text) => messages.push(Message::of_text(Speaker::Assistant, text)),
                _ => self.has_unseen_call |= reading.ended_for_tools,
            }
        }
        for message in messages {
            self.unanswered.extend(message.tool_calls().cloned());
            self.calls.extend(message.tool_calls().cloned());
            self.transcript.messages.push(message);
        }
        Ok(())
    }

    pub fn tool_call(&mut self, reading: &Reading) -> Result<(), String> {
        let (span, name) = (&reading.span, &reading.tool);
        if reading.input.is_broken() {
            return Err(format!("in the span `{}`, {BROKEN}", span.name));
        }
        let (input, output) = (reading.input.value(), reading.output.value());
        let by_id = |call: &ToolCall| call.id.is_some() && call.id == reading.call_id;
        let by_arguments =
            |call: &ToolCall| call.name == *name && call.arguments.as_ref() == Some(&input);
        let by_name = |call: &ToolCall| call.name == *name;
        // One function may run every tool, and take the tool's name as an argument.
        let is_passed = |call: &ToolCall| {
            let mut values = input.as_object().into_iter().flat_map(|given| given.values());
            values.any(|value| value.as_str().or(value["name"].as_str()) == Some(&call.name))
        };
        let tests: [&dyn Fn(&ToolCall) -> bool; 4] = [&by_id, &by_arguments, &by_name, &is_passed];
        let (id, name) = match tests.iter().find_map(|test| self.unanswered.iter().position(test)) {
            // The next model call will show the result that this span left out.
            Some(_) if output.is_null() && span.error.is_none() => return Ok(()),
            Some(at) => {
                let ToolCall { id, name, .. } = self.unanswered.remove(at);
                (id, name)
            }
            None if self.is_retry(reading) => {
                self.transcript.messages.pop();
                (reading.call_id.clone(), name.clone())
            }
            None => {
                let id = reading.call_id.as_deref().unwrap_or(&span.id);
                // A tool that takes nothing still gives something, unless no content was captured.
                let arguments = match (&*input, &*output) {
                    (Json::Null, Json::Null) => Some(&ToolCall::UNRECORDED.into()),
                    (Json::Null, _) => None,
                    (given, _) => Some(given),
                };
                let call = ToolCall::new(Some(id), name, arguments);
                let named = (call.id.clone(), call.name.clone());
                self.calls.push(call.clone());
                self.transcript
                    .messages
                    .push(Message::new(Speaker::Assistant, vec![Part::ToolCall(call)]));
                self.has_unseen_call = false;
                named
            }
        };
        let text = match (&*output, &span.error) {
            (Json::String(text), _) | (Json::Null, Some(text)) => text.clone(),
            (Json::Null, None) => String::new(),
            (value, _) => value.to_string(),
        };
        let result = ToolResult {
            id,
            name: Some(name),
            text,
            is_error: span.error.is_some(),
            media: Vec::new(),
        };
        self.transcript.messages.push(Message::new(Speaker::Tool, vec![Part::ToolResult(result)]));
        Ok(())
    }

    /// Whether the application ran the last call again after it failed, unseen by the model.
    fn is_retry(&self, reading: &Reading) -> bool {
        let last = self.transcript.messages.last().and_then(Message::tool_result);
        last.is_some_and(|last| {
            last.is_error && last.id == reading.call_id && last.name.as_ref() == Some(&reading.tool)
        })
    }

    /// A tool's span may look well although the model was told of a failure.
    fn take_errors(&mut self, asked: &[Message]) {
        let is_since_reply = |message: &Message| message.speaker != Speaker::Assistant;
        for told in asked.iter().rev().take_while(|message| is_since_reply(message)) {
            let Some(told) = told.tool_result().filter(|told| told.id.is_some()) else { continue };
            let latest = self.transcript.messages.iter_mut().rev();
            for message in latest.take_while(|message| is_since_reply(message)) {
                if let [Part::ToolResult(known)] = &mut message.parts[..]
                    && known.id == told.id
                    && (told.is_error || told.text.contains("rror"))
                {
                    known.is_error |= told.is_error;
                    known.text.clone_from(&told.text);
                }
            }
        }
    }

    fn take_input(&mut self, mut asked: Vec<Message>) {
        self.take_errors(&asked);
        if let Some(query) = asked.iter().rfind(|message| message.speaker == Speaker::User) {
            self.query = Some(query.text());
        }
        if !self.has_opening {
            self.has_opening = !asked.is_empty();
            self.transcript.messages.splice(..0, asked);
            return;
        }
        // A call without the agent's earlier replies is another errand, and its prompt no user's message.
        let Some(last_reply) =
            asked.iter().rposition(|message| message.speaker == Speaker::Assistant)
        else {
            return;
        };
        for message in asked.drain(last_reply + 1..) {
            let answered = message.tool_result().map(|result| {
                self.unanswered.iter().position(|call| {
                    call.id == result.id
                        || (call.id.is_none() && Some(&call.name) == result.name.as_ref())
                })
            });
            match answered {
                Some(Some(at)) => drop(self.unanswered.remove(at)),
                Some(None) => continue,
                None => {}
            }
            self.transcript.messages.push(message);
        }
    }
}
