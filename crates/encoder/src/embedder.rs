//! How a model embeds a text, as the files of sentence-transformers describe it.

use serde::Serialize;
use serde_json::Value as Json;

use crate::network::Pool;
use crate::source::Files;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Recipe {
    pub pool: Pool,
    /// Below the network's own limit where the model was trained on shorter texts.
    pub tokens: Option<usize>,
    pub normalized: bool,
    pub lowercase: bool,
}

impl Recipe {
    /// The outer error is a file that cannot be had. The inner one only rules out embeddings.
    pub async fn read(files: &mut Files) -> Result<Result<Recipe, String>, String> {
        let mut recipe =
            Recipe { pool: Pool::Mean, tokens: None, normalized: false, lowercase: false };
        let Some(modules) = files.json("modules.json").await? else { return Ok(Ok(recipe)) };
        if let Some(settings) = files.json("sentence_bert_config.json").await? {
            recipe.tokens = settings["max_seq_length"].as_u64().map(|tokens| tokens as usize);
            recipe.lowercase = settings["do_lower_case"] == true;
        }
        let unsupported = |what: String| {
            Ok(Err(format!("{what} is not supported. Choose a model that only pools its tokens")))
        };
        for module in modules.as_array().into_iter().flatten() {
            match module["type"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or("") {
                "Transformer" => {}
                "Normalize" => recipe.normalized = true,
                "Pooling" => {
                    let file = format!("{}/config.json", module["path"].as_str().unwrap_or(""));
                    let Some(settings) = files.json(&file).await? else {
                        return Ok(Err(files.lacks(&file, "Get a complete copy of the model")));
                    };
                    recipe.pool = match modes(&settings).as_slice() {
                        ["mean" | "mean_tokens"] => Pool::Mean,
                        ["max" | "max_tokens"] => Pool::Max,
                        ["cls" | "cls_token"] => Pool::First,
                        other => return unsupported(format!("pooling by {other:?}")),
                    };
                }
                other => return unsupported(format!("its `{other}` module")),
            }
        }
        Ok(Ok(recipe))
    }
}

/// The pooling modes that are on, given by name or by one switch each.
fn modes(settings: &Json) -> Vec<&str> {
    if let Some(mode) = settings["pooling_mode"].as_str() {
        return vec![mode];
    }
    let switches = settings.as_object().into_iter().flatten().filter(|(_, on)| **on == true);
    switches.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect()
}
