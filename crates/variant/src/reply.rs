//! Finding the answer in what an HTTP application sent: text, JSON, or a stream of events.

use evalpipe_config::HttpConfig;
use evalpipe_core::{Cell, Role, Row, Transcript, excerpt, follow};
use evalpipe_llm::{StreamEvent, assemble};
use serde_json::{Map, Value as Json};

/// The keys under which a stream's event usually has its piece of text, beside the response's names.
const PIECE_KEYS: [&str; 5] = ["delta", "token", "text", "content", "chunk"];

pub(crate) struct Body<'a> {
    pub text: &'a str,
    pub content_type: &'a str,
    pub status: u16,
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    /// The response, and any other role that was found.
    pub columns: Map<String, Json>,
    /// For a stream, the offset in the body at which its first output had arrived.
    pub first_output: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unusable {
    /// Something other than the application answered, or the answer broke off.
    Outage(String),
    /// The application answered, but not with what the pipeline looks for.
    NoAnswer(String),
}

impl Body<'_> {
    pub fn read(&self, config: &HttpConfig) -> Result<Reply, Unusable> {
        let start = self.text.trim_start_matches('\u{feff}').trim_start();
        let outage = |what: &str| {
            Err(Unusable::Outage(format!(
                "HTTP {} with {what}: {}",
                self.status,
                excerpt(start, 120)
            )))
        };
        let is = |kind: &str| self.content_type.contains(kind);
        let has_events = ["data:", "event:"].iter().any(|field| start.starts_with(field));
        if is("event-stream")
            || (has_events && (self.content_type.is_empty() || start.contains("data: {")))
        {
            return read_stream(&StreamEvent::of_sse(self.text), config);
        }
        if start.is_empty() && (self.status != 200 || !is("text/")) {
            return outage("an empty body");
        }
        if self.is_page(start) {
            return outage("a web page, such as a sign-in page");
        }
        let is_lines = is("ndjson") || is("jsonl") || is("json-seq") || is("stream+json");
        match serde_json::from_str::<Json>(start) {
            Ok(value) if !is_lines => self.read_json(value, config),
            _ if is_lines || is("json") || config.response.is_some() => {
                match StreamEvent::of_json_lines(self.text) {
                    Some(events) => read_stream(&events, config),
                    None if is("json") || start.starts_with(['{', '[']) => outage("broken JSON"),
                    None => Err(no_answer(config, start)),
                }
            }
            _ => Ok(answer(self.text.into())),
        }
    }

    /// Frameworks send plain text as `text/html` too, so the text decides.
    fn is_page(&self, start: &str) -> bool {
        let head = start[..start.floor_char_boundary(2048)].to_ascii_lowercase();
        let has_page_tag =
            ["<!doctype html", "<html", "<head", "<body", "<form", "<script", "<meta"]
                .iter()
                .any(|tag| head.contains(tag));
        head.starts_with('<')
            && has_page_tag
            && (self.content_type.contains("html") || self.content_type.is_empty())
    }

    fn read_json(&self, value: Json, config: &HttpConfig) -> Result<Reply, Unusable> {
        // Gemini streams one JSON list unless it is asked for events.
        let chunks = value.as_array().map(|chunks| StreamEvent::of_list(chunks));
        if let Some(events) = chunks.filter(|events| assemble(events).is_some()) {
            return Ok(Reply { first_output: None, ..read_stream(&events, config)? });
        }
        let mut reply = Reply {
            columns: other_roles(std::slice::from_ref(&value), config),
            ..Default::default()
        };
        let response = match (&config.response, &value) {
            (Some(path), _) => at(&value, path),
            (None, Json::Object(object)) if is_envelope(object) => Some(value.clone()),
            (None, Json::Object(object)) => {
                Row::from_object(object).role(Role::Response).map(|cell| cell.to_json())
            }
            (None, Json::String(_)) => Some(value.clone()),
            (None, _) if Transcript::read_reply(&value).is_some() => Some(value.clone()),
            (None, _) => Some(self.text.into()),
        };
        let messages = value
            .get(Role::Messages.name())
            .filter(|messages| Transcript::read_reply(messages).is_some());
        reply.columns.extend(messages.map(|message| (Role::Messages.to_string(), message.clone())));
        match response {
            Some(response) if response == "" && reported_error(&value["error"]).is_some() => {
                return Err(Unusable::NoAnswer(format!(
                    "the reply reports an error: {}",
                    excerpt(self.text, 200)
                )));
            }
            Some(response) => drop(reply.columns.insert(Role::Response.to_string(), response)),
            None if messages.is_some() && config.response.is_none() => {}
            None if self.status == 202 => {
                return Err(Unusable::Outage(format!(
                    "HTTP 202 with no answer yet: {}",
                    excerpt(self.text, 120)
                )));
            }
            None => return Err(no_answer(config, self.text)),
        }
        Ok(reply)
    }
}

