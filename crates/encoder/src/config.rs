//! A model's `config.json`: which network it is, and whether this crate can run it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;

/// Far above any published encoder. It keeps a damaged file from asking for all memory.
const LARGEST_SIZE: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Bert,
    /// XLM-RoBERTa and CamemBERT too.
    Roberta,
    DistilBert,
    Deberta,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activation {
    #[default]
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    ApproximateGelu,
    Relu,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Problem {
    #[serde(rename = "regression")]
    Regression,
    #[serde(rename = "single_label_classification")]
    SingleLabel,
    #[serde(rename = "multi_label_classification")]
    MultiLabel,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub family: Family,
    pub width: usize,
    pub inner_width: usize,
    pub heads: usize,
    pub layers: usize,
    pub positions: usize,
    pub activation: Activation,
    pub epsilon: f32,
    /// RoBERTa counts positions from just after this id.
    pub padding_id: u32,
    pub token_types: usize,
    pub absolute_positions: bool,
    /// DeBERTa's number of buckets for relative distances, and the distance that fills the last.
    pub buckets: usize,
    pub farthest: usize,
    pub pooler_activation: Activation,
    pub is_classifier: bool,
    pub labels: BTreeMap<usize, String>,
    pub problem: Option<Problem>,
}

impl Config {
    pub fn parse(json: &Json) -> Result<Config, String> {
        let family = family(json)?;
        let distilled = family == Family::DistilBert;
        let named = |usual, distilbert| if distilled { distilbert } else { usual };
        let size = |key: &str| match field(json, key)? {
            Some(size @ 1..=LARGEST_SIZE) => Ok(size),
            _ => Err(format!("config.json needs `{key}`, from 1 to {LARGEST_SIZE}")),
        };
        let deberta = family == Family::Deberta;
        let positions = size("max_position_embeddings")?;
        let architectures: Vec<String> = field(json, "architectures")?.unwrap_or_default();
        let config = Config {
            family,
            width: size(named("hidden_size", "dim"))?,
            inner_width: size(named("intermediate_size", "hidden_dim"))?,
            heads: size(named("num_attention_heads", "n_heads"))?,
            layers: size(named("num_hidden_layers", "n_layers"))?,
            positions,
            activation: field(json, named("hidden_act", "activation"))?.unwrap_or_default(),
            epsilon: field(json, "layer_norm_eps")?.unwrap_or(if deberta { 1e-7 } else { 1e-12 }),
            padding_id: field(json, "pad_token_id")?.unwrap_or(1),
            token_types: match family {
                Family::DistilBert => 0,
                _ => field(json, "type_vocab_size")?.unwrap_or(if deberta { 0 } else { 2 }),
            },
            absolute_positions: field(json, "position_biased_input")?.unwrap_or(true) || !deberta,
            buckets: if deberta { size("position_buckets")? } else { 0 },
            farthest: size("max_relative_positions").unwrap_or(positions),
            pooler_activation: field(json, "pooler_hidden_act")?.unwrap_or_default(),
            is_classifier: architectures.is_empty()
                || architectures.iter().any(|name| name.ends_with("ForSequenceClassification")),
            labels: field(json, "id2label")?.unwrap_or_default(),
            problem: field(json, "problem_type")?,
        };
        if !config.width.is_multiple_of(config.heads) {
            return Err("in config.json, the attention heads do not divide the hidden size".into());
        }
        if !config.width.is_multiple_of(2) || !config.inner_width.is_multiple_of(2) {
            return Err("its layers have an odd size. Choose another model".into());
        }
        Ok(config)
    }

    /// The most tokens that the network takes, special ones included.
    pub fn longest(&self) -> usize {
        match self.family {
            Family::Roberta => self.positions.saturating_sub(self.padding_id as usize + 1),
            _ => self.positions,
        }
    }
}

fn field<'a, T: Deserialize<'a>>(json: &'a Json, key: &str) -> Result<Option<T>, String> {
    let Some(value) = json.get(key) else { return Ok(None) };
    Option::deserialize(value).map_err(|error| format!("`{key}` in config.json: {error}"))
}

fn family(json: &Json) -> Result<Family, String> {
    let unsupported = |what: &str| {
        format!(
            "{what} is not a supported architecture. Choose a BERT, RoBERTa, XLM-RoBERTa, \
             DistilBERT or DeBERTa-v3 model"
        )
    };
    let kind = json["model_type"].as_str();
    let family = match kind.ok_or_else(|| unsupported("a config.json without `model_type`"))? {
        "bert" => Family::Bert,
        "roberta" | "xlm-roberta" | "camembert" => Family::Roberta,
        "distilbert" => Family::DistilBert,
        "deberta-v2" if is_deberta_v3(json) => Family::Deberta,
        "deberta-v2" => return Err(unsupported("this variant of `deberta-v2`")),
        other => return Err(unsupported(&format!("`{other}`"))),
    };
    // These would load, and then give wrong numbers.
    match json["position_embedding_type"].as_str() {
        Some(kind) if kind != "absolute" => Err(unsupported(&format!("one with {kind} positions"))),
        _ if json["is_decoder"] == true => Err(unsupported("a decoder")),
        _ => Ok(family),
    }
}

/// Version 3 shares its `model_type` with version 2, and only the settings tell them apart.
fn is_deberta_v3(json: &Json) -> bool {
    let attention = json["pos_att_type"].to_string();
    json["relative_attention"] == true
        && json["share_att_key"] == true
        && json["norm_rel_ebd"] == "layer_norm"
        && json["conv_kernel_size"].as_i64().unwrap_or(0) <= 0
        && attention.contains("c2p")
        && attention.contains("p2c")
}
