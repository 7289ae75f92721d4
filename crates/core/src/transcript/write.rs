//! A transcript written out: for code, for a judge, and for a person.

use serde_json::{Map, Value as Json, json};

use super::{Media, MediaKind, Message, Part, Speaker, ToolCall, ToolDefinition};

impl Message {
    /// In the shape of OpenAI's chat API, which is what templates and functions get.
    pub fn to_openai(&self) -> Json {
        let mut message = Map::new();
        message.insert("role".into(), self.speaker.name().into());
        let calls = Vec::from_iter(self.tool_calls().map(ToolCall::to_openai));
        let text = self.text();
        let content = if self.media().next().is_some() {
            self.parts.iter().flat_map(Part::to_openai).collect()
        } else if text.is_empty() && !calls.is_empty() {
            Json::Null
        } else {
            text.into()
        };
        message.insert("content".into(), content);
        if !calls.is_empty() {
            message.insert("tool_calls".into(), calls.into());
        }
        if let Some(result) = self.tool_result() {
            let id = result.id.clone().or(result.name.as_deref().map(made_up_id));
            message.extend(id.map(|id| ("tool_call_id".into(), id.into())));
            message.extend(result.name.clone().map(|name| ("name".into(), name.into())));
        }
        message.extend(self.extra.clone());
        message.into()
    }

    /// As [`Message::to_openai`], with all that must be kept to read it back.
    pub fn to_stored(&self) -> Json {
        let mut message = self.to_openai();
        let reasoning = Vec::from_iter(self.reasoning());
        if !reasoning.is_empty() {
            message["reasoning"] = reasoning.join("\n\n").into();
        }
        if self.tool_result().is_some_and(|result| result.is_error) {
            message["status"] = "error".into();
        }
        message
    }

    /// As a judge is shown it: the same in every dialect, so without ids or reasoning.
    /// Its media are added to `attached`, and the text names each by its number there.
    pub fn to_outline(&self, attached: &mut Vec<Media>) -> Json {
        let mut content = self.text();
        for media in self.media() {
            attached.push(media.clone());
            let separator = if content.is_empty() { "" } else { "\n" };
            content += &format!("{separator}[{} {}]", media.kind.name(), attached.len());
        }
        let mut message = json!({"role": self.speaker.name(), "content": content});
        let calls = Vec::from_iter(self.tool_calls().map(ToolCall::to_outline));
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        if let Some(name) = self.tool_result().and_then(|result| result.name.as_deref()) {
            message["name"] = name.into();
        }
        message
    }
}

/// One line or more for a person to read, such as `user: Hello`.
impl std::fmt::Display for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut lines = Vec::from_iter(Some(self.text()).filter(|text| !text.is_empty()));
        lines.extend(self.media().map(|media| format!("[{}]", media.kind.name())));
        lines.extend(
            self.tool_calls().map(|call| format!("calls {}({})", call.name, call.arguments_text())),
        );
        let speaker = match self.tool_result().and_then(|result| result.name.as_deref()) {
            Some(name) => name,
            None => Speaker::name(self.speaker),
        };
        write!(f, "{speaker}: {}", lines.join("\n"))
    }
}

impl Part {
    fn to_openai(&self) -> Vec<Json> {
        let of_text = |text: &str| json!({"type": "text", "text": text});
        match self {
            Part::Text(text) | Part::Refusal(text) => vec![of_text(text)],
            Part::Media(media) => vec![media.to_openai()],
            Part::ToolResult(result) => std::iter::once(of_text(&result.text))
                .chain(result.media.iter().map(Media::to_openai))
                .collect(),
            Part::Reasoning(_) | Part::ToolCall(_) => Vec::new(),
        }
    }
}

impl Media {
    /// The media type and the base64, if the source is a `data:` URL.
    pub fn data(&self) -> Option<(&str, &str)> {
        self.source.strip_prefix("data:")?.split_once(";base64,")
    }

    /// As a part of a message in OpenAI's chat API.
    pub fn to_openai(&self) -> Json {
        match (self.kind, self.data()) {
            (MediaKind::Image, _) => {
                json!({"type": "image_url", "image_url": {"url": self.source}})
            }
            (MediaKind::Audio, Some((media_type, data))) => {
                let format = media_type.trim_start_matches("audio/").replace("mpeg", "mp3");
                json!({"type": "input_audio", "input_audio": {"data": data, "format": format}})
            }
            (_, Some(_)) => json!({"type": "file", "file": {"file_data": self.source}}),
            (_, None) => json!({"type": "file", "file": {"file_id": self.source}}),
        }
    }
}

impl ToolCall {
    pub fn to_openai(&self) -> Json {
        let id = self.id.clone().unwrap_or_else(|| made_up_id(&self.name));
        json!({"id": id, "type": "function", "function": {"name": self.name, "arguments": self.arguments_text()}})
    }

    /// As a judge is shown it.
    pub fn to_outline(&self) -> Json {
        json!({"name": self.name, "arguments": self.arguments.clone().unwrap_or(json!({}))})
    }

    pub fn arguments_text(&self) -> String {
        match &self.arguments {
            None => "{}".to_owned(),
            Some(Json::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        }
    }
}

impl ToolDefinition {
    /// What OpenAI's chat API has under `function`.
    pub fn to_json(&self) -> Json {
        let mut tool = json!({"name": self.name});
        if let Some(description) = &self.description {
            tool["description"] = description.as_str().into();
        }
        if let Some(parameters) = &self.parameters {
            tool["parameters"] = parameters.clone();
        }
        tool
    }
}

/// OpenAI's shape needs an id, which Gemini's calls lack.
fn made_up_id(name: &str) -> String {
    format!("call_{name}")
}
