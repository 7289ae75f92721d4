//! The protocol against a real llama.cpp server, whose address is in `LLAMA_SERVER_URL`.

use crate::*;

#[tokio::test]
#[ignore = "needs a llama.cpp server"]
async fn a_real_server_speaks_both_protocols() {
    let url = std::env::var("LLAMA_SERVER_URL").expect("LLAMA_SERVER_URL is set");
    let schema = json!({
        "type": "object", "required": ["score"], "additionalProperties": false,
        "properties": {"score": {"enum": [1, 2, 3, 4, 5]}},
    });
    let parameters = json!({
        "max_tokens": 40, "temperature": 0, "logprobs": true, "top_logprobs": 3,
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
    });
    let (meter, model) = (Meter::default(), clients().model(&settings(&url, json!({}))).unwrap());
    let reply =
        model.generate(&request("Rate 'hello' from 1 to 5.", parameters), &meter).await.unwrap();
    let score = serde_json::from_str::<Json>(&reply.text).unwrap()["score"].as_u64().unwrap();
    assert!((1..=5).contains(&score) && reply.usage.input_tokens > 0);
    assert_eq!(reply.logprobs[0].top_logprobs.len(), 3);

    for provider in ["openai", "anthropic"] {
        let model = clients().model(&settings(&url, json!({"provider": provider}))).unwrap();
        let reply = model
            .generate(&request("Tell a story.", json!({"max_tokens": 3})), &meter)
            .await
            .unwrap();
        assert_eq!((reply.finish, reply.usage.output_tokens), (Finish::Length, 3));
        assert_eq!(fault(judge(&model, "word ".repeat(40_000)).await).kind, FaultKind::TooLong);
    }
    assert_eq!(halt(model.embed(&["a".into()], &meter).await).kind, HaltKind::UnknownModel);
}