/// The value of an `error` field, unless it says that there was none.
pub(crate) fn reported_error(error: &Json) -> Option<&Json> {
    (!error.is_null() && *error != false && *error != "").then_some(error)
}

/// Whether an object is a provider's reply or a message, as opposed to outputs by name.
pub(crate) fn is_envelope(object: &Map<String, Json>) -> bool {
    let names = ["response", "answer", "messages", "conversation", "context", "contexts"];
    let is_message = object.contains_key("role") || object.contains_key("done");
    (is_message || names.iter().all(|name| !object.contains_key(*name)))
        && Transcript::read_reply(&object.clone().into()).is_some()
}

fn read_stream(events: &[StreamEvent], config: &HttpConfig) -> Result<Reply, Unusable> {
    if let Some(error) = events.iter().find_map(StreamEvent::error) {
        return Err(Unusable::Outage(format!(
            "the stream reported an error: {}",
            excerpt(&error.to_string(), 200)
        )));
    }
    let values = Vec::from_iter(events.iter().map(|event| event.data.clone()));
    let (response, first) = match assemble(events).transpose().map_err(Unusable::Outage)? {
        Some(whole) if config.response.is_none() => (whole.body, whole.first_output),
        // The path may be one into the whole reply, such as `choices.0.message.content`.
        Some(whole)
            if let Some(found) =
                config.response.as_ref().and_then(|path| at(&whole.body, path)) =>
        {
            (found, whole.first_output)
        }
        _ => joined(events, config)?,
    };
    let mut columns = other_roles(&values, config);
    columns.insert(Role::Response.to_string(), response);
    Ok(Reply { columns, first_output: first.map(|position| events[position].end) })
}

