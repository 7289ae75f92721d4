//! A step that lets a model call tools until it answers.

use evalpipe_core::{
    Message, Part, Role, Row, Span, SpanKind, Speaker, ToolCall, ToolResult, Transcript, count,
};
use evalpipe_llm::{Meter, Model, Reply, Request};
use evalpipe_prompt::Prompt;
use evalpipe_worker::{Failure, ReadFiles};
use futures::future::{BoxFuture, try_join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::output::TRANSCRIPT;
use crate::prompt::of_model;
use crate::tools::{STATE, ToolOutcome, ToolState};
use crate::{Action, CallContext, Called, PromptAction, Tools, VariantOutput};

/// The column that brings [`VariantOutput::tool_state`] to a conversation's next turn.
pub const TOOL_STATE: &str = "_tool_state";

pub struct ToolLoop {
    asking: PromptAction,
    tools: Tools,
    max_steps: usize,
    reads: Option<Vec<String>>,
}

impl ToolLoop {
    pub fn new(asking: PromptAction, tools: Tools, max_steps: usize) -> ToolLoop {
        let of_prompt = asking.prompt.all_variables().iter().cloned();
        let reads = tools.reads().map(|names| of_prompt.chain(names.map(str::to_owned)).collect());
        ToolLoop { asking, tools, max_steps, reads }
    }
}

impl Action for ToolLoop {
    fn needs(&self) -> &[String] {
        self.asking.needs()
    }

    fn reads(&self) -> Option<&[String]> {
        self.reads.as_deref()
    }

    fn may_add(&self, name: &str, role: Option<Role>) -> bool {
        self.asking.may_add(name, role)
            || matches!(role, Some(Role::Messages | Role::ToolDefinitions))
            || name == evalpipe_core::SPANS
            || (name == STATE && self.tools.is_stateful())
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = self.asking.settings();
        settings
            .extend([("tools", self.tools.digest()), ("max_steps", self.max_steps.to_string())]);
        settings
    }

    fn prompted(&self) -> Option<(&Prompt, &Model)> {
        self.asking.prompted()
    }

    fn concurrency(&self) -> usize {
        self.asking.concurrency()
    }

    fn read_files(&self) -> Option<&ReadFiles> {
        self.tools.python.as_ref()?.read_files()
    }

    fn unseen(&self) -> Option<String> {
        self.tools.python.as_ref()?.unseen()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(pool) = &self.tools.python {
                pool.close().await;
            }
        })
    }

    fn call<'a>(
        &'a self,
        row: &'a Row<'a>,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Called, Failure>> {
        Box::pin(async move { Conversation::new(self, row, context)?.run().await })
    }
}

/// One try, as far as it has come.
struct Conversation<'a> {
    of: &'a ToolLoop,
    row: &'a Row<'a>,
    context: CallContext<'a>,
    request: Request,
    offered: Vec<Json>,
    transcript: Transcript,
    calls: Vec<ToolCall>,
    state: ToolState,
    output: VariantOutput,
}

/// A call's result with the time at which it came, as the journal keeps it.
#[derive(Serialize, Deserialize)]
struct Timed<T> {
    result: T,
    start: f64,
    end: f64,
}

impl<'a> Conversation<'a> {
    fn new(of: &'a ToolLoop, row: &'a Row<'a>, context: CallContext<'a>) -> Result<Self, Failure> {
        let mut request = of.asking.request(row).map_err(Failure::Unavailable)?;
        let mut offered = of.tools.definitions(row).map_err(Failure::Unavailable)?;
        let of_prompt =
            request.parameters.get("tools").and_then(Json::as_array).cloned().unwrap_or_default();
        let (functions, mut sent): (Vec<_>, Vec<_>) =
            of_prompt.into_iter().partition(|tool| tool["function"].is_object());
        for tool in functions.into_iter().rev().map(|mut tool| tool["function"].take()) {
            offered.retain(|other| other["name"] != tool["name"]);
            offered.insert(0, tool);
        }
        sent.extend(offered.iter().map(|tool| json!({"type": "function", "function": tool})));
        if !sent.is_empty() {
            request.parameters.insert("tools".into(), sent.into());
        }
        let carried = row.get(TOOL_STATE).and_then(|cell| serde_json::from_str(cell.as_str()).ok());
        Ok(Conversation {
            transcript: Transcript::of(request.messages.iter().filter_map(as_said)),
            state: carried.unwrap_or_else(ToolState::new),
            calls: Vec::new(),
            output: VariantOutput::default(),
            of,
            row,
            context,
            request,
            offered,
        })
    }

    async fn run(mut self) -> Result<Called, Failure> {
        for step in 1..=self.of.max_steps {
            let reply = self.ask_model(step).await?;
            let calls: Vec<_> = reply
                .tool_calls
                .iter()
                .map(ToolCall::read)
                .collect::<Result<_, _>>()
                .map_err(Failure::Unavailable)?;
            let mut parts =
                vec![Part::Reasoning(reply.reasoning.clone()), Part::Text(reply.text.clone())];
            parts.extend(calls.iter().cloned().map(Part::ToolCall));
            self.transcript.push(Message::new(Speaker::Assistant, parts));
            self.calls.extend(calls.iter().cloned());
            if calls.is_empty() {
                self.output.columns.extend(of_model(&reply, self.of.asking.is_response).columns);
                return Ok(Called {
                    result: Some(reply.text.into()),
                    output: self.finish().await?,
                });
            }
            // Results that no model will read are not worth their side effects.
            if step < self.of.max_steps {
                self.request.messages.push(reply.to_message());
                self.call_tools(step, &calls).await?;
            }
        }
        let cause = format!(
            "it had not answered after {}; `max_steps` allows more",
            count(self.of.max_steps, "step")
        );
        Ok(Called { result: None, output: self.finish().await?.failed(cause, true) })
    }

