//! Agreement with the reference packages, on models from the hub.

use std::fs;
use std::path::Path;

use evalpipe_core::{Env, Outcome};
use evalpipe_encoder::{Metric, Models};
use serde_json::{Value as Json, json};

use crate::support::{detail, models, row, spec};

const TOLERANCE: f64 = 1e-4;

fn hub() -> Models {
    models(&Env::new(std::env::vars()))
}

fn lines(path: &str) -> Option<Vec<Json>> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).ok()?;
    Some(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

/// `None` where the third-party cases are not beside the repository.
fn shared(name: &str) -> Option<Vec<Json>> {
    lines(&format!("../../../shared/cases/texts/{name}.jsonl"))
}

fn assert_scores(metric: &mut dyn Metric, objects: &[Json], expected: &[Json]) -> Vec<Outcome> {
    let rows: Vec<_> = objects.iter().map(row).collect();
    if metric.wants_references() {
        metric.learn(&rows);
    }
    let outcomes = metric.score(&rows);
    assert_eq!(outcomes.len(), expected.len());
    let misses: Vec<String> = (objects.iter().zip(&outcomes).zip(expected))
        .filter(|((_, outcome), expected)| {
            outcome
                .number()
                .is_none_or(|value| (value - expected.as_f64().unwrap()).abs() > TOLERANCE)
        })
        .map(|((object, outcome), expected)| format!("{outcome:?}, not {expected}: {object}"))
        .collect();
    assert!(misses.is_empty(), "{}\n{}", metric.description().signature, misses.join("\n"));
    outcomes
}

#[tokio::test]
#[ignore = "downloads models"]
async fn every_architecture_matches_its_reference_also_past_the_token_limit() {
    let references: Json = serde_json::from_str(include_str!("../data/references.json")).unwrap();
    let text = |key: &Json| references["texts"][key.as_str().unwrap()].clone();
    let spelled = |keys: &Json| match keys.as_array() {
        Some(keys) => keys.iter().map(text).collect(),
        None => text(keys),
    };
    let models = hub();
    for case in references["cases"].as_array().unwrap() {
        let rows = case["rows"].as_array().unwrap();
        let fill = |row: &Json| -> Json {
            row.as_object().unwrap().iter().map(|(role, keys)| (role, spelled(keys))).collect()
        };
        let objects: Vec<Json> = rows.iter().map(fill).collect();
        let spec = spec(case["metric"].as_str().unwrap(), case["options"].clone());
        let mut metric = spec.load(&models).await.unwrap();
        let outcomes = assert_scores(&mut *metric, &objects, case["scores"].as_array().unwrap());
        for (row, outcome) in rows.iter().zip(&outcomes) {
            assert_eq!(detail(outcome, "truncated").is_some(), row["response"] == "long");
        }
    }
}

#[tokio::test]
#[ignore = "downloads models"]
async fn real_outputs_and_awkward_texts_match_the_references() {
    let multilingual = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
    let (mut objects, mut expected) = (Vec::new(), Vec::new());
    for name in ["awkward", "summeval-m22", "wmt22-en-de-opennmt"] {
        let scores = shared(&format!("{name}.encoder")).expect("../shared has the file");
        objects.extend(shared(name).unwrap().into_iter().take(scores.len()));
        expected.extend(scores);
    }
    for (column, name, model) in [
        ("embedding_similarity", "embedding_similarity", "sentence-transformers/all-MiniLM-L6-v2"),
        ("embedding_similarity_multilingual", "embedding_similarity", multilingual),
        ("bertscore_distilbert", "bertscore", "distilbert/distilbert-base-uncased"),
        ("bertscore_roberta_base", "bertscore", "FacebookAI/roberta-base"),
    ] {
        let mut metric = spec(name, json!({"model": model})).load(&hub()).await.unwrap();
        let expected: Vec<_> = expected.iter().map(|scores| scores[column].clone()).collect();
        assert_scores(&mut *metric, &objects, &expected);
    }
}

#[tokio::test]
#[ignore = "downloads models"]
async fn inference_pairs_match_the_reference() {
    let mut pairs = shared("nli-pairs").expect("../shared has the file");
    // The metric trims sentences and skips a row with no context. A unit test has the raw pairs.
    pairs.retain(|pair| pair["premise"].as_str().unwrap().starts_with(char::is_alphabetic));
    let object = |pair: &Json| {
        let claim = pair["hypothesis"].as_str().unwrap();
        match claim.split_inclusive("? ").collect::<Vec<_>>()[..] {
            [query, answer] => {
                json!({"context": pair["premise"], "query": query, "response": answer})
            }
            _ => json!({"context": pair["premise"], "response": claim}),
        }
    };
    let objects: Vec<_> = pairs.iter().map(object).collect();
    for name in ["nli-MiniLM2-L6-H768", "nli-deberta-v3-xsmall"] {
        let models = hub();
        for label in ["contradiction", "entailment", "neutral"] {
            let options = json!({"model": format!("cross-encoder/{name}"), "label": label});
            let mut metric = spec("entailment", options).load(&models).await.unwrap();
            let expected: Vec<_> = pairs.iter().map(|pair| pair[name][label].clone()).collect();
            assert_scores(&mut *metric, &objects, &expected);
        }
    }
}

#[tokio::test]
#[ignore = "downloads models"]
async fn entailment_holds_on_answers_that_combine_sentences() {
    let objects = lines("tests/data/combined-answers.jsonl").unwrap();
    let metric = spec("entailment", json!({})).load(&hub()).await.unwrap();
    let outcomes = metric.score(&objects.iter().map(row).collect::<Vec<_>>());
    let agrees = |(object, outcome): &(&Json, Outcome)| {
        object["supported"] == (outcome.number().unwrap() > 0.5)
    };
    let right = objects.iter().zip(outcomes).filter(agrees).count();
    assert!(right >= 36, "{right} of {}", objects.len());
}
