//! What is asked and what is answered, in OpenAI's shape whatever the provider.

use std::borrow::Cow;
use std::time::Duration;

use evalpipe_core::{self as core, Media, MediaKind, Speaker, ToolCall, Usage};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub messages: Vec<Message>,
    /// Under OpenAI's wire names. They win over the model's own `parameters`; a null unsets one.
    #[serde(default)]
    pub parameters: Map<String, Json>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// `system`, `developer`, `user`, `assistant` or `tool`.
    pub role: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub content: Content,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Each is `{"id", "type": "function", "function": {"name", "arguments"}}`.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

impl Message {
    pub fn new(role: impl Into<String>, text: impl Into<String>) -> Self {
        Message { role: role.into(), content: Content::Text(text.into()), ..Message::default() }
    }

    pub fn system(text: impl Into<String>) -> Self {
        Message::new("system", text)
    }

    pub fn user(text: impl Into<String>) -> Self {
        Message::new("user", text)
    }

    pub fn assistant(text: impl Into<String>) -> Self {
        Message::new("assistant", text)
    }

    /// A message of a row's chat, as it is sent. Reasoning is left out.
    pub fn from_transcript(message: &core::Message) -> Result<Self, String> {
        let text = message.text();
        let mut parts = Vec::from_iter((!text.is_empty()).then(|| Part::text(&text)));
        for media in message.media() {
            parts.push(Part::from_media(media)?);
        }
        let has_media = message.media().next().is_some() && message.speaker != Speaker::Tool;
        let openai = message.to_openai();
        let own = |key: &str| openai[key].as_str().map(str::to_owned);
        Ok(Message {
            role: message.speaker.name().to_owned(),
            content: if has_media { Content::Parts(parts) } else { Content::Text(text) },
            name: own("name").filter(|_| message.speaker != Speaker::Tool),
            tool_calls: message.tool_calls().map(ToolCall::to_openai).collect(),
            tool_call_id: own("tool_call_id"),
        })
    }

    /// Adds a part after the content that it has.
    pub fn push(&mut self, part: Part) {
        match &mut self.content {
            Content::Text(text) => {
                self.content = Content::Parts(vec![Part::text(std::mem::take(text)), part])
            }
            Content::Parts(parts) => parts.push(part),
        }
    }

    /// Each of its texts and addresses.
    pub(crate) fn texts_mut(&mut self) -> Vec<&mut String> {
        match &mut self.content {
            Content::Text(text) => vec![text],
            Content::Parts(parts) => Vec::from_iter(parts.iter_mut().map(|part| match part {
                Part::Text { text } => text,
                Part::Image { image_url } => &mut image_url.url,
            })),
        }
    }

    pub(crate) fn is_system(&self) -> bool {
        matches!(self.role.as_str(), "system" | "developer")
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Parts(Vec<Part>),
}

impl Content {
    /// The text without any images.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Content::Text(text) => text.into(),
            Content::Parts(parts) => {
                let texts = parts.iter().filter_map(|part| match part {
                    Part::Text { text } => Some(text.as_str()),
                    Part::Image { .. } => None,
                });
                texts.collect::<Vec<_>>().join("\n").into()
            }
        }
    }
}

impl Default for Content {
    fn default() -> Self {
        Content::Text(String::new())
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Content::Text(text) => text.serialize(serializer),
            Content::Parts(parts) => match parts.as_slice() {
                [Part::Text { text }] => text.serialize(serializer),
                parts => parts.serialize(serializer),
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Part {
    #[serde(rename = "text")]
    Text { text: String },
    #[serde(rename = "image_url")]
    Image { image_url: Image },
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Part::Text { text: text.into() }
    }

    pub fn from_media(media: &Media) -> Result<Self, String> {
        // A server on this machine might open a `file:` URL.
        let is_address =
            ["https://", "http://"].iter().any(|scheme| media.source.starts_with(scheme));
        match media.kind {
            MediaKind::Image if is_address || media.data().is_some() => {
                Ok(Part::image(&media.source))
            }
            MediaKind::Image => Err(format!(
                "an image must be an https address or a `data:` URL; found `{}`",
                core::excerpt(&media.source, 60)
            )),
            kind => Err(format!(
                "the chat has a part of type {}, which cannot be sent to a model",
                kind.name()
            )),
        }
    }

    pub fn image(url: impl Into<String>) -> Self {
        Part::Image { image_url: Image { url: url.into(), detail: None } }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// An `https:` address, or a `data:` URL that holds the image in base64.
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    /// What the model thought before it answered, if it says.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// In the shape of [`Message::tool_calls`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Json>,
    pub finish: Finish,
    /// One entry per token; empty unless they were asked for and the model gives them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logprobs: Vec<TokenLogprob>,
    /// The model's name as the provider reports it, often with a date.
    pub model: String,
    /// What the call cost when it was made, even if this copy comes from the cache.
    pub usage: Usage,
    /// Of the attempt that was answered, without any waiting before it.
    pub latency: Duration,
}

/// Why the model stopped writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Stop,
    /// The reply was cut off at the token limit.
    Length,
    ToolCalls,
    /// The model declined, and the text is what it said.
    Refusal,
    /// The provider's content filter blocked the request or the reply.
    Filtered,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenLogprob {
    pub token: String,
    #[serde(deserialize_with = "null_as_impossible")]
    pub logprob: f64,
    /// The likeliest tokens at this place. Their own lists are empty.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub top_logprobs: Vec<TokenLogprob>,
}

/// JSON has no minus infinity: llama.cpp writes null for it, and OpenAI -9999.
fn null_as_impossible<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(-9999.0))
}

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
