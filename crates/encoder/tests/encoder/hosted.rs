//! The embedding metrics on a mock of OpenAI's endpoint.

use std::sync::Arc;

use evalpipe_llm::{Budget, Clients, MemoryCache, Meter, Model};
use serde_json::{Value as Json, json};

use crate::server::{Reply, Server};
use crate::support::{env, row, spec};

/// Embeds a text as its counts of `a` and `b`, and refuses what the real service refuses.
async fn endpoint() -> (Server, Model) {
    let server = Server::start(|request| {
        let body: Json = serde_json::from_slice(&request.body).unwrap();
        let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap();
        if texts.iter().any(|text| text.is_empty() || text.len() > 8191) {
            return Reply::status(400);
        }
        let embed = |(index, text): (usize, &String)| json!({"index": index, "embedding": [text.matches('a').count(), text.matches('b').count()]});
        let data: Vec<_> = texts.iter().enumerate().map(embed).collect();
        Reply { body: json!({"data": data}).to_string().into(), ..Reply::status(200) }
    });
    let server = server.await;
    let settings = json!({"provider": "openai", "model": "letters", "base_url": server.url});
    let (env, cache) = (env(&[("OPENAI_API_KEY", "mock")]), Arc::new(MemoryCache::default()));
    let clients = Clients::new(env, Budget::default(), cache, Default::default());
    let model = clients.model(&serde_json::from_value(settings).unwrap()).unwrap();
    (server, model)
}

#[tokio::test]
async fn hosted_vectors_go_through_the_same_arithmetic() {
    let (_server, model) = endpoint().await;
    let long = format!("{}{}", "a ".repeat(4000), "b ".repeat(4000));
    for (metric, measure, response, other, expected) in [
        ("embedding_similarity", "cosine", "a", json!(["b", "aaabbbb"]), 0.6),
        ("embedding_similarity", "euclidean", "a", json!("aaaabbbb"), 5.0),
        ("embedding_similarity", "cosine", "", json!("a"), 0.0),
        ("embedding_similarity", "cosine", "", json!(" "), 1.0),
        ("embedding_similarity", "cosine", "ab", json!(long), 1.0),
        ("context_similarity", "cosine", "a", json!(["b", "aaabbbb"]), 0.3),
        ("context_overlap", "cosine", "b", json!(long), 1.0),
    ] {
        let options = json!({"model": "vectors", "measure": measure});
        let hosted = spec(metric, options).hosted(model.clone()).unwrap();
        assert!(hosted.description().signature.contains("letters"));
        let object = json!({"query": response, "response": response, "ground_truth": other, "context": other});
        let outcome = hosted.score(&row(&object), &Meter::default()).await.unwrap();
        assert!((outcome.number().unwrap() - expected).abs() < 1e-6, "{metric}: {outcome:?}");
    }
    let refused = spec("bertscore", json!({"model": "vectors"})).hosted(model).err().unwrap();
    assert_eq!(refused.key.as_deref(), Some("model"));
}
