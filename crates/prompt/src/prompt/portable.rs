//! A prompt as other programs can fill it in: its messages, each a Jinja template of its own.

use std::path::Path;

use evalpipe_core::Env;
use evalpipe_llm::{Content, Message};
use serde_json::Value as Json;

use super::Prompt;
use super::document::{Document, extension};
use super::messages::Purpose;
use super::model::Dialect;
use crate::template::{Inputs, Rendered, Template};

/// Says that a text is Jinja to a reader who looks for statements, as MLflow does.
const JINJA_MARK: &str = "{% if true %}{% endif %}";

/// A prompt without its front matter, with `{{name}}` for each input.
pub enum Portable {
    /// One message from the user.
    Text(String),
    Chat(Vec<Message>),
    /// The whole body, with the reason why it cannot be parted into messages.
    Unparted(String, &'static str),
}

impl Prompt {
    pub fn portable(&self) -> Portable {
        let compiled = &*self.0;
        let dialect = compiled.layout.dialect;
        let plain = || Document::plain(self.source(), self.name(), Path::new(""));
        let document = if dialect == Dialect::Plain {
            plain()
        } else {
            plain().with_front_matter().unwrap_or_else(|_| plain())
        };
        let body = document.body();
        let unparted = |reason| Portable::Unparted(body.to_owned(), reason);
        if !compiled.layout.threads.is_empty() || !compiled.layout.pictures.is_empty() {
            return unparted("an input is a thread or an image");
        }

        let text = match &compiled.template {
            Template::Jinja(_) => {
                let trims = dialect == Dialect::Promptflow
                    || matches!(
                        extension(Path::new(self.name())).as_str(),
                        "jinja2" | "jinja" | "j2"
                    );
                let has_marker = |line: &str| line.trim_end().ends_with(':');
                // The line break after a statement is dropped, unless a role's marker needs it.
                let lines = Vec::from_iter(body.split_inclusive('\n'));
                let line = |at: usize| match lines[at].strip_suffix("%}\n") {
                    Some(start)
                        if trims && !lines.get(at + 1).is_some_and(|next| has_marker(next)) =>
                    {
                        format!("{start}%}}")
                    }
                    _ => lines[at].to_owned(),
                };
                (0..lines.len()).map(line).collect()
            }
            Template::Mustache(_)
                if body.contains("{{/")
                    || body.split("{{").skip(1).any(|tag| {
                        tag.split("}}").next().is_some_and(|name| name.contains('.'))
                    }) =>
            {
                return unparted("it has Mustache sections or paths");
            }
            template => {
                let tags = self
                    .all_variables()
                    .iter()
                    .map(|name| (name.clone(), Json::from(format!("{{{{{name}}}}}"))));
                match template.render(&tags.collect()) {
                    Ok(rendered) => rendered.text,
                    Err(_) => return unparted("it cannot be rendered without its inputs"),
                }
            }
        };

        let rendered = Rendered { text, values: Vec::new() };
        let Ok(mut messages) =
            compiled.layout.messages(&rendered, &Inputs::new(), &[], Purpose::Read)
        else {
            return unparted("it cannot be rendered without its inputs");
        };
        let is_jinja = matches!(compiled.template, Template::Jinja(_));
        for message in &mut messages {
            let text = message.content.text().into_owned();
            let stands_alone = || {
                text.trim().is_empty()
                    || Prompt::from_source(&text, "message.jinja2", Path::new(""), &Env::default())
                        .is_ok()
            };
            let names_role = |line: &str| {
                line.trim().starts_with("{{")
                    && line.trim().ends_with("}}:")
                    && line.contains("role")
            };
            if is_jinja && (!stands_alone() || text.lines().any(names_role)) {
                return unparted("a loop or a condition spans its messages");
            }
            if let Content::Text(text) = &mut message.content {
                text.insert_str(0, &self.preamble(text, is_jinja));
            }
        }
        match &messages[..] {
            [Message { role, content: Content::Text(text), .. }]
                if role == "user" && dialect == Dialect::Plain =>
            {
                Portable::Text(text.clone())
            }
            _ => Portable::Chat(messages),
        }
    }

    /// What a message needs in front: the defaults that it reads, and a mark if it does more than print inputs.
    fn preamble(&self, text: &str, is_jinja: bool) -> String {
        let tags = Vec::from_iter(
            text.split("{{").skip(1).map(|tag| tag.split("}}").next().unwrap_or(tag).trim()),
        );
        let has_statements = is_jinja && text.contains("{%");
        let is_read = |name: &str| {
            tags.iter().any(|tag| tag.contains(name)) || (has_statements && text.contains(name))
        };
        let defaults =
            self.0.defaults.iter().filter(|(name, value)| is_read(name) && !value.is_null());
        let preamble = String::from_iter(
            defaults.map(|(name, value)| format!("{{% set {name} = {name} | default({value}) %}}")),
        );
        let only_prints = !text.contains("{#")
            && tags.iter().all(|tag| tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        if preamble.is_empty() && is_jinja && !has_statements && !only_prints {
            JINJA_MARK.to_owned()
        } else {
            preamble
        }
    }
}
