use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{Error, Result};
use evalpipe_pipeline::PromptCall;
use serde_json::{Map, Value as Json, json};

use super::Server;
use crate::render;
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Prompt {
    /// A .prompty or .jinja2 file, or prompts:/NAME/VERSION
    file: PathBuf,
    /// A JSON object of inputs
    #[arg(long, value_name = "FILE.json")]
    inputs: Option<PathBuf>,
    /// One input, as text; may be repeated
    #[arg(long = "input", value_name = "KEY=VALUE", value_parser = pair)]
    pairs: Vec<(String, String)>,
    /// Ask this model in place of the one that the file names
    #[arg(long)]
    model: Option<String>,
    /// Print the messages and call nothing
    #[arg(long)]
    render: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}

impl Prompt {
    pub async fn run(self) -> Result<()> {
        let read = |file: &PathBuf| {
            let parsed = evalpipe_ingest::read_text(file)
                .and_then(|text| Ok(serde_json::from_str::<Map<String, Json>>(&text)?));
            parsed.map_err(|cause| {
                Error::Input(format!("cannot read {} as a JSON object: {cause}", file.display()))
            })
        };
        let mut inputs = self.inputs.as_ref().map(read).transpose()?.unwrap_or_default();
        inputs.extend(self.pairs.into_iter().map(|(key, value)| (key, value.into())));
        let call =
            PromptCall::render(&self.file, self.server.tracking_uri.as_deref(), inputs).await?;
        if self.render {
            call.missing.iter().for_each(|name| {
                tracing::warn!("`{name}` has no value; give it with `--input {name}=VALUE`")
            });
            return if self.json {
                print_json(&json!({"messages": call.shown().messages}))
            } else {
                print(&render::messages(&call.shown()))
            };
        }
        let reply = call.send(self.model.as_deref()).await?;
        if self.json {
            return print_json(
                &json!({"text": reply.text, "tool_calls": reply.tool_calls, "model": reply.model, "usage": reply.usage}),
            );
        }
        let calls =
            (!reply.tool_calls.is_empty()).then(|| format!("{:#}\n", Json::from(reply.tool_calls)));
        print(&format!("{}\n{}", reply.text, calls.unwrap_or_default()))
    }
}
