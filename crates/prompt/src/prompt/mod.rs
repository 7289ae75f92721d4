//! Prompt files: `.prompty` in every dialect, Jinja files, and plain text.

mod document;
mod error;
pub mod fields;
mod images;
mod load;
mod messages;
mod model;
mod portable;
mod row_files;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use evalpipe_core::{Cell, Env, Role, Row, RowFile};
use evalpipe_llm::{Content, Message, ModelSettings, Part, Request};
use serde_json::{Map, Value as Json};

use crate::template::{Inputs, Template, Variables};
use fields::Field;
use messages::Purpose;

pub use error::PromptError;
pub use portable::Portable;
pub use row_files::read_media;

/// A compiled prompt. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Prompt(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    name: String,
    title: Option<String>,
    source: String,
    digest: String,
    files: Vec<PathBuf>,
    template: Template,
    variables: Variables,
    layout: messages::Layout,
    inputs: Vec<Field>,
    outputs: Vec<Field>,
    defaults: Inputs,
    sample: Inputs,
    parameters: Map<String, Json>,
    model_name: Option<String>,
    connection: model::Connection,
    judging: Json,
}

impl Prompt {
    /// Reads a `.prompty` file, a `.jinja2` or `.j2` file, or any other as [`Prompt::inline`] does.
    pub fn load(path: impl AsRef<Path>, env: &Env) -> Result<Prompt, PromptError> {
        let path = path.as_ref();
        let name = path.to_string_lossy();
        let text =
            document::read_text(path).map_err(|cause| PromptError::new(&name, None, cause))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        load::compile(&text, &name, folder, Some(path), env).map(Arc::new).map(Prompt)
    }

    /// Jinja, Mustache or a `{query}` format string, whichever the text is.
    pub fn inline(text: &str) -> Result<Prompt, PromptError> {
        Prompt::from_source(text, "template", Path::new(""), &Env::default())
    }

    /// The text of a file called `name`, whose references are relative to `folder`.
    pub fn from_source(
        text: &str,
        name: &str,
        folder: &Path,
        env: &Env,
    ) -> Result<Prompt, PromptError> {
        load::compile(text, name, folder, None, env).map(Arc::new).map(Prompt)
    }

    /// The names that the template needs and has no default for, in order of first use.
    pub fn variables(&self) -> &[String] {
        &self.0.variables.needed
    }

    /// Every name that the template may read, the optional ones included.
    pub fn all_variables(&self) -> &[String] {
        &self.0.variables.read
    }

    /// The file's examples and defaults, for trying it out. Rows are never filled from examples.
    pub fn sample_inputs(&self) -> Map<String, Json> {
        self.0.sample.clone()
    }

    /// Renders the prompt. A missing input takes its default, or else is empty, as in Jinja.
    pub fn request(&self, inputs: &Map<String, Json>) -> Result<Request, String> {
        self.render(inputs.clone(), &[], Purpose::Read)
    }

    /// Renders the prompt that answers a row. A missing variable is an error.
    ///
    /// Where the row's query was a chat, its earlier messages go before the one that asks it.
    pub fn request_for(&self, row: &Row<'_>) -> Result<Request, String> {
        let mut request =
            self.request_with(self.0.variables.inputs(row), &self.files_of(row), Purpose::Answer)?;
        let chat = row.chat().filter(|_| self.reads(Role::Query) && !self.reads(Role::Messages));
        let Some((chat, query)) = chat.and_then(|chat| Some((chat, chat.query()?))) else {
            return Ok(request);
        };
        let asking = request.messages.iter().rposition(|message| message.role == "user");
        let asking = asking.unwrap_or(request.messages.len().saturating_sub(1));
        if let Some(message) = request.messages.get_mut(asking) {
            for media in query.media() {
                message.push(Part::from_media(media)?);
            }
        }
        if chat.is_query {
            let sent = |messages: &[evalpipe_core::Message]| {
                messages.iter().map(Message::from_transcript).collect::<Result<Vec<_>, _>>()
            };
            let (messages, steps) = (chat.messages(), chat.reply());
            request
                .messages
                .splice(asking..asking, sent(&messages[..messages.len() - steps.len() - 1])?);
            request.messages.extend(sent(steps)?);
        }
        Ok(request)
    }

    /// Whether the template may read the role, under any of its names.
    pub fn reads(&self, role: Role) -> bool {
        self.all_variables().iter().any(|name| Role::named(name) == Some(role))
    }

    pub fn is_thread(&self, name: &str) -> bool {
        self.0.layout.threads.iter().any(|thread| thread == name)
    }

    pub fn model_name(&self) -> Option<&str> {
        self.0.model_name.as_deref()
    }

    /// The model that the front matter describes, if it names a provider or an endpoint.
    pub fn model_settings(&self, env: &Env) -> Option<ModelSettings> {
        self.0.connection.settings(env)
    }

    /// Whether the front matter asks for OpenAI's Responses API.
    pub fn asks_for_responses(&self) -> bool {
        self.0.connection.asks_for_responses()
    }

    /// The path as it was given, or `template` for inline text.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The file's text, without any key that was typed into it.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The file itself and every file that it refers to.
    pub fn files(&self) -> &[PathBuf] {
        &self.0.files
    }

    /// Identifies all that decides what is sent, wherever the file lies and however its lines end.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    pub fn title(&self) -> Option<&str> {
        self.0.title.as_deref()
    }

    pub fn parameters(&self) -> &Map<String, Json> {
        &self.0.parameters
    }

    pub fn declared_inputs(&self) -> &[Field] {
        &self.0.inputs
    }

    pub fn declared_outputs(&self) -> &[Field] {
        &self.0.outputs
    }

    /// The front matter's `evalpipe` section; null without one.
    pub fn judging(&self) -> &Json {
        &self.0.judging
    }

    /// Its variables, with how it uses each.
    pub fn usage(&self) -> &Variables {
        &self.0.variables
    }

    /// Renders the prompt that judges a row with these inputs.
    pub fn request_about(&self, inputs: Inputs, files: &[&RowFile]) -> Result<Request, String> {
        self.request_with(inputs, files, Purpose::Read)
    }

    fn request_with(
        &self,
        inputs: Inputs,
        files: &[&RowFile],
        purpose: Purpose,
    ) -> Result<Request, String> {
        if let Some(name) = self.variables().iter().find(|name| !inputs.contains_key(*name)) {
            return Err(format!("the row has no `{name}`, which {} needs", self.name()));
        }
        let mut request = self.render(inputs, files, purpose)?;
        // Some providers refuse an empty message, and an empty system message says nothing.
        request.messages.retain(|message| {
            message.role != "system"
                || !matches!(&message.content, Content::Text(text) if text.trim().is_empty())
        });
        Ok(request)
    }

    fn render(
        &self,
        mut inputs: Inputs,
        files: &[&RowFile],
        purpose: Purpose,
    ) -> Result<Request, String> {
        let Compiled { template, layout, defaults, parameters, .. } = &*self.0;
        for (name, default) in defaults {
            inputs.entry(name).or_insert_with(|| default.clone());
        }
        // A spreadsheet holds a list as text, and a loop over that would take it letter by letter.
        for input in self.0.inputs.iter().filter(|i| matches!(i.kind(), "array" | "object")) {
            if let Some(value) = inputs.get_mut(&input.name)
                && let Some(parsed) = value.as_str().and_then(|text| Cell::from(text).structure())
            {
                *value = parsed;
            }
        }
        let messages = layout.messages(&template.render(&inputs)?, &inputs, files, purpose)?;
        Ok(Request { messages, parameters: parameters.clone() })
    }
}
