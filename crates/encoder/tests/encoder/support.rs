//! Tiny models with random weights, and short ways to load and run a metric.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Env, Name, Outcome, Row};
use evalpipe_encoder::{BUILTINS, LoadError, Metric, Models, Spec};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

const WIDTH: usize = 24;
const INNER: usize = 40;
const POSITIONS: usize = 34;
const SPECIAL: &str = "[PAD] [UNK] [CLS] [SEP] [MASK] . ?";
pub const WORDS: &str = "the ferry boat leaves at noon rain stops on friday when does it";

pub fn spec(metric: &str, options: Json) -> Spec {
    let builtin = BUILTINS.iter().find(|builtin| builtin.name == metric).unwrap();
    (builtin.build)(options.as_object().unwrap(), Path::new(".")).unwrap()
}

pub fn env(variables: &[(&str, &str)]) -> Env {
    Env::new(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))
}

pub fn models(env: &Env) -> Models {
    Models::new(env, Arc::new(|_| {}))
}

/// Without any way to reach a hub.
pub async fn load(metric: &str, options: Json) -> Result<Box<dyn Metric>, LoadError> {
    spec(metric, options).load(&models(&env(&[("HF_HUB_OFFLINE", "1")]))).await
}

pub fn problem(result: Result<Box<dyn Metric>, LoadError>) -> String {
    result.err().expect("the model should be refused").to_string()
}

pub fn row(object: &Json) -> Row<'static> {
    Row::from_object(object.as_object().unwrap())
}

pub fn score(metric: &dyn Metric, object: Json) -> Outcome {
    metric.score(&[row(&object)]).remove(0)
}

pub fn detail(outcome: &Outcome, name: &str) -> Option<f64> {
    let name = Name::Detail(name.into());
    outcome.scores().iter().find(|score| score.name == name)?.value.number()
}

pub fn edit_json(path: &Path, change: impl FnOnce(&mut Json)) {
    let mut json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

/// A two-layer `bert` or `deberta-v2` that reads 32 tokens of text and has three NLI labels.
pub fn tiny_model(kind: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let vocabulary: Vec<_> = SPECIAL.split(' ').chain(WORDS.split(' ')).collect();
    let config = json!({
        "model_type": kind, "hidden_size": WIDTH, "intermediate_size": INNER,
        "num_attention_heads": 2, "num_hidden_layers": 2, "max_position_embeddings": POSITIONS,
        "type_vocab_size": 2, "id2label": {"0": "contradiction", "1": "entailment", "2": "neutral"},
        "relative_attention": true, "share_att_key": true, "norm_rel_ebd": "layer_norm",
        "pos_att_type": ["p2c", "c2p"], "position_buckets": 8,
    });
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(folder.path().join("vocab.txt"), vocabulary.join("\n")).unwrap();
    fs::write(folder.path().join("model.safetensors"), weights(kind, vocabulary.len())).unwrap();
    folder
}

fn weights(kind: &str, words: usize) -> Vec<u8> {
    let mut parts: Vec<(String, Vec<usize>)> = [
        ("embeddings.word_embeddings", vec![words, WIDTH]),
        ("embeddings.position_embeddings", vec![POSITIONS, WIDTH]),
        ("embeddings.token_type_embeddings", vec![2, WIDTH]),
        ("embeddings.LayerNorm", vec![WIDTH]),
        ("encoder.rel_embeddings", vec![16, WIDTH]),
        ("encoder.LayerNorm", vec![WIDTH]),
        ("pooler.dense", vec![WIDTH, WIDTH]),
        ("classifier", vec![3, WIDTH]),
    ]
    .map(|(name, shape)| (name.to_owned(), shape))
    .into();
    let suffix = if kind == "bert" { "" } else { "_proj" };
    for layer in 0..2 {
        let mut add =
            |name: &str, shape| parts.push((format!("encoder.layer.{layer}.{name}"), shape));
        for part in ["query", "key", "value"] {
            add(&format!("attention.self.{part}{suffix}"), vec![WIDTH, WIDTH]);
        }
        add("attention.output.dense", vec![WIDTH, WIDTH]);
        add("attention.output.LayerNorm", vec![WIDTH]);
        add("intermediate.dense", vec![INNER, WIDTH]);
        add("output.dense", vec![WIDTH, INNER]);
        add("output.LayerNorm", vec![WIDTH]);
    }
    let mut tensors = Vec::new();
    for (name, shape) in parts {
        let centre = if shape.len() == 1 { 1.0 } else { 0.0 };
        tensors.push(random(format!("{name}.bias"), vec![shape[0]], 0.0));
        tensors.push(random(format!("{name}.weight"), shape, centre));
    }
    let views = tensors.iter().map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

fn random(name: String, shape: Vec<usize>, centre: f32) -> (String, Vec<usize>, Vec<u8>) {
    let mut noise = vec![0; shape.iter().product()];
    blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut noise);
    let values = noise.iter().map(|byte| centre + f32::from(*byte) / 400.0 - 0.32);
    (name, shape, values.flat_map(f32::to_le_bytes).collect())
}
