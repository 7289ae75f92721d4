//! The crate against loopback servers that answer in the providers' documented shapes.

mod batches;
mod conventions;
mod faults;
mod llama;
mod money;
mod providers;
mod server;
mod tools;

use std::sync::Arc;

use evalpipe_core::{Env, Usage};
use evalpipe_llm::*;
use serde_json::{Value as Json, json};

const KEY: &str = "sk-test-0123456789abcdef";

fn env(pairs: &[(&str, &str)]) -> Env {
    Env::new(pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())))
}

fn clients_with(budget: Budget, cache: Arc<MemoryCache>) -> Clients {
    Clients::new(env(&[("ODD_NAME", KEY)]), budget, cache, Usage::default())
}

fn clients() -> Clients {
    clients_with(Budget::default(), Arc::default())
}

/// A table for the model `m` at `url`, with `more` keys.
fn settings(url: &str, more: Json) -> ModelSettings {
    let mut table = json!({"model": "m", "base_url": url, "api_key_env": "ODD_NAME"});
    table.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(table).unwrap()
}

fn request(text: impl ToString, parameters: Json) -> Request {
    let parameters = parameters.as_object().unwrap().clone();
    Request { messages: vec![Message::user(text.to_string())], parameters }
}

async fn judge(model: &Model, text: impl ToString) -> Result<Reply, CallError> {
    model.judge(&request(text, json!({})), 0, &|reply| reply.text != "?", &Meter::default()).await
}

async fn judge_all(model: &Model, rows: usize) -> Vec<Result<Reply, CallError>> {
    futures::future::join_all((0..rows).map(|row| judge(model, row))).await
}

fn halt<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> Halt {
    match outcome {
        Err(CallError::Halt(halt)) => halt,
        other => panic!("expected a halt, got {other:?}"),
    }
}

fn fault<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> RowFault {
    match outcome {
        Err(CallError::Row(fault)) => fault,
        other => panic!("expected a row fault, got {other:?}"),
    }
}

#[test]
fn calls_can_be_spawned() {
    fn sendable(_: impl Future + Send) {}
    let (clients, meter, request) = (clients(), Meter::default(), Request::default());
    let model = clients.model(&settings("http://127.0.0.1:1", json!({}))).unwrap();
    sendable(model.generate(&request, &meter));
    sendable(model.judge(&request, 0, &|_| true, &meter));
    sendable(model.embed(&[], &meter));
    sendable(model.moderate("", &meter));
    sendable(clients.submit_batches());
    sendable(clients.collect_batches());
}

#[test]
fn mistakes_in_settings_name_their_key_and_quote_no_secret() {
    let cases = [
        (json!({"concurrency": 0}), Some("concurrency")),
        (json!({"timeout": "soon"}), Some("timeout")),
        (json!({"timeout": -1}), Some("timeout")),
        (json!({"requests_per_minute": 0}), Some("requests_per_minute")),
        (json!({"output_price": 1}), Some("output_price")),
        (json!({"provider": "bedrock", "batch": true}), Some("batch")),
        (json!({"model": null}), Some("model")),
        (json!({"base_url": format!("me:{KEY}@localhost:8080")}), Some("base_url")),
        (json!({"api_key_env": KEY}), Some("api_key_env")),
        (json!({"headers": {"x-team": "a\nb"}}), Some("headers.x-team")),
        (json!({"base_url": null, "api_key_env": null}), None),
    ];
    for (more, key) in cases {
        let error = clients().model(&settings("http://127.0.0.1:1", more)).unwrap_err();
        assert_eq!(error.key.as_deref(), key, "{error}");
        assert!(!error.message.contains(KEY));
    }
    for timeout in [json!(1.5), json!("90"), json!("2m"), json!("1m 30s"), json!("500ms")] {
        clients().model(&settings("http://127.0.0.1:1", json!({"timeout": timeout}))).unwrap();
    }
}

#[test]
fn the_environment_describes_a_model() {
    let found =
        |pairs| ModelSettings::from_env(&env(pairs)).map(|found| (found.provider, found.model));
    assert_eq!(found(&[]), None);
    assert_eq!(found(&[("OPENAI_API_KEY", "k")]), Some((Provider::OpenAi, None)));
    let azure =
        [("AZURE_OPENAI_ENDPOINT", "https://r.test"), ("AZURE_OPENAI_DEPLOYMENT_NAME", "d")];
    assert_eq!(found(&azure), Some((Provider::Azure, Some("d".into()))));
}
