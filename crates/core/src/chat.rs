//! Turning a chat into one row per assistant turn.

use serde_json::Value as Json;

use crate::cell::own_text;
use crate::{Cell, Role, Row, excerpt};

impl Row<'_> {
    /// The chat's messages, from a list or from Azure's `{"messages": [...]}`. Empty without a chat.
    pub fn messages(&self) -> Result<Vec<Json>, String> {
        let Some(cell) = self.role(Role::Messages) else { return Ok(Vec::new()) };
        let list = match cell.structure() {
            Some(Json::Object(mut wrapper)) => wrapper.remove("messages"),
            other => other,
        };
        match list {
            Some(Json::Array(list)) if list.iter().all(|message| message["role"].is_string()) => {
                Ok(list)
            }
            _ => Err(format!(
                "a chat must be a list of messages, each with a `role` and a `content`; found `{}`",
                excerpt(cell.as_str(), 60)
            )),
        }
    }

    /// The chat up to and including the user's last message. `None` if the user says nothing.
    pub fn history(&self) -> Option<Vec<Json>> {
        let mut messages = self.messages().ok()?;
        messages.truncate(messages.iter().rposition(|message| speaks(message, "user"))? + 1);
        Some(messages)
    }

    /// What the user said in each of their turns.
    pub fn user_turns(&self) -> Result<Vec<String>, String> {
        Ok(self.messages()?.iter().filter(|m| speaks(m, "user")).filter_map(content).collect())
    }

    /// One row per assistant answer. Its query is the user's latest message, its tool calls are
    /// those made since, and its messages are the chat up to and including the answer.
    pub fn turns(&self) -> Result<Vec<Row<'_>>, String> {
        let messages = self.messages()?;
        let chat = self.role(Role::Messages).and_then(Cell::structure).unwrap_or_default();
        let (mut turns, mut query, mut calls) = (Vec::new(), None, Vec::new());
        for (index, message) in messages.iter().enumerate() {
            if speaks(message, "user") {
                query = Some(message);
                calls.clear();
            }
            if !speaks(message, "assistant") {
                continue;
            }
            let own_calls = message["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
            calls.extend_from_slice(own_calls);
            let answer_follows = messages[index + 1..]
                .iter()
                .take_while(|later| !speaks(later, "user"))
                .any(|later| speaks(later, "assistant"));
            if !own_calls.is_empty() && answer_follows {
                continue;
            }

            let mut turn = self.borrowed();
            let response = content(message).or_else(|| (!own_calls.is_empty()).then(String::new));
            turn.give(Role::Response, response.map(Cell::from));
            turn.give(Role::Messages, Cell::from_json(&messages[..=index].into()));
            if let Some(text) = query.and_then(content) {
                turn.give(Role::Query, Some(text.into()));
            }
            if !calls.is_empty() {
                turn.give(Role::ToolCalls, Cell::from_json(&std::mem::take(&mut calls).into()));
            }
            for role in [Role::Context, Role::GroundTruth] {
                let mut holders = [Some(message), query, Some(&chat)].into_iter().flatten();
                if let Some(cell) = holders.find_map(|holder| Cell::from_json(&holder[role.name()]))
                {
                    turn.give(role, Some(cell));
                }
            }
            turns.push(turn);
        }
        Ok(turns)
    }
}

fn speaks(message: &Json, role: &str) -> bool {
    let names: &[&str] =
        if role == "user" { &["user", "human"] } else { &["assistant", "ai", "model", "bot"] };
    message["role"]
        .as_str()
        .is_some_and(|own| names.iter().any(|name| own.trim().eq_ignore_ascii_case(name)))
}

fn content(message: &Json) -> Option<String> {
    match &message["content"] {
        Json::Null => None,
        Json::String(text) => Some(text.clone()),
        Json::Array(parts) => {
            Some(parts.iter().filter_map(own_text).collect::<Vec<_>>().join("\n"))
        }
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_answer_is_a_turn_with_its_query_calls_and_context() {
        let chat = json!({"conversation": {"context": "shared", "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Weather?"},
            {"role": "assistant", "content": null, "tool_calls": [{"id": "1"}]},
            {"role": "tool", "content": "sunny"},
            {"role": "assistant", "content": "Sunny."},
            {"role": "user", "content": [{"type": "text", "text": "Thanks"}]},
            {"role": "assistant", "content": "Welcome.", "context": "own"},
        ]}});
        let row = Row::from_object(chat.as_object().unwrap());
        let turns = row.turns().unwrap();
        let seen: Vec<_> = turns
            .iter()
            .map(|turn| {
                [Role::Query, Role::Response, Role::Context, Role::ToolCalls].map(|r| turn.text(r))
            })
            .collect();
        assert_eq!(
            seen,
            [
                [Some("Weather?"), Some("Sunny."), Some("shared"), Some(r#"[{"id":"1"}]"#)],
                [Some("Thanks"), Some("Welcome."), Some("own"), None],
            ]
        );
    }

    #[test]
    fn text_that_is_no_chat_is_named() {
        let row = Row::from_object(json!({"messages": "hello"}).as_object().unwrap());
        assert!(row.turns().unwrap_err().contains("found `hello`"));
    }
}
