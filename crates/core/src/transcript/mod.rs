//! A conversation in typed form, whichever vendor's shape it was written in.
//!
//! This is the only reader of chats. Each file in `dialects/` knows one vendor's shapes, and
//! anything that none of them knows is an error that names it.

mod dialects;
mod plain;
mod read;
mod schema;
mod steps;
mod think;
mod tools;
mod write;

use serde_json::{Map, Value as Json};

pub use self::steps::{AgentStep, AgentStepKind, STEPS};
pub use self::think::split_reasoning;
pub use self::tools::{ToolCall, ToolDefinition, ToolResult};

/// The messages of a conversation, in order. Each tool result is a message of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    pub messages: Vec<Message>,
    /// Keys beside the list of messages, such as a `context` for the whole chat.
    pub extra: Map<String, Json>,
    /// Whether the provider said that the last message was cut off at a token limit.
    pub is_cut_off: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub speaker: Speaker,
    pub parts: Vec<Part>,
    /// The user's own keys on the message, such as its `context` or `ground_truth`.
    pub extra: Map<String, Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// The model's thinking. It is kept beside the answer and never scored.
    Reasoning(String),
    Media(Media),
    ToolCall(ToolCall),
    ToolResult(ToolResult),
    /// What a model said in place of an answer.
    Refusal(String),
}

/// An image, recording or document in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Media {
    pub kind: MediaKind,
    /// A `data:` URL, an address, or a provider's id for a file that it holds.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaKind {
    Image,
    Audio,
    Video,
    Document,
}

/// One answer of the assistant, as positions in the transcript.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// The user's latest message before the answer.
    pub query: Option<usize>,
    /// The first of the tool calls and results that led to the answer, or else the answer.
    pub start: usize,
    pub answer: usize,
}

impl Transcript {
    pub fn of(messages: impl IntoIterator<Item = Message>) -> Transcript {
        let mut transcript = Transcript::default();
        for message in messages {
            transcript.push(message);
        }
        transcript
    }

    /// Adds a message in the one form that all dialects share.
    pub fn push(&mut self, message: Message) {
        let Message { speaker, parts, extra } = message;
        let is_result = |part: &Part| matches!(part, Part::ToolResult(_));
        let has_result = parts.iter().any(is_result);
        if !has_result || parts.len() == 1 {
            let speaker = if has_result { Speaker::Tool } else { speaker };
            return self.push_or_join(Message { speaker, parts, extra });
        }
        // Anthropic, Gemini and Bedrock put tool results among the parts of another speaker.
        for group in parts.chunk_by(|a, b| !is_result(a) && !is_result(b)) {
            let speaker = if is_result(&group[0]) { Speaker::Tool } else { speaker };
            self.push_or_join(Message { speaker, parts: group.to_vec(), extra: extra.clone() });
        }
    }

    /// OpenAI's Responses API lists the reasoning, text and calls of one reply as separate items.
    fn push_or_join(&mut self, mut message: Message) {
        match message.speaker {
            Speaker::Assistant => message.parts = think::separated(message.parts),
            Speaker::Tool => self.name_result(&mut message),
            Speaker::System | Speaker::User => {}
        }
        if message.speaker == Speaker::Assistant {
            let is_thought = |part: &Part| matches!(part, Part::Reasoning(_));
            let is_call = |part: &Part| matches!(part, Part::ToolCall(_));
            self.take_last_into(&mut message, |last| {
                !last.parts.is_empty() && last.parts.iter().all(is_thought)
            });
            let only_calls = message.parts.iter().any(is_call)
                && message.parts.iter().all(|part| is_call(part) || is_thought(part));
            self.take_last_into(&mut message, |_| only_calls);
        }
        self.messages.push(message);
    }

    /// Makes the last message the start of `message`, if it is the assistant's and `belongs` there.
    fn take_last_into(&mut self, message: &mut Message, belongs: impl Fn(&Message) -> bool) {
        if let Some(mut last) =
            self.messages.pop_if(|last| last.speaker == Speaker::Assistant && belongs(last))
        {
            last.parts.append(&mut message.parts);
            if !message.extra.is_empty() {
                last.extra.append(&mut message.extra);
            }
            *message = last;
        }
    }

    /// Some dialects tie a result to its call by id, some by name, and some only by order.
    fn name_result(&self, message: &mut Message) {
        let [Part::ToolResult(result)] = message.parts.as_mut_slice() else { return };
        let earlier = self.messages.iter().rev();
        let answered =
            earlier.clone().take_while(|earlier| earlier.speaker == Speaker::Tool).count();
        let Some(asking) = earlier.clone().nth(answered) else { return };
        let call = match (&result.id, &result.name) {
            (Some(id), _) => asking.tool_calls().find(|call| call.id.as_ref() == Some(id)),
            (None, Some(name)) => {
                let is_namesake = |earlier: &&Message| {
                    earlier.tool_result().is_some_and(|result| result.name.as_ref() == Some(name))
                };
                let namesakes = earlier.take(answered).filter(is_namesake).count();
                asking.tool_calls().filter(|call| call.name == *name).nth(namesakes)
            }
            (None, None) => asking.tool_calls().nth(answered),
        };
        if let Some(call) = call {
            result.name = Some(call.name.clone());
            result.id.clone_from(&call.id);
        }
    }