/// The pieces of a stream in the application's own shape, and the position of the first.
fn joined(events: &[StreamEvent], config: &HttpConfig) -> Result<(Json, Option<usize>), Unusable> {
    let pieces_at = |piece: &dyn Fn(&StreamEvent) -> Option<Json>| {
        let found = events.iter().enumerate().filter(|(_, event)| !event.is_done());
        Vec::from_iter(found.filter_map(|(position, event)| Some((position, piece(event)?))))
    };
    let mut pieces = match &config.response {
        Some(path) => pieces_at(&|event| at(&event.data, path).filter(|_| !is_aside(event))),
        None => {
            let named = |key: &&str| {
                pieces_at(&|event| event.data.get(key).filter(|piece| piece.is_string()).cloned())
            };
            let is_piece =
                |name: &str| name.is_empty() || name == "message" || PIECE_KEYS.contains(&name);
            let plain = pieces_at(&|event| {
                (event.data.is_string() && is_piece(&event.name)).then(|| event.data.clone())
            });
            let pieces = Role::Response
                .names()
                .iter()
                .chain(&PIECE_KEYS)
                .map(named)
                .find(|name| !name.is_empty());
            // Events of several kinds may hold reasoning or status under the same key, and only a path can say.
            let kind = |(position, _): &(usize, Json)| {
                (&events[*position].name, events[*position].data.get("type"))
            };
            pieces
                .filter(|other| other.iter().all(|piece| kind(piece) == kind(&other[0])))
                .unwrap_or(plain)
        }
    };
    // What an agent says before it uses a tool is no part of its answer.
    let last_piece = pieces.last().map_or(0, |(position, _)| *position);
    let last_tool = events[..last_piece].iter().rposition(|event| event.kind().contains("tool"));
    pieces.retain(|(position, _)| last_tool.is_none_or(|tool| *position > tool));
    let Some((_, last)) = pieces.last() else {
        return Err(match events.iter().find(|event| !event.is_done()) {
            Some(event) => no_answer(config, &event.data.to_string()),
            None => Unusable::Outage("the stream had no events".to_owned()),
        });
    };
    let is_broken =
        |event: &StreamEvent| event.data.as_str().is_some_and(|text| text.starts_with("{\""));
    if events.iter().any(is_broken) {
        return Err(Unusable::Outage("the stream has broken JSON".to_owned()));
    }
    if events.last().is_some_and(|event| event.data["done"] == false) {
        return Err(Unusable::Outage("the stream ended before it was `done`".to_owned()));
    }
    let first = pieces.iter().find(|(_, piece)| *piece != "").map(|(position, _)| *position);
    let is_text = |piece: &Json| piece.is_string() || piece.is_number();
    if !pieces.iter().all(|(_, piece)| is_text(piece))
        || pieces.iter().all(|(_, piece)| piece.is_number())
    {
        return Ok((last.clone(), first));
    }
    let spelled = Vec::from_iter(pieces.iter().filter_map(|(_, piece)| Cell::from_json(piece)));
    let texts = Vec::from_iter(spelled.iter().map(Cell::as_str).filter(|text| !text.is_empty()));
    // Some streams repeat all so far in each event, and some end with the whole answer.
    let whole = match texts.as_slice() {
        [earlier @ .., last] if earlier.len() > 1 && earlier.concat() == *last => {
            (*last).to_owned()
        }
        [first, .., last]
            if last.len() > first.len()
                && !last.bytes().all(|byte| byte.is_ascii_digit())
                && texts.windows(2).all(|pair| pair[1].starts_with(pair[0])) =>
        {
            (*last).to_owned()
        }
        _ => texts.concat(),
    };
    Ok((whole.into(), first))
}

/// Whether an event says that it is something other than the answer.
fn is_aside(event: &StreamEvent) -> bool {
    ["think", "thought", "reason", "status", "tool"].iter().any(|word| event.kind().contains(word))
}

/// The context and tool calls, each from the last of `values` that has it.
fn other_roles(values: &[Json], config: &HttpConfig) -> Map<String, Json> {
    let mut columns = Map::new();
    for (role, path) in [(Role::Context, &config.context), (Role::ToolCalls, &config.tool_calls)] {
        let found = values.iter().rev().find_map(|value| match path {
            Some(path) => at(value, path),
            // Ollama's `context` is its token ids.
            None if value.get("done").is_some() => None,
            None => Row::from_object(value.as_object()?).role(role).map(|cell| cell.to_json()),
        });
        // A path that finds nothing must not leave the dataset's own column to be scored.
        columns.extend(
            found.or(path.as_ref().map(|_| Json::Null)).map(|value| (role.to_string(), value)),
        );
    }
    columns
}

/// The value at a dotted path, which may also be written as in `$.choices[0].text`.
fn at(value: &Json, path: &str) -> Option<Json> {
    let path = path.trim_start_matches('$').replace('[', ".").replace(']', "");
    follow(value, path.trim_start_matches('.')).filter(|found| !found.is_null())
}

fn answer(response: Json) -> Reply {
    Reply {
        columns: Map::from_iter([(Role::Response.to_string(), response)]),
        ..Default::default()
    }
}

fn no_answer(config: &HttpConfig, sent: &str) -> Unusable {
    let wanted = match &config.response {
        Some(path) => format!("`{path}`"),
        None => "answer. Give its path as `response` in `http`".to_owned(),
    };
    Unusable::NoAnswer(format!("the reply has no {wanted}: {}", excerpt(sent, 200)))
}
