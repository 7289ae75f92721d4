//! Following an experiment's traces, and turning each into a row.

use std::collections::BTreeMap;

use evalpipe_core::{Role, Row};
use evalpipe_tracker::{Trace, Tracker};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::Line;
use super::settings::Settings;
use crate::Result;

/// Traces are ordered by their start but arrive after their end, so the last minutes are listed
/// again on every pass.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TraceCursor {
    after: Timestamp,
    /// The traces since then that have been taken, with their starts.
    taken: BTreeMap<String, Timestamp>,
    /// Within a pass: the time that it lists from, and its next page.
    #[serde(skip)]
    page: Option<(Timestamp, String)>,
}

pub(super) struct Traces {
    pub server: Tracker,
    experiment: String,
}

impl Traces {
    pub fn new(server: Tracker, experiment: &str) -> Traces {
        Traces { server, experiment: experiment.to_owned() }
    }

    /// The next page's new traces, and whether the pass has more pages.
    pub async fn read(
        &self,
        cursor: &mut TraceCursor,
        settings: &Settings,
    ) -> Result<(Vec<Line>, bool)> {
        let (after, page) = cursor.page.take().unzip();
        let after = after.unwrap_or(cursor.after);
        let is_sampled = |id: &str| settings.samples(0, id.as_bytes());
        let is_wanted = |id: &str| !cursor.taken.contains_key(id) && is_sampled(id);
        let found =
            self.server.traces_after(&self.experiment, after, page.as_deref(), is_wanted).await?;
        let earlier = |time: Timestamp| time.checked_sub(settings.lookback).unwrap_or(time);
        let (overdue, mut lines) = (earlier(Timestamp::now()), Vec::new());
        let (since, mut latest) = (cursor.after, cursor.after);
        for trace in found.traces.into_iter().filter(|trace| trace.started > since) {
            latest = latest.max(earlier(trace.started).min(overdue));
            let is_empty =
                is_sampled(&trace.id) && trace.inputs.is_null() && trace.outputs.is_null();
            let is_unfinished = is_empty || trace.state == "IN_PROGRESS";
            if cursor.taken.contains_key(&trace.id) || (is_unfinished && trace.started > overdue) {
                continue;
            }
            cursor.taken.insert(trace.id.clone(), trace.started);
            let text = match is_empty {
                true => Err("its root span has no inputs or outputs".to_owned()),
                false => Ok(Json::from(row_of(&trace)).to_string()),
            };
            lines.push(Line { source: trace.id.into(), number: None, text });
        }
        cursor.after = latest;
        cursor.taken.retain(|_, started| *started > latest);
        cursor.page = found.next_page.map(|page| (after, page));
        Ok((lines, cursor.page.is_some()))
    }
}

/// The root span's arguments and results by name, and whole as `inputs` and `outputs`.
fn row_of(trace: &Trace) -> Map<String, Json> {
    let mut row = Map::new();
    row.insert("id".into(), trace.id.as_str().into());
    let chunks = trace.retrieved.iter().flat_map(|found| match found {
        Json::Array(documents) => documents.clone(),
        other => vec![other.clone()],
    });
    let context = Some(chunks.collect::<Json>()).filter(|_| !trace.retrieved.is_empty());
    let found = [
        (Role::Query, said(&trace.inputs, Role::Query)),
        (Role::Response, said(&trace.outputs, Role::Response)),
        (Role::Context, context),
    ];
    row.extend(found.into_iter().filter_map(|(role, value)| Some((role.to_string(), value?))));
    row.insert("inputs".into(), trace.inputs.clone());
    row.insert("outputs".into(), trace.outputs.clone());
    for (name, value) in
        [&trace.inputs, &trace.outputs].into_iter().filter_map(Json::as_object).flatten()
    {
        row.entry(name).or_insert_with(|| value.clone());
    }
    row
}

/// The query in a span's inputs, or the response in its outputs.
fn said(value: &Json, role: Role) -> Option<Json> {
    let Some(object) = value.as_object() else {
        return Some(value.clone()).filter(|value| !value.is_null());
    };
    let mut row = Row::from_object(object);
    let text = |pointer| value.pointer(pointer).filter(|text| text.is_string()).cloned();
    let named = row.role(role).map(|cell| cell.to_json());
    if role == Role::Query {
        // OpenAI's Responses API has the chat under `input`.
        if let Some(chat) = row.role(role).filter(|_| named.as_ref().is_some_and(Json::is_array)) {
            row.set_role(Role::Messages, Some(chat.clone()));
        }
        let asked = row.user_turns().ok().and_then(|mut turns| turns.pop()).map(Json::from);
        let is_only = |value: &&Json| value.is_string() && object.len() == 1;
        let only = || object.values().find(is_only).cloned();
        return named.clone().filter(Json::is_string).or(asked).or(named).or_else(only);
    }
    let last = |key: &str| value[key].as_array()?.last().cloned();
    let content = |message: Json| match &message["content"] {
        Json::Array(parts) => {
            let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
            Some(Json::from(texts.join("\n")))
        }
        other => Some(other.clone()).filter(Json::is_string),
    };
    let messages = [
        value.pointer("/choices/0/message").cloned(),
        last("output"),
        last("messages"),
        Some(value.clone()),
    ];
    (named.clone().filter(Json::is_string))
        .or_else(|| messages.into_iter().flatten().find_map(content))
        .or_else(|| text("/choices/0/text").or(text("/text")).or(text("/result")))
        .or(named)
        .or_else(|| Some(value.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_usual_shapes_of_calls_give_their_text() {
        let chat =
            json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Q"}]);
        let inputs = [
            json!("Q"),
            json!({"Question": "Q", "user": "u"}),
            json!({"text": "Q"}),
            json!({"model": "m", "messages": chat}),
            json!({"input": chat}),
        ];
        for input in inputs {
            assert_eq!(said(&input, Role::Query), Some(json!("Q")), "{input}");
        }
        let parts = json!({"role": "assistant", "content": [{"type": "text", "text": "A"}]});
        let outputs = [
            json!("A"),
            json!({"answer": "A"}),
            json!({"choices": [{"message": {"content": "A"}}]}),
            json!({"output": [parts]}),
            json!({"messages": [parts]}),
            parts,
        ];
        for output in outputs {
            assert_eq!(said(&output, Role::Response), Some(json!("A")), "{output}");
        }
    }
}
