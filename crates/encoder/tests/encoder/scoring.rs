//! What holds for any weights, on tiny models.

use evalpipe_core::{Outcome, Value};
use evalpipe_encoder::Metric;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::support::{WORDS, detail, load, row, score, tiny_model};

async fn on(model: &TempDir, metric: &str, mut options: Json) -> Box<dyn Metric> {
    options["model"] = json!(model.path());
    load(metric, options).await.unwrap()
}

/// Up to 70 words that depend only on the seed.
fn text(seed: usize) -> String {
    let words: Vec<_> = WORDS.split(' ').chain(["."]).collect();
    let mut noise = vec![0; seed * 7 % 71];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut noise);
    noise.iter().map(|byte| words[usize::from(*byte) % words.len()]).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_score_depends_on_neither_batch_nor_cores() {
    let object = |seed| {
        json!({"query": text(seed), "response": text(seed + 1), "ground_truth": text(seed + 2),
               "context": [text(seed + 3), text(seed + 4)]})
    };
    let rows: Vec<_> = (0..300).map(|seed| row(&object(seed * 3))).collect();
    let five_cores = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    for model in ["bert", "deberta-v2"].map(tiny_model) {
        for (metric, options) in [
            ("embedding_similarity", json!({})),
            ("context_similarity", json!({})),
            ("bertscore", json!({"layer": 2})),
            ("entailment", json!({})),
            ("classifier", json!({"label": "neutral"})),
        ] {
            let together = on(&model, metric, options.clone()).await.score(&rows);
            assert!(together.iter().all(|outcome| outcome.number().is_some()), "{metric}");
            let alone = on(&model, metric, options).await;
            for (row, expected) in rows.chunks(1).zip(together.chunks(1)).step_by(13) {
                assert_eq!(five_cores.install(|| alone.score(row)), expected, "{metric}");
            }
        }
    }
}

#[tokio::test]
async fn the_end_of_a_long_text_is_read_or_the_cut_is_counted() {
    let model = tiny_model("bert");
    let ending = |words: &str| {
        let text = format!("{}{words}", "the ferry ".repeat(16));
        json!({"response": text, "ground_truth": "rain", "query": "rain", "context": "rain"})
    };
    for (metric, options, cuts) in [
        ("embedding_similarity", json!({}), true),
        ("bertscore", json!({"layer": 1}), true),
        ("embedding_similarity", json!({"long_text": "windows"}), false),
        ("context_overlap", json!({}), false),
        ("classifier", json!({"label": "neutral"}), false),
    ] {
        let metric = on(&model, metric, options).await;
        let [fits, rain, noon] = ["", "rain", "noon"].map(|words| score(&*metric, ending(words)));
        assert_eq!(detail(&fits, "truncated"), None);
        assert_eq!(detail(&rain, "truncated"), cuts.then_some(1.0));
        assert_eq!(rain.number() == noon.number(), cuts);
    }
}

#[tokio::test]
async fn chunks_and_references_combine_as_documented() {
    let model = tiny_model("bert");
    let (subject, chunks) = ("the ferry leaves", ["the boat leaves", " ", "rain on friday"]);
    let object = json!({"query": subject, "response": subject, "context": chunks,
                        "ground_truth": [chunks[2], chunks[0]]});
    for measure in ["cosine", "euclidean"] {
        let pair = on(&model, "embedding_similarity", json!({"measure": measure})).await;
        let [near, far] = [chunks[0], chunks[2]].map(|chunk| {
            score(&*pair, json!({"response": subject, "ground_truth": chunk})).number().unwrap()
        });
        assert_eq!(near > far, pair.description().higher_is_better);
        for (metric, options, expected) in [
            ("embedding_similarity", json!({"measure": measure}), near),
            ("context_overlap", json!({"measure": measure}), near),
            ("context_similarity", json!({"measure": measure}), (near + far) / 2.0),
            ("context_similarity", json!({"measure": measure, "chunks": "best"}), near),
        ] {
            let metric = on(&model, metric, options).await;
            assert_eq!(score(&*metric, object.clone()).number(), Some(expected));
            let nothing =
                json!({"query": "it", "response": "it", "context": [""], "ground_truth": []});
            assert_eq!(score(&*metric, nothing), Outcome::Skipped);
        }
    }
}

#[tokio::test]
async fn bertscore_gives_its_parts_and_refuses_weightless_text() {
    let model = tiny_model("bert");
    let metric = on(&model, "bertscore", json!({"layer": 2, "details": true})).await;
    let (short, long) = ("the ferry", "the boat leaves at noon");
    let forward = score(&*metric, json!({"response": short, "ground_truth": long}));
    let backward = score(&*metric, json!({"response": long, "ground_truth": short}));
    assert_eq!(detail(&forward, "precision").unwrap(), detail(&backward, "recall").unwrap());
    assert_ne!(detail(&forward, "precision"), detail(&forward, "recall"));
    assert_eq!(score(&*metric, json!({"response": " ", "ground_truth": long})).number(), Some(0.0));

    let mut weighted = on(&model, "bertscore", json!({"layer": 2, "idf": true})).await;
    let only = [row(&json!({"response": short, "ground_truth": long}))];
    assert!(weighted.wants_references() && !metric.wants_references());
    weighted.learn(&only);
    assert!(matches!(weighted.score(&only)[0], Outcome::Failed(_)));
}

#[tokio::test]
async fn entailment_averages_sentences_and_quotes_the_weakest() {
    let model = tiny_model("bert");
    let claims = ["The ferry leaves at noon.", "Rain stops on Friday."];
    let object = |response: &str| json!({"response": response, "context": "The boat leaves."});
    let metric = on(&model, "entailment", json!({})).await;
    let each = claims.map(|claim| score(&*metric, object(claim)).number().unwrap());
    let both = score(&*metric, object(&claims.join(" ")));
    assert_eq!(both.number(), Some((each[0] + each[1]) / 2.0));
    let weakest = usize::from(each[1] < each[0]);
    assert!(both.scores()[0].reason.as_ref().unwrap().ends_with(claims[weakest]));
    let strict = on(&model, "entailment", json!({"sentences": "min"})).await;
    assert_eq!(score(&*strict, object(&claims.join(" "))).number(), Some(each[weakest]));
    assert_eq!(score(&*metric, object("")).number(), Some(0.0));
}

#[tokio::test]
async fn a_classifier_without_a_label_gives_the_likeliest() {
    let model = tiny_model("bert");
    let object = json!({"query": "when does it rain ?"});
    let outcome =
        score(&*on(&model, "classifier", json!({"input": "query"})).await, object.clone());
    let Value::Label(label) = &outcome.scores()[0].value else { panic!("{outcome:?}") };
    let options = json!({"input": "query", "label": label.to_uppercase()});
    let chance = score(&*on(&model, "classifier", options).await, object).number().unwrap();
    assert!(chance > 1.0 / 3.0);
    assert_eq!(detail(&outcome, "probability"), Some(chance));
}
