//! The judges' protocol against a real llama.cpp server, whose address is in `LLAMA_SERVER_URL`.
//! A model small enough for tests cannot judge, so nothing here depends on its opinions.

use std::sync::Arc;

use evalpipe_core::{Env, Outcome, Row, Usage};
use evalpipe_llm::{Budget, Clients, MemoryCache, Meter, ModelSettings, Timeout};
use serde_json::{Value as Json, json};

use crate::builtins::builtin;
use crate::object;

async fn judged(name: &str, options: Json) -> (Outcome, Usage) {
    let settings = ModelSettings {
        model: Some("judge".into()),
        base_url: Some(std::env::var("LLAMA_SERVER_URL").expect("LLAMA_SERVER_URL is set")),
        timeout: Some(Timeout::Seconds(600.0)),
        // Without the penalty, so small a model repeats itself up to the limit.
        parameters: object(json!({"max_tokens": 300, "seed": 1, "repeat_penalty": 1.3})),
        ..ModelSettings::default()
    };
    let cache = Arc::new(MemoryCache::default());
    let clients = Clients::new(Env::default(), Budget::default(), cache, Usage::default());
    let judge = builtin(name, options).bind(name, vec![clients.model(&settings).unwrap()]);
    let row = json!({"query": "When do you open?", "response": "At nine.", "context": ["We open at nine."]});
    let meter = Meter::default();
    let outcome = judge.score(&Row::from_object(&object(row)), &meter).await.unwrap();
    let scale = judge.description().scale.unwrap();
    assert!(outcome.number().is_some_and(|score| scale.contains(score)), "{name}: {outcome:?}");
    (outcome, meter.usage())
}

#[tokio::test]
#[ignore = "needs a llama.cpp server"]
async fn a_real_server_follows_the_schemas() {
    for name in ["fluency", "violence", "context_precision"] {
        let (outcome, _) = judged(name, json!({})).await;
        assert_eq!(outcome.number().unwrap().fract(), 0.0, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs a llama.cpp server"]
async fn a_real_server_gives_g_eval_its_probabilities() {
    let (outcome, usage) = judged("g_eval", json!({"steps": ["Check that it is short."]})).await;
    assert!(
        outcome.number().unwrap().fract() != 0.0 && usage.requests <= 2,
        "{outcome:?} {usage:?}"
    );
}
