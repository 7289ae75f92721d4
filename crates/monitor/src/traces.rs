//! Following an experiment's traces, and turning each into a row.

use std::collections::BTreeMap;

use evalpipe_core::{Result, Role};
use evalpipe_traces::said;
use evalpipe_tracker::{Trace, Tracker};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::line::Line;
use crate::settings::Settings;

/// Traces are ordered by their start but arrive after their end, so the last minutes are listed
/// again on every pass.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TraceCursor {
    after: Timestamp,
    /// The traces since then that have been taken, with their starts.
    taken: BTreeMap<String, Timestamp>,
    /// Within a pass: the time that it lists from, and its next page.
    #[serde(skip)]
    page: Option<(Timestamp, String)>,
}

pub(crate) struct Traces {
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
            json!({"model": "m", "contents": "Q"}),
            json!({"model": "m", "contents": ["Q", {"inline_data": {}}]}),
            json!({"messages": [{"type": "human", "content": "Q"}]}),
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
            json!({"sdk_http_response": {"headers": {}}, "candidates": [{"content": {"parts": [{"text": "A"}]}}]}),
            json!({"messages": [parts]}),
            parts,
        ];
        for output in outputs {
            assert_eq!(said(&output, Role::Response), Some(json!("A")), "{output}");
        }
    }
}
