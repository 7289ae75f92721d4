//! Prompts and judges through the public interface.

mod builtins;
mod custom;
mod llama;
mod prompts;
mod published;
mod server;

use std::path::{Path, PathBuf};

use evalpipe_core::{Env, Name, Outcome};
use evalpipe_prompt::Prompt;
use serde_json::{Map, Value as Json, json};

/// A file of third-party material beside the repository, if it is there.
fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path);
    path.exists().then_some(path)
}

fn prompty(text: &str) -> Prompt {
    Prompt::from_source(text, "case.prompty", Path::new(""), &Env::default()).unwrap()
}

fn object(value: Json) -> Map<String, Json> {
    value.as_object().unwrap().clone()
}

/// The values by column for the key `key`, or the error, or null for a skipped row.
fn columns(outcome: &Outcome) -> Json {
    let column = |name: &Name| match name {
        Name::Key => "key".to_owned(),
        Name::Own(name) | Name::Field(name) => name.clone(),
        Name::Detail(suffix) => format!("key_{suffix}"),
    };
    match outcome {
        Outcome::Scored(scores) => {
            scores.iter().map(|s| (column(&s.name), json!(s.value))).collect()
        }
        Outcome::Failed(message) => message.as_str().into(),
        Outcome::Skipped | Outcome::Withheld => Json::Null,
    }
}
