//! Models in folders: what is read, and what is refused.

use std::fs;
use std::path::Path;

use evalpipe_core::{Options, Outcome};
use evalpipe_encoder::BUILTINS;
use serde_json::{Value as Json, json};

use crate::support::{detail, edit_json, load, problem, score, tiny_model};

async fn similarity(folder: &Path) -> (String, Outcome) {
    let metric = load("embedding_similarity", json!({"model": folder})).await.unwrap();
    let row = json!({"response": "the ferry leaves at noon on friday .", "ground_truth": "rain"});
    (metric.description().signature.clone(), score(&*metric, row))
}

#[test]
fn every_example_builds_and_unknown_options_do_not() {
    for builtin in BUILTINS {
        let table: toml::Table = format!("example = {}", builtin.example).parse().unwrap();
        let mut options: Options = serde_json::from_value(json!(table["example"])).unwrap();
        let spec = (builtin.build)(&options, Path::new(".")).unwrap();
        assert_eq!(spec.roles(), builtin.inputs);
        assert!(options.keys().all(|key| (builtin.options)()["properties"].get(key).is_some()));
        options.insert("modle".into(), json!("x"));
        assert!((builtin.build)(&options, Path::new(".")).is_err());
    }
}

#[tokio::test]
async fn a_folder_is_identified_by_its_content() {
    let (first, second) = (tiny_model("bert"), tiny_model("bert"));
    let original = similarity(first.path()).await;
    assert_eq!(similarity(second.path()).await, original);

    let path = second.path().join("vocab.txt");
    let saved_on_windows =
        format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
    fs::write(path, saved_on_windows).unwrap();
    let (signature, outcome) = similarity(second.path()).await;
    assert_eq!(outcome, original.1);
    assert_ne!(signature, original.0);
}

#[tokio::test]
async fn the_files_of_sentence_transformers_set_the_pooling_and_the_limit() {
    let model = tiny_model("bert");
    let write =
        |name: &str, json: Json| fs::write(model.path().join(name), json.to_string()).unwrap();
    let by_default = similarity(model.path()).await.1;
    fs::create_dir(model.path().join("1_Pooling")).unwrap();
    write("modules.json", json!([{"type": "models.Pooling", "path": "1_Pooling"}]));
    for (mode, same) in [("mean_tokens", true), ("cls_token", false), ("max_tokens", false)] {
        write("1_Pooling/config.json", json!({format!("pooling_mode_{mode}"): true}));
        assert_eq!(similarity(model.path()).await.1 == by_default, same);
    }
    write("sentence_bert_config.json", json!({"max_seq_length": 8}));
    assert_eq!(detail(&similarity(model.path()).await.1, "truncated"), Some(1.0));

    write("modules.json", json!([{"type": "models.Dense", "path": "2_Dense"}]));
    let refused = load("embedding_similarity", json!({"model": model.path()})).await;
    assert!(problem(refused).contains("`Dense` module is not supported"));
}

#[tokio::test]
async fn a_config_that_does_not_fit_is_refused() {
    for (key, value, expected) in [
        ("model_type", json!("mpnet"), "`mpnet` is not a supported architecture"),
        ("position_embedding_type", json!("alibi"), "alibi positions"),
        ("hidden_act", json!("swish"), "`hidden_act`"),
        ("num_attention_heads", json!(0), "`num_attention_heads`"),
        ("num_attention_heads", json!(5), "do not divide"),
        ("num_hidden_layers", json!(3), "has no `encoder.layer.2."),
        ("hidden_size", json!(48), "of the shape that config.json implies"),
        ("max_position_embeddings", json!(1u64 << 40), "`max_position_embeddings`"),
    ] {
        let model = tiny_model("bert");
        edit_json(&model.path().join("config.json"), |config| config[key] = value);
        let message = problem(load("embedding_similarity", json!({"model": model.path()})).await);
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn damaged_files_are_refused() {
    let weights = fs::read(tiny_model("bert").path().join("model.safetensors")).unwrap();
    for (file, content, expected) in [
        ("model.safetensors", &weights[..weights.len() - 1], "bytes instead of"),
        ("model.safetensors", &weights[..100], "model.safetensors is damaged"),
        ("model.safetensors", b"", "model.safetensors is damaged"),
        ("model.safetensors", b"version https://git-lfs", "git lfs pull"),
        ("config.json", b"<html>", "config.json is damaged"),
        ("config.json", b"[]", "without `model_type`"),
        ("tokenizer.json", b"{}", "the tokenizer is damaged"),
        ("vocab.txt", b"", "lacks [PAD]"),
    ] {
        let model = tiny_model("bert");
        fs::write(model.path().join(file), content).unwrap();
        let message = problem(load("embedding_similarity", json!({"model": model.path()})).await);
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn weights_that_are_not_numbers_fail_the_row() {
    let model = tiny_model("bert");
    let path = model.path().join("model.safetensors");
    let mut weights = fs::read(&path).unwrap();
    let middle = weights.len() / 2;
    weights[middle..].fill(0xff);
    fs::write(path, weights).unwrap();
    assert!(matches!(similarity(model.path()).await.1, Outcome::Failed(_)));
}

#[tokio::test]
async fn options_are_checked_against_the_model() {
    let model = tiny_model("bert");
    let path = model.path();
    for (metric, options, expected) in [
        ("bertscore", json!({"model": path}), "Set `layer`, from 0 to 2"),
        ("bertscore", json!({"model": path, "layer": 3}), "no layer 3"),
        ("bertscore", json!({"model": path, "revision": "v1"}), "Remove `revision`"),
        ("bertscore", json!({"model": "./no/such/folder"}), "is not a folder"),
        (
            "classifier",
            json!({"model": path, "label": "toxic"}),
            "contradiction, entailment, neutral",
        ),
        ("entailment", json!({"model": path, "label": "true"}), "Choose an NLI model"),
    ] {
        let message = problem(load(metric, options).await);
        assert!(message.contains(expected), "{message}");
    }
    edit_json(&path.join("config.json"), |config| {
        config["architectures"] = json!(["BertForTokenClassification"]);
    });
    assert!(problem(load("classifier", json!({"model": path})).await).contains("no head"));
}
