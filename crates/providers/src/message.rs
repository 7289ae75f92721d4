//! What is asked and what is answered, in OpenAI's shape whatever the provider.

use std::borrow::Cow;
use std::time::Duration;

use evalpipe_core::{self as core, Media, MediaKind, Speaker, ToolCall, Usage};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json};

pub(crate) const PDF: &str = "application/pdf";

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
    /// Set by [`Reply::to_message`].
    #[serde(skip)]
    pub echo: Option<Echo>,
}

/// A reply in its API's own shape. A model that called a tool needs its signed reasoning back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Echo {
    /// Fields that compatible servers add to the message.
    Chat(Map<String, Json>),
    Responses(Vec<Json>),
    Anthropic(Vec<Json>),
    Gemini(Vec<Json>),
    Bedrock(Vec<Json>),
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

    /// What a tool gave for the call with this `id`. Each call of a reply gets one, in their order.
    pub fn tool_result(id: impl Into<String>, text: impl Into<String>) -> Self {
        Message { tool_call_id: Some(id.into()), ..Message::new("tool", text) }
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
        let field = |key: &str| openai[key].as_str().map(str::to_owned);
        Ok(Message {
            role: message.speaker.name().to_owned(),
            content: if has_media { Content::Parts(parts) } else { Content::Text(text) },
            name: field("name").filter(|_| message.speaker != Speaker::Tool),
            tool_calls: message.tool_calls().map(ToolCall::to_openai).collect(),
            tool_call_id: field("tool_call_id"),
            echo: None,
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
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        match &mut self.content {
            Content::Text(text) => vec![text],
            Content::Parts(parts) => {
                Vec::from_iter(parts.iter_mut().filter_map(|part| match part {
                    Part::Text { text } => Some(text),
                    Part::Image { image_url } => Some(&mut image_url.url),
                    Part::File { .. } | Part::Audio { .. } => None,
                }))
            }
        }
    }

    /// Puts a note in place of each large file's content, which would be stored with every call.
    pub fn outline_media(&mut self) {
        const LARGEST_KEPT: usize = 4096;
        let Content::Parts(parts) = &mut self.content else { return };
        for part in parts {
            if let Some((media_type, data)) =
                part.inline().filter(|(_, data)| data.len() > LARGEST_KEPT)
            {
                *part = Part::text(format!("[{media_type}, {} kB]", data.len() * 3 / 4000));
            }
        }
    }

    pub fn is_system(&self) -> bool {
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
    /// The text without any media.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Content::Text(text) => text.into(),
            Content::Parts(parts) => {
                let texts = parts.iter().filter_map(|part| match part {
                    Part::Text { text } => Some(text.as_str()),
                    _ => None,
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
    #[serde(rename = "file")]
    File { file: File },
    #[serde(rename = "input_audio")]
    Audio { input_audio: Audio },
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Part::Text { text: text.into() }
    }

    /// An image, a PDF or a recording. Not every provider takes all three.
    pub fn from_media(media: &Media) -> Result<Self, String> {
        // A server on this machine might open a `file:` URL.
        let is_address =
            ["https://", "http://"].iter().any(|scheme| media.source.starts_with(scheme));
        let found = || core::excerpt(&media.source, 60);
        match (media.kind, media.data()) {
            (MediaKind::Image, data) if is_address || data.is_some() => {
                Ok(Part::image(&media.source))
            }
            (MediaKind::Image, _) => Err(format!(
                "an image must be an https address or a `data:` URL; found `{}`",
                found()
            )),
            (MediaKind::Document, Some((PDF, _))) => Ok(Part::File {
                file: File { filename: "document.pdf".into(), file_data: media.source.clone() },
            }),
            (MediaKind::Audio, Some((media_type, data))) => {
                let format = audio_format(media_type).to_owned();
                Ok(Part::Audio { input_audio: Audio { data: data.to_owned(), format } })
            }
            (kind, _) => Err(format!(
                "a part of type {} cannot be sent to a model, unless it is an image, or a PDF or \
                 a recording in a `data:` URL; found `{}`",
                kind.name(),
                found()
            )),
        }
    }

    /// Its media type and its base64, unless it is text or an address.
    pub fn inline(&self) -> Option<(Cow<'_, str>, &str)> {
        let url = match self {
            Part::Text { .. } => return None,
            Part::Audio { input_audio: Audio { data, format } } => {
                return Some((format!("audio/{format}").into(), data));
            }
            Part::Image { image_url } => &image_url.url,
            Part::File { file } => &file.file_data,
        };
        let (media_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Some((media_type.into(), data))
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub filename: String,
    /// A `data:` URL.
    pub file_data: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audio {
    /// In base64.
    pub data: String,
    /// Such as `wav` or `mp3`.
    pub format: String,
}

/// The usual short name of a recording's format, whose media types have several spellings.
pub(crate) fn audio_format(media_type: &str) -> &str {
    match media_type.trim_start_matches("audio/").trim_start_matches("x-") {
        "mpeg" | "mpeg3" => "mp3",
        "wave" | "vnd.wave" => "wav",
        format => format,
    }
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
    /// Kept only where it calls tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo: Option<Echo>,
}

impl Reply {
    /// The assistant's message that a tool loop appends before the [`Message::tool_result`]s.
    pub fn to_message(&self) -> Message {
        Message {
            tool_calls: self.tool_calls.clone(),
            echo: self.echo.clone(),
            ..Message::assistant(&self.text)
        }
    }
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