    async fn ask_model(&mut self, step: usize) -> Result<Reply, Failure> {
        let (model, meter) = (&self.of.asking.model, Meter::default());
        let cut_off = format!("{step} cut off");
        let ask = self.of.asking.ask(&self.request, self.context.checkpoints, &cut_off, &meter);
        let Timed { result: mut reply, end, .. } =
            self.once(&step.to_string(), &meter, ask).await?;
        // Some servers give no ids, and a result must name its call.
        for (call, number) in reply.tool_calls.iter_mut().zip(1..) {
            if call["id"].as_str().is_none_or(str::is_empty) {
                call["id"] = format!("call_{step}_{number}").into();
            }
        }
        let VariantOutput { seconds, usage, .. } = of_model(&reply, false);
        let name = if reply.model.is_empty() { model.identity() } else { &reply.model };
        let unanswered = self
            .request
            .messages
            .iter()
            .rposition(|said| said.role == "assistant")
            .map_or(0, |last| last + 1);
        let sent = self.request.messages[unanswered..]
            .iter()
            .filter_map(as_said)
            .map(|said| said.to_openai());
        let span = Span {
            input: json!({"messages": Vec::from_iter(sent)}),
            output: as_said(&reply.to_message()).map(|said| said.to_openai()).unwrap_or_default(),
            model: Some(name.to_owned()),
            ..Span::between(end - reply.latency.as_secs_f64(), end, SpanKind::Model, name)
                .with_usage(usage)
        };
        self.output.extend(VariantOutput {
            seconds,
            usage,
            spans: vec![span],
            ..Default::default()
        });
        Ok(reply)
    }

    /// Tools that keep state are called in the model's order, so that a try can be repeated.
    async fn call_tools(&mut self, step: usize, calls: &[ToolCall]) -> Result<(), Failure> {
        let at_once = if self.of.tools.is_stateful() { 1 } else { calls.len() };
        for together in Vec::from_iter(calls.iter().zip(1..)).chunks(at_once) {
            let outcomes =
                try_join_all(together.iter().map(async |(call, number): &(&ToolCall, usize)| {
                    let ask = self.of.tools.call(call, &self.offered, self.row, &self.state);
                    self.once(&format!("{step}.{number}"), &Meter::default(), ask).await
                }));
            let outcomes = outcomes.await?;
            let longest = outcomes.iter().map(|timed| timed.end - timed.start).fold(0.0, f64::max);
            *self.output.seconds.get_or_insert(0.0) += longest;
            for ((call, _), outcome) in together.iter().zip(outcomes) {
                self.add_result(call, outcome);
            }
        }
        Ok(())
    }

    fn add_result(&mut self, call: &ToolCall, Timed { result, start, end }: Timed<ToolOutcome>) {
        self.state.advance(&result);
        let ToolOutcome { text, is_error, .. } = result;
        self.output.spans.push(Span {
            input: call.arguments.clone().unwrap_or_default(),
            output: text.as_str().into(),
            error: is_error.then(|| text.clone()),
            ..Span::between(start, end, SpanKind::Tool, &call.name)
        });
        self.request
            .messages
            .push(evalpipe_llm::Message::tool_result(call.id.clone().unwrap_or_default(), &text));
        let result = ToolResult {
            id: call.id.clone(),
            name: Some(call.name.clone()),
            text,
            is_error,
            media: Vec::new(),
        };
        self.transcript.push(Message::new(Speaker::Tool, vec![Part::ToolResult(result)]));
    }

    /// What the call gave before a resume, or else what it gives now.
    async fn once<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        meter: &Meter,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<Timed<T>, Failure> {
        let checkpoints = self.context.checkpoints;
        if let Some(known) =
            checkpoints.recall(name).and_then(|known| Timed::deserialize(known).ok())
        {
            return Ok(known);
        }
        let start = Span::now();
        let timed = call.await.map(|result| Timed { result, start, end: Span::now() });
        match &timed {
            Ok(timed) => checkpoints.record(name, &json!(timed), meter),
            Err(_) => self.context.meter.add(meter.usage()),
        }
        timed
    }

    async fn finish(mut self) -> Result<VariantOutput, Failure> {
        let final_state = self.of.tools.final_state(self.row, &self.state).await?;
        let columns = &mut self.output.columns;
        columns.insert(
            Role::ToolCalls.to_string(),
            self.calls.iter().map(ToolCall::to_openai).collect(),
        );
        columns.insert(Role::ToolDefinitions.to_string(), self.offered.into());
        columns.insert(
            TRANSCRIPT.to_owned(),
            self.transcript.messages.iter().map(Message::to_stored).collect(),
        );
        columns.extend(final_state.map(|state| (STATE.to_owned(), state)));
        self.output.tool_state = Some(json!(self.state));
        Ok(self.output)
    }
}

/// A message that was sent, without its media, which the row has already.
fn as_said(message: &evalpipe_llm::Message) -> Option<Message> {
    let (speaker, text) = (Speaker::named(&message.role)?, message.content.text().into_owned());
    if speaker == Speaker::Tool {
        let result = ToolResult { id: message.tool_call_id.clone(), text, ..Default::default() };
        return Some(Message::new(speaker, vec![Part::ToolResult(result)]));
    }
    let calls =
        message.tool_calls.iter().filter_map(|call| ToolCall::read(call).ok()).map(Part::ToolCall);
    Some(Message::new(speaker, std::iter::once(Part::Text(text)).chain(calls).collect()))
}
