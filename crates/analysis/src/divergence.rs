//! Where two answers to one row first part.

use evalpipe_core::{AgentStep, AgentStepKind, Role, Row, Transcript, excerpt};
use evalpipe_store::{Divergence, Stage};
use serde_json::Value as Json;

const LONGEST_TEXT: usize = 200;

/// The first difference between two rows of results: in retrieval, then step by step, then in the
/// answer. The words around a tool call are no difference, and neither is the order of parallel calls.
pub fn divergence(baseline: &Row, candidate: &Row) -> Option<Divergence> {
    let [before, after] = [baseline, candidate].map(|row| row.texts(Role::Context));
    if before != after {
        let at = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
        let [baseline, candidate] = [before, after].map(|chunks| match chunks.get(at) {
            Some(chunk) => format!("retrieves {}", excerpt(chunk, LONGEST_TEXT)),
            None => format!("retrieves {}", evalpipe_core::count(chunks.len(), "passage")),
        });
        return Some(Divergence {
            stage: Stage::Retrieval,
            step: None,
            tool: None,
            baseline,
            candidate,
        });
    }
    let [before, after] = [baseline, candidate].map(moves);
    let differs =
        |&at: &usize| before.get(at).map(|old| &old.what) != after.get(at).map(|new| &new.what);
    let at = (0..before.len().max(after.len())).find(differs)?;
    let (old, new) = (before.get(at), after.get(at));
    // Answering where the other side calls a tool is a choice of tool.
    let earliest = new.into_iter().chain(old).min_by_key(|made| made.stage)?;
    let words = |made: Option<&Move>| {
        made.map_or("stops".to_owned(), |made| excerpt(&made.what, LONGEST_TEXT))
    };
    Some(Divergence {
        stage: earliest.stage,
        step: new.and_then(|made| made.step),
        tool: earliest.tool.clone(),
        baseline: words(old),
        candidate: words(new),
    })
}

/// One step, as far as it is compared.
struct Move {
    stage: Stage,
    step: Option<usize>,
    tool: Option<String>,
    what: String,
}

fn moves(row: &Row) -> Vec<Move> {
    let mut read = row.borrowed();
    let stored = row.get("transcript").and_then(Transcript::read_cell).and_then(Result::ok);
    let steps = match stored {
        Some(chat) => AgentStep::of_messages(&chat.messages),
        None if read.read_inputs().is_err() || read.read_response().is_err() => Vec::new(),
        None => match read.chat() {
            Some(chat) if chat.messages().iter().any(|said| said.tool_calls().next().is_some()) => {
                AgentStep::of_messages(chat.messages())
            }
            _ => AgentStep::of_calls(read.tool_calls().unwrap_or_default()),
        },
    };
    let has_replies = steps.iter().any(|step| step.kind == AgentStepKind::Model);
    let mut moves = Vec::from_iter(steps.iter().map(|step| of_step(step, has_replies)));
    for results in moves.chunk_by_mut(|a, b| a.stage == Stage::ToolResult && b.stage == a.stage) {
        results.sort_by(|a, b| a.what.cmp(&b.what));
    }
    if moves.last().is_none_or(|last| last.stage != Stage::Answer) {
        moves.extend(row.exchange().1.map(|text| answer(None, &text)));
    }
    moves
}

fn of_step(step: &AgentStep, has_replies: bool) -> Move {
    let (number, name) = (Some(step.number), step.name.as_deref().unwrap_or("the tool"));
    let (stage, tool, what) = match step.kind {
        AgentStepKind::Model if step.tool_calls.is_empty() => return answer(number, &step.text),
        AgentStepKind::Model => {
            let name = |call: &Json| call["name"].as_str().unwrap_or_default().to_owned();
            let mut calls = Vec::from_iter(
                step.tool_calls.iter().map(|call| spelled(&name(call), &call["arguments"])),
            );
            calls.sort();
            (
                Stage::ToolCall,
                Some(name(&step.tool_calls[0])),
                format!("calls {}", calls.join(" and ")),
            )
        }
        AgentStepKind::Tool if has_replies => {
            let verb = if step.error { "fails with" } else { "returns" };
            (Stage::ToolResult, step.name.clone(), format!("{name} {verb} {}", step.text))
        }
        AgentStepKind::Tool => (
            Stage::ToolCall,
            step.name.clone(),
            format!("calls {}", spelled(name, &step.arguments)),
        ),
    };
    Move { stage, step: number, tool, what }
}

fn answer(step: Option<usize>, text: &str) -> Move {
    Move { stage: Stage::Answer, step, tool: None, what: format!("answers {}", text.trim()) }
}

fn spelled(name: &str, arguments: &Json) -> String {
    let mut arguments = arguments.clone();
    arguments.sort_all_objects();
    format!("{name}({arguments})")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parted(before: Json, after: Json) -> Option<Divergence> {
        let [before, after] = [before, after].map(|row| Row::from_object(row.as_object().unwrap()));
        divergence(&before, &after)
    }

    fn agent(words: &str, arguments: &str, result: &str) -> Json {
        let call = json!({"id": words, "type": "function", "function": {"name": "refund", "arguments": arguments}});
        json!({"response": "Done.", "transcript": [
            {"role": "user", "content": "Refund it"},
            {"role": "assistant", "content": words, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": words, "content": result},
            {"role": "assistant", "content": "Done."},
        ]})
    }

    #[test]
    fn equal_answers_part_at_the_call_or_the_result() {
        let good = || agent("Let me see", r#"{"order": 1, "all": true}"#, "ok");
        assert_eq!(parted(good(), agent("One moment", r#"{"all":true,"order":1}"#, "ok")), None);
        let call = parted(good(), agent("Let me see", r#"{"order": 2}"#, "ok")).unwrap();
        assert_eq!((call.stage, call.step), (Stage::ToolCall, Some(1)));
        assert_eq!(call.candidate, r#"calls refund({"order":2})"#);
        let result = parted(good(), agent("x", r#"{"order": 1, "all": true}"#, "denied")).unwrap();
        assert_eq!((result.stage, result.step), (Stage::ToolResult, Some(2)));
    }

    #[test]
    fn retrieval_comes_before_the_answer() {
        let row = |context, response| json!({"context": context, "response": response});
        let stage = |a, b| parted(a, b).map(|found| found.stage);
        assert_eq!(stage(row(["a", "b"], "x"), row(["a", "c"], "y")), Some(Stage::Retrieval));
        assert_eq!(stage(row(["a", "b"], "x"), row(["a", "b"], "y")), Some(Stage::Answer));
    }
}
