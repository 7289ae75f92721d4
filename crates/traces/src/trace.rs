//! One trace: its spans in order, and the columns that they give a row.

use evalpipe_core::{Cell, Message, Role, SPANS, Span, SpanKind, Speaker, ToolCall, UNREADABLE};
use foldhash::HashMap;
use serde_json::Value as Json;

use crate::conventions::{self, Reading};
use crate::facts::HIDDEN;
use crate::payload::Payload;
use crate::said::names_query;
use crate::transcript::Builder;
use crate::{RawSpan, said};

/// The column that lists the models which a trace called.
pub const MODELS: &str = "models";
/// Spans that name each other as parents must not be followed for ever.
const DEEPEST: usize = 256;
const UNCAPTURED: &str =
    "no span has the response. Have the application capture the content of its messages";

/// What an application did for one request.
pub struct Trace {
    /// In the order in which they started.
    readings: Vec<Reading>,
    chat: Builder,
    tools: Json,
    session: Option<String>,
    /// Why its messages could not be read.
    unreadable: Option<String>,
}

impl Trace {
    /// The spans may come in any order, and some twice.
    pub fn read(mut spans: Vec<RawSpan>) -> Trace {
        // A parent that starts with its child ends after it.
        spans.sort_by(|a, b| (a.start, b.end, &a.id).cmp(&(b.start, a.end, &b.id)));
        spans.dedup_by(|a, b| a.id == b.id);
        let mut readings = Vec::from_iter(spans.into_iter().map(conventions::read));
        let parents = link(&mut readings);
        merge_wrappers(&mut readings, &parents);

        let (mut chat, mut unreadable) = (Builder::default(), None);
        for at in 0..readings.len() {
            let mut tools_above = ancestors(&parents, at)
                .map(|above| &readings[above])
                .filter(|above| above.span.kind == SpanKind::Tool);
            match readings[at].span.kind {
                // Two instrumentations may each report one call.
                SpanKind::Tool
                    if tools_above.clone().all(|above| above.tool != readings[at].tool) =>
                {
                    unreadable = unreadable.or(chat.tool_call(&readings[at]).err());
                }
                // What a tool asks a model is no part of the agent's own chat.
                SpanKind::Model if tools_above.next().is_none() => {
                    unreadable = unreadable.or(chat.model_call(&mut readings[at]).err());
                }
                _ => {}
            }
        }
        let tools = readings
            .iter_mut()
            .filter(|reading| !reading.tools.is_missing())
            .map(|reading| reading.tools.take().into_value())
            .find(|tools| tools.get(0).is_some());
        let session = readings.iter_mut().find_map(|reading| reading.session.take());
        Trace { readings, chat, tools: tools.unwrap_or_default(), session, unreadable }
    }

    /// Why scores that rest on it would be wrong.
    pub fn fault(&self) -> Option<&str> {
        let unseen = "a model called a tool, and no span says which. Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only for the application";
        self.unreadable.as_deref().or(self.chat.has_unseen_call.then_some(unseen))
    }

    /// Whether any span shows the work of an LLM application, which a health check does not.
    pub fn has_content(&self) -> bool {
        let shows = |reading: &Reading| {
            reading.span.kind != SpanKind::Other || !reading.output.is_missing()
        };
        self.readings.iter().any(shows)
    }

    /// Whether a model has answered, or the application has failed, so that no work is left.
    pub fn has_outcome(&self) -> bool {
        let last = self.chat.transcript.messages.last();
        let awaits_tool = last.is_some_and(|last| last.tool_calls().next().is_some());
        let is_in_loop = awaits_tool || last.is_some_and(|last| last.speaker == Speaker::Tool);
        let top = self.readings.iter().find(|reading| reading.span.parent.is_none());
        self.last_call().is_some_and(|call| call.error.is_some() || !is_in_loop)
            || top.is_some_and(|top| {
                top.span.error.is_some() || !(top.output.is_missing() || awaits_tool)
            })
    }

