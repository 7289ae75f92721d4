//! What a span took or gave.

use std::borrow::Cow;
use std::sync::LazyLock;

use evalpipe_core::{Speaker, Transcript, parse_lenient, within_nesting};
use memchr::memmem::Finder;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

/// A span's input or output.
pub(crate) enum Payload {
    Value(Box<Json>),
    /// Messages as JSON text. They are most of a trace, and are parsed only if a transcript needs them.
    Messages {
        text: String,
        is_plain: bool,
    },
    /// Text that should be JSON and is not, as when a limit on the length of attributes has cut it.
    Broken(String),
    Missing,
}

pub(crate) const BROKEN: &str = "the content is not valid JSON. If it was cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT for the application";

impl Payload {
    /// From an attribute that holds messages.
    pub fn of_messages(value: Json) -> Payload {
        match value {
            Json::String(text) if text.starts_with('[') => {
                Payload::Messages { text, is_plain: false }
            }
            value => Payload::of_json(value),
        }
    }

    /// From an attribute that is known to hold JSON.
    pub fn of_json(value: Json) -> Payload {
        match structured(value) {
            Json::String(text) if text.starts_with(['[', '{']) => {
                let mended = within_nesting(&text).ok().and_then(|()| parse_lenient(&text));
                mended.map_or(Payload::Broken(text), Payload::from)
            }
            value => value.into(),
        }
    }

    pub fn is_broken(&self) -> bool {
        matches!(self, Payload::Broken(_))
    }

    /// Whether its messages may say that a tool failed. It errs towards yes.
    pub fn may_report_error(&self) -> bool {
        static ERROR: LazyLock<Finder> = LazyLock::new(|| Finder::new("rror"));
        match self {
            Payload::Messages { text, .. } => ERROR.find(text.as_bytes()).is_some(),
            other => matches!(other, Payload::Value(_)),
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Payload::Missing)
    }

    pub fn take(&mut self) -> Payload {
        std::mem::replace(self, Payload::Missing)
    }

    /// Takes the place of this one, if there is one.
    pub fn prefer(&mut self, better: Option<impl Into<Payload>>) {
        if let Some(better) = better.map(Into::into).filter(|better: &Payload| !better.is_missing())
        {
            *self = better;
        }
    }

    pub fn value(&self) -> Cow<'_, Json> {
        match self {
            Payload::Value(value) => Cow::Borrowed(value),
            Payload::Messages { text, .. } | Payload::Broken(text) => {
                Cow::Owned(structured(text.as_str().into()))
            }
            Payload::Missing => Cow::Borrowed(&Json::Null),
        }
    }

    pub fn into_value(self) -> Json {
        match self {
            Payload::Value(value) => *value,
            other => other.value().into_owned(),
        }
    }

    /// As [`Transcript::read_chat`].
    pub fn chat(&mut self) -> Option<Result<Transcript, String>> {
        self.plain_chat().map(Ok).or_else(|| self.read(Transcript::read_chat))
    }

    /// As [`Transcript::read_reply`].
    pub fn reply(&mut self) -> Option<Result<Transcript, String>> {
        match self.plain_chat() {
            Some(chat) => chat.last_of(Speaker::Assistant).map(|_| Ok(chat)),
            None => self.read(Transcript::read_reply),
        }
    }

    fn plain_chat(&mut self) -> Option<Transcript> {
        let Payload::Messages { text, is_plain } = self else { return None };
        Transcript::read_plain(text).inspect(|_| *is_plain = true)
    }

    fn read(
        &mut self,
        read: fn(&Json) -> Option<Result<Transcript, String>>,
    ) -> Option<Result<Transcript, String>> {
        self.parse();
        if self.is_broken() { Some(Err(BROKEN.to_owned())) } else { read(&self.value()) }
    }

    /// Leaves no messages as text, so that it is known whether they are broken.
    pub fn parse(&mut self) {
        if let Payload::Messages { text, .. } = self {
            *self = Payload::of_json(std::mem::take(text).into());
        }
    }

    /// Appends it as JSON, on one line.
    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        match self {
            Payload::Messages { text, is_plain }
                if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none()
                    && (*is_plain || is_json(text)) =>
            {
                out.extend_from_slice(text.as_bytes());
                Ok(())
            }
            other => serde_json::to_writer(out, &other.value()),
        }
    }
}

impl From<Json> for Payload {
    fn from(value: Json) -> Payload {
        if value.is_null() { Payload::Missing } else { Payload::Value(value.into()) }
    }
}

/// Whether it is sure to parse. Skipping over a value checks neither its depth nor its surrogate pairs.
fn is_json(text: &str) -> bool {
    let is_surrogate = |at| matches!(text.as_bytes()[at..], [_, b'u', b'd' | b'D', ..]);
    within_nesting(text).is_ok()
        && !memchr::memchr_iter(b'\\', text.as_bytes()).any(is_surrogate)
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// A structured attribute may be JSON text or nested values.
pub(crate) fn structured(value: Json) -> Json {
    let text = value.as_str().filter(|text| text.starts_with(['[', '{']));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_written_as_one_line_with_their_value() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for text in [
            r#"[{"role": "user", "content": "H\u00e4 \ud83d\ude00"}]"#,
            "[{\"role\": \"user\",\r\n \"content\": \"Hi\"}]",
            r#"[{"role": "user", "content": "cut \ud83d"}]"#,
            r#"[{"role": "user", "content": "cut"#,
            "[1] says so",
            &deep,
        ] {
            let mut payload = Payload::of_messages(text.into());
            for _ in 0..2 {
                let mut written = Vec::new();
                payload.write(&mut written).unwrap();
                assert!(!written.contains(&b'\n'));
                assert_eq!(serde_json::from_slice::<Json>(&written).unwrap(), *payload.value());
                let chat = Transcript::read_chat(&structured(text.into()));
                assert_eq!(payload.chat().and_then(Result::ok), chat.map(Result::unwrap));
            }
        }
    }
}
