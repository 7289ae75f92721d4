//! Loading each model once, however many metrics use it.

use std::collections::HashMap;
use std::sync::Arc;

use evalpipe_core::Env;
use evalpipe_hub::{Download, Hub};
use serde_json::Value as Json;
use tokio::sync::Mutex;

use crate::config::Config;
use crate::embedder::Recipe;
use crate::model::Model;
use crate::network::Network;
use crate::source::{Choice, Files, Source, WEIGHTS};
use crate::tokenizer::{Tokenizer, Vocabulary};
use crate::weights::Weights;

/// A limit below this leaves no room for a pair of texts.
pub(crate) const FEWEST_TOKENS: usize = 8;

/// Why a model cannot be used, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use the model `{model}`: {problem}")]
pub struct LoadError {
    pub model: String,
    /// The option to change.
    pub option: &'static str,
    /// The cause and the remedy.
    pub problem: String,
}

/// The local models of one run.
pub struct Models {
    hub: Hub,
    loaded: Mutex<HashMap<Source, Arc<Model>>>,
}

impl Models {
    /// Touches neither the disk nor the network. `progress` hears of every download.
    pub fn new(env: &Env, progress: Arc<dyn Fn(Download) + Send + Sync>) -> Models {
        Models { hub: Hub::new(env, progress), loaded: Mutex::default() }
    }

    pub(crate) fn would_download(&self, choice: &Choice) -> bool {
        matches!(choice.source(), Ok(Source::Hub { name, revision }) if self.hub.would_download(&name, &revision))
    }

    pub(crate) async fn get(&self, choice: &Choice) -> Result<Arc<Model>, String> {
        let source = choice.source()?;
        let mut loaded = self.loaded.lock().await;
        if let Some(model) = loaded.get(&source) {
            return Ok(model.clone());
        }
        let model = Arc::new(load(&source, &self.hub).await?);
        loaded.insert(source, model.clone());
        Ok(model)
    }
}

/// Runs slow work without holding up the async runtime.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let result = tokio::task::spawn_blocking(work).await;
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// The weights come last: an unfit model is refused before its large download, and a cache that
/// has the weights has everything.
async fn load(source: &Source, hub: &Hub) -> Result<Model, String> {
    let mut files = Files::open(source, hub).await?;
    let config = files.json("config.json").await?.ok_or_else(|| {
        files.lacks("config.json", "Choose a model in the layout of Hugging Face transformers")
    })?;
    let config = Config::parse(&config)?;
    let settings = files.json("tokenizer_config.json").await?.unwrap_or_default();
    let stated = settings["model_max_length"].as_u64().map_or(usize::MAX, |limit| limit as usize);
    let limit = config.longest().min(stated);
    let vocabulary = vocabulary(&mut files, settings).await?;
    let recipe = Recipe::read(&mut files).await?;
    let weights = files.find(WEIGHTS).await?.ok_or_else(|| {
        let remedy = "Other formats are not read, since they can hold code. Choose another model, \
                      or save this one to a folder with `save_pretrained` in transformers";
        files.lacks(WEIGHTS, remedy)
    })?;
    let name = match source {
        Source::Hub { name, .. } => name.clone(),
        Source::Folder(_) => "folder".to_owned(),
    };
    blocking(move || {
        let (tokenizer, network) = rayon::join(
            || Tokenizer::new(vocabulary).map_err(|error| files.damaged("the tokenizer", error)),
            || Network::load(config, Weights::open(&weights, files.repair())?),
        );
        let (tokenizer, network, revision) = (tokenizer?, network?, files.revision()?);
        if limit < FEWEST_TOKENS.max(tokenizer.pair(&[0], &[0]).len() + tokenizer.single(&[]).len())
        {
            return Err(format!("it reads only {limit} tokens. Choose another model"));
        }
        Ok(Model { name, revision, tokenizer, network, limit, recipe, cache: Default::default() })
    })
    .await
}

async fn vocabulary(files: &mut Files, settings: Json) -> Result<Vocabulary, String> {
    if let Some(json) = files.text("tokenizer.json").await? {
        return Ok(Vocabulary::Complete { json });
    }
    // Other classes, such as the Japanese ones, split words in ways that the files do not describe.
    let class = settings["tokenizer_class"].as_str().map(|class| class.trim_end_matches("Fast"));
    if matches!(class, None | Some("BertTokenizer" | "DistilBertTokenizer" | "RobertaTokenizer")) {
        if let Some(words) = files.text("vocab.txt").await? {
            return Ok(Vocabulary::WordPiece { words, settings });
        }
        if let Some(ids) = files.json("vocab.json").await?
            && let Some(merges) = files.text("merges.txt").await?
        {
            return Ok(Vocabulary::BytePairs { ids, merges });
        }
    }
    let remedy = "Save it to a folder with `AutoTokenizer.save_pretrained` in transformers, \
                  which writes one";
    Err(files.lacks("tokenizer.json", remedy))
}

#[cfg(test)]
mod tests {
    use evalpipe_core::{Outcome, Row};

    use super::*;
    use crate::model::{Plan, Values};
    use crate::network::Output;

    #[tokio::test]
    #[ignore = "downloads models"]
    async fn raw_pairs_match_the_reference() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/cases/texts/nli-pairs.jsonl");
        let pairs = std::fs::read_to_string(path).expect("../shared has the file");
        let rows: Vec<Row> = pairs
            .lines()
            .map(|line| Row::from_object(&serde_json::from_str(line).unwrap()))
            .collect();
        let hub = Hub::new(&Env::new(std::env::vars()), Arc::new(|_| {}));
        for name in ["nli-MiniLM2-L6-H768", "nli-deberta-v3-xsmall"] {
            let source =
                Source::Hub { name: format!("cross-encoder/{name}"), revision: "main".into() };
            let model = load(&source, &hub).await.unwrap();
            model.network.prepare(Output::Logits).unwrap();
            let plan = |row: &Row| {
                let ids = |column| model.ids(row.get(column).unwrap().as_str());
                let sequences = vec![model.tokenizer.pair(&ids("premise")?, &ids("hypothesis")?)];
                Ok(Plan { sequences, notes: row.value(name).unwrap() })
            };
            let largest_error = |expected: Json, logits: &[Values]| {
                let chances =
                    crate::metrics::softmax(&logits[0]).into_iter().zip(model.labels().unwrap());
                let errors =
                    chances.map(|(chance, label)| chance - expected[label].as_f64().unwrap());
                Outcome::of(errors.map(f64::abs).fold(0.0, f64::max))
            };
            let errors = model.score(&rows, Output::Logits, plan, largest_error);
            assert!(
                errors.iter().all(|error| error.number().unwrap() < 1e-4),
                "{name}: {errors:?}"
            );
        }
    }
}