    /// In the order in which they started.
    pub fn into_spans(self) -> Vec<Span> {
        self.readings.into_iter().map(Reading::into_span).collect()
    }

    /// The roles and other columns that say how the application came to its answer.
    pub fn outputs(&self) -> impl Iterator<Item = (&'static str, Cell<'static>)> {
        let messages = &self.chat.transcript.messages;
        let mut models = Vec::new();
        for model in self.spans().filter_map(|span| span.model.as_deref()) {
            if !models.contains(&model) {
                models.push(model);
            }
        }
        let columns = [
            (Role::Messages.name(), (!messages.is_empty()).then(|| Message::to_cell(messages))),
            (Role::ToolCalls.name(), Some(ToolCall::to_cell(&self.chat.calls))),
            (Role::ToolDefinitions.name(), Cell::from_json(&self.tools)),
            (Role::Context.name(), self.context()),
            (MODELS, (!models.is_empty()).then(|| Cell::of_list(models.iter()))),
        ];
        columns.into_iter().filter_map(|(name, cell)| Some((name, cell?)))
    }

    /// The trace as a row of a dataset.
    pub fn into_row(self, id: &str) -> Vec<(&'static str, Cell<'static>)> {
        let top = self.spans().find(|span| span.parent.is_none());
        let response = self.said(Role::Response);
        let error = (top.and_then(|span| span.error.as_deref()))
            .or_else(|| self.last_call().filter(|_| response.is_none())?.error.as_deref());
        let is_hidden = response.as_ref().map_or(
            self.last_call().is_some() && self.chat.query.is_none() && error.is_none(),
            |response| response == HIDDEN,
        );
        let fault = self.fault().or(is_hidden.then_some(UNCAPTURED));
        let response = response.filter(|_| error.is_none() && fault.is_none());
        let cell = |(name, value): (&'static str, Json)| Some((name, Cell::from_json(&value)?));
        let mut cells = Vec::with_capacity(16);
        cells.push((Role::Id.name(), id.to_owned().into()));
        cells.extend(cell((Role::Query.name(), self.said(Role::Query).into())));
        for (name, output) in self.outputs() {
            // Without a response, the chat's earlier turns would be scored in its place.
            let is_aside = name == Role::Messages.name() && response.is_none();
            cells.push((if is_aside { "transcript" } else { name }, output));
        }
        let response = response.as_ref().and_then(Cell::from_json);
        cells.push((Role::Response.name(), response.unwrap_or(Cell::Json("null".into()))));
        let usage = Span::usage(self.spans());
        let end = self.spans().map(Span::end).fold(0.0, f64::max);
        let latency = self.spans().next().map(|first| ((end - first.start) * 1e6).round() / 1e6);
        let figures = [
            ("input_tokens", usage.map(|usage| usage.input_tokens).into()),
            ("output_tokens", usage.map(|usage| usage.output_tokens).into()),
            ("cost", usage.and_then(|usage| usage.cost).into()),
            ("latency", latency.into()),
            ("session_id", self.session.as_deref().into()),
            ("error", error.into()),
            (UNREADABLE, fault.into()),
        ];
        cells.extend(figures.into_iter().filter_map(cell));
        cells.push((SPANS, Cell::of_items(self.readings.iter(), Reading::write)));
        cells
    }

    fn spans(&self) -> impl DoubleEndedIterator<Item = &Span> + Clone {
        self.readings.iter().map(|reading| &reading.span)
    }

    fn last_call(&self) -> Option<&Span> {
        self.spans().rfind(|span| span.kind == SpanKind::Model)
    }

    /// The query or the response: that of the outermost span which has one, or else of the chat.
    fn said(&self, role: Role) -> Option<Json> {
        let first = self.spans().find(|span| span.kind == SpanKind::Model);
        let last = self.last_call();
        let holds = |outer: &Span, inner: Option<&Span>| {
            inner
                .is_none_or(|inner| outer.start <= inner.start && outer.end() + 1e-3 >= inner.end())
        };
        let outer = self.readings.iter().filter(|Reading { span, .. }| {
            matches!(span.kind, SpanKind::Agent | SpanKind::Other)
                && holds(span, first)
                && holds(span, last)
        });
        let payloads =
            outer.map(|reading| if role == Role::Query { &reading.input } else { &reading.output });
        let of_span = payloads
            .filter(|payload| !payload.is_missing() && !payload.is_broken())
            .find_map(|payload| {
                let value = payload.value();
                // Messages that are still text do not parse.
                let is_broken = matches!(payload, Payload::Messages { .. }) && value.is_string();
                Some((said(&value, role).filter(|_| !is_broken)?, names_query(&value)))
            });
        let of_chat = || match role {
            Role::Query => self.chat.query.clone(),
            _ => self
                .chat
                .transcript
                .messages
                .last()
                .and_then(|last| (last.speaker == Speaker::Assistant).then(|| last.text())),
        };
        let is_in_chat = |text: &str| {
            let prompts = self.chat.transcript.messages.iter().map(Message::text);
            prompts.chain(of_chat()).any(|prompt| prompt.contains(text))
        };
        match of_span {
            // A function's only argument may be the query, or something like a user's id.
            Some((Json::String(text), is_named))
                if role == Role::Response || is_named || is_in_chat(&text) =>
            {
                Some(text.into())
            }
            other => of_chat().map(Json::from).or(other.map(|(value, _)| value)),
        }
    }

    /// The passages that it retrieved. `None` without retrieval, or if the spans hold only ids.
    fn context(&self) -> Option<Cell<'static>> {
        let is_retrieval = |reading: &&Reading| {
            reading.span.kind == SpanKind::Retrieval && !reading.output.is_missing()
        };
        let retrievals = self.readings.iter().filter(is_retrieval);
        let outputs = Vec::from_iter(retrievals.map(|reading| reading.output.value()));
        let mut passages = Vec::new();
        for output in &outputs {
            for document in output.as_array().map_or(std::slice::from_ref(&**output), Vec::as_slice)
            {
                let text = ["content", "page_content", "text"]
                    .iter()
                    .find_map(|key| document[key].as_str());
                let text = text.or(document.as_str())?;
                if !passages.contains(&text) {
                    passages.push(text);
                }
            }
        }
        (!outputs.is_empty()).then(|| Cell::of_list(passages.iter()))
    }
}