    /// The assistant's answers. A message that calls tools is an answer only if nothing follows it.
    pub fn turns(&self) -> Vec<Turn> {
        let (mut turns, mut query, mut start) = (Vec::new(), None, 0);
        let mut calling = None;
        for (position, message) in self.messages.iter().enumerate() {
            match message.speaker {
                Speaker::User => {
                    turns.extend(calling.take());
                    (query, start) = (Some(position), position + 1);
                }
                Speaker::Assistant if message.tool_calls().next().is_some() => {
                    calling = Some(Turn { query, start, answer: position });
                }
                Speaker::Assistant => {
                    turns.push(Turn { query, start, answer: position });
                    (calling, start) = (None, position + 1);
                }
                Speaker::System | Speaker::Tool => {}
            }
        }
        turns.extend(calling);
        turns
    }

    /// The position of the speaker's last message.
    pub fn last_of(&self, speaker: Speaker) -> Option<usize> {
        self.messages.iter().rposition(|message| message.speaker == speaker)
    }

    /// What follows the user's last message in a reply that may repeat the chat.
    pub fn into_reply_steps(mut self) -> Vec<Message> {
        let last = self.last_of(Speaker::Assistant).unwrap_or(0);
        let is_query = |message: &Message| message.speaker == Speaker::User;
        let start =
            self.messages.iter().take(last).rposition(is_query).map_or(0, |query| query + 1);
        self.messages.drain(..start);
        self.messages.retain(Message::is_step);
        self.messages
    }

    /// What the user said in each of their messages.
    pub fn user_texts(&self) -> impl DoubleEndedIterator<Item = String> {
        self.messages.iter().filter(|message| message.speaker == Speaker::User).map(Message::text)
    }
}

impl Message {
    pub fn new(speaker: Speaker, parts: Vec<Part>) -> Message {
        Message { speaker, parts, extra: Map::new() }
    }

    pub fn of_text(speaker: Speaker, text: impl Into<String>) -> Message {
        Message::new(speaker, vec![Part::Text(text.into())])
    }

    /// What was said, without reasoning, media or tool calls.
    pub fn text(&self) -> String {
        let mut whole = String::new();
        for part in &self.parts {
            let text = match part {
                Part::Text(text) | Part::Refusal(text) => text,
                Part::ToolResult(result) => &result.text,
                Part::Reasoning(_) | Part::Media(_) | Part::ToolCall(_) => continue,
            };
            // Citations and streaming cut an answer in mid-sentence. A user's parts are separate texts.
            if !whole.is_empty() && self.speaker != Speaker::Assistant {
                whole.push('\n');
            }
            whole.push_str(text);
        }
        whole
    }

    pub fn reasoning(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reasoning(text) if !text.is_empty() => Some(text.as_str()),
            _ => None,
        })
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    pub fn tool_result(&self) -> Option<&ToolResult> {
        self.parts.iter().find_map(|part| match part {
            Part::ToolResult(result) => Some(result),
            _ => None,
        })
    }

    /// Its own media, and any that a tool gave back.
    pub fn media(&self) -> impl Iterator<Item = &Media> {
        self.parts.iter().flat_map(|part| match part {
            Part::Media(media) => std::slice::from_ref(media),
            Part::ToolResult(result) => &result.media,
            _ => &[],
        })
    }

    pub fn is_refusal(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Refusal(_)))
    }
}

impl Speaker {
    /// The speaker that a role stands for, in any vendor's spelling.
    pub fn named(role: &str) -> Option<Speaker> {
        let exactly = |role: &str| match role {
            "system" | "developer" => Some(Speaker::System),
            "user" | "human" | "prompter" => Some(Speaker::User),
            "assistant" | "ai" | "model" | "bot" | "chatbot" | "gpt" | "chatgpt" => {
                Some(Speaker::Assistant)
            }
            "tool" | "function" | "observation" | "ipython" => Some(Speaker::Tool),
            _ => None,
        };
        exactly(role).or_else(|| exactly(&role.trim().to_ascii_lowercase()))
    }

    /// OpenAI's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Speaker::System => "system",
            Speaker::User => "user",
            Speaker::Assistant => "assistant",
            Speaker::Tool => "tool",
        }
    }
}

impl Media {
    /// From base64 and its media type, such as `image/png`.
    pub fn inline(media_type: &str, base64: &str) -> Media {
        Media::at(media_type, format!("data:{media_type};base64,{base64}"))
    }

    fn at(media_type: &str, source: impl Into<String>) -> Media {
        let kind = match media_type.split('/').next() {
            Some("image") => MediaKind::Image,
            Some("audio") => MediaKind::Audio,
            Some("video") => MediaKind::Video,
            _ => MediaKind::Document,
        };
        Media { kind, source: source.into() }
    }
}

impl MediaKind {
    pub fn name(self) -> &'static str {
        match self {
            MediaKind::Image => "image",
            MediaKind::Audio => "audio",
            MediaKind::Video => "video",
            MediaKind::Document => "document",
        }
    }
}

/// The words that stand for an answer which a provider's filter withheld.
pub const FILTERED: &str = "I cannot answer this. The provider's content filter blocked it.";
/// The same for a refusal that came without any words.
pub const REFUSED: &str = "I cannot answer this. The model declined to respond.";