/// Each span's parent, by position. A span whose parent is not here becomes one at the top.
fn link(readings: &mut [Reading]) -> Vec<Option<usize>> {
    let places: HashMap<_, _> =
        readings.iter().enumerate().map(|(at, reading)| (reading.span.id.as_str(), at)).collect();
    let parent = |reading: &Reading| places.get(reading.span.parent.as_deref()?).copied();
    let parents = Vec::from_iter(readings.iter().map(parent));
    for (reading, _) in readings.iter_mut().zip(&parents).filter(|(_, parent)| parent.is_none()) {
        reading.span.parent = None;
    }
    parents
}

fn ancestors(parents: &[Option<usize>], at: usize) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(parents[at], |&above| parents[above]).take(DEEPEST)
}

/// A framework and the client below it may each report one model call. Only the innermost stays
/// one, so that no token counts twice. It takes what only the other knows.
fn merge_wrappers(readings: &mut [Reading], parents: &[Option<usize>]) {
    let kinds = Vec::from_iter(readings.iter().map(|reading| reading.span.kind));
    for at in (0..readings.len()).filter(|&at| kinds[at] == SpanKind::Model) {
        let wrapper = ancestors(parents, at)
            .find(|&above| matches!(kinds[above], SpanKind::Model | SpanKind::Tool));
        let Some(Ok([outer, inner])) = wrapper
            .filter(|&above| kinds[above] == SpanKind::Model)
            .map(|above| readings.get_disjoint_mut([above, at]))
        else {
            continue;
        };
        let (input, output) = (outer.input.take(), outer.output.take());
        if inner.input.is_missing() && inner.output.is_missing() {
            (inner.input, inner.output) = (input, output);
        }
        let (outer, inner) = (&mut outer.span, &mut inner.span);
        outer.kind = SpanKind::Other;
        inner.model = inner.model.take().or(outer.model.take());
        inner.input_tokens = inner.input_tokens.or(outer.input_tokens.take());
        inner.output_tokens = inner.output_tokens.or(outer.output_tokens.take());
        inner.cost = inner.cost.or(outer.cost.take());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::raw::Attributes;

    fn span(id: u64, parent: u64, attributes: Json) -> RawSpan {
        RawSpan {
            id: format!("{id:016x}"),
            parent: format!("{parent:016x}"),
            start: id * 1000,
            end: if parent == 0 { 1_000_000 } else { id * 1000 + 500 },
            attributes: Attributes(
                attributes
                    .as_object()
                    .unwrap()
                    .iter()
                    .map(|(key, value)| (key.clone().into(), value.clone()))
                    .collect(),
            ),
            ..RawSpan::default()
        }
    }

    fn agent() -> Vec<RawSpan> {
        let question = json!({"role": "user", "parts": [{"type": "text", "content": "Weather?"}]});
        let call = json!({"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "weather", "arguments": {"city": "Oslo"}}]});
        vec![
            span(
                1,
                0,
                json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 999}),
            ),
            span(2, 1, json!({"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 10})),
            span(
                3,
                2,
                json!({
                    "gen_ai.operation.name": "chat",
                    "gen_ai.usage.input_tokens": 10,
                    "gen_ai.input.messages": json!([question]).to_string(),
                    "gen_ai.output.messages": [call],
                }),
            ),
            span(
                4,
                1,
                json!({"openinference.span.kind": "TOOL", "tool.name": "weather", "output.value": "Rain"}),
            ),
            span(
                5,
                1,
                json!({"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Wet."}),
            ),
            span(
                6,
                1,
                json!({
                    "mlflow.spanType": "\"CHAT_MODEL\"",
                    "mlflow.chat.tokenUsage": r#"{"input_tokens": 20, "output_tokens": 3}"#,
                    "mlflow.spanOutputs": r#"{"choices": [{"message": {"role": "assistant", "content": "It rains."}}]}"#,
                }),
            ),
        ]
    }

    #[test]
    fn mixed_conventions_in_any_order_give_one_row() {
        let row = Trace::read(agent()).into_row("t");
        let cell = |name| row.iter().find(|(column, _)| *column == name).unwrap().1.as_str();
        assert_eq!(
            [cell("query"), cell("response"), cell("context")],
            ["Weather?", "It rains.", r#"["Wet."]"#]
        );
        assert_eq!([cell("input_tokens"), cell("output_tokens")], ["30", "3"]);
        let messages: Vec<Json> = serde_json::from_str(cell("messages")).unwrap();
        assert_eq!(
            Vec::from_iter(messages.iter().map(|message| &message["role"])),
            ["user", "assistant", "tool", "assistant"]
        );

        let mut repeated = [agent(), agent()].concat();
        repeated.reverse();
        assert_eq!(Trace::read(repeated).into_row("t"), row);
    }

    #[test]
    fn a_call_that_no_span_shows_is_a_fault() {
        let silent = json!({"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": ["tool_calls"]});
        assert!(
            Trace::read(vec![span(1, 0, silent)])
                .fault()
                .unwrap()
                .contains("CAPTURE_MESSAGE_CONTENT")
        );
    }

    #[test]
    fn spans_that_are_each_other_s_parents_end() {
        let chat = || json!({"gen_ai.operation.name": "chat"});
        assert_eq!(
            Trace::read(vec![span(1, 2, chat()), span(2, 1, chat()), span(3, 3, chat())])
                .into_spans()
                .len(),
            3
        );
    }
}
