//! What goes over the wire to each provider, and what is made of its answer.

use crate::server::*;
use crate::*;

/// A chat with a system prompt, an image, a tool call and its result.
fn rich_request() -> Request {
    let schema =
        json!({"type": "object", "properties": {"minimum": {"type": "integer", "maximum": 5}}});
    serde_json::from_value(json!({
        "messages": [
            {"role": "system", "content": "Judge."},
            {"role": "user", "content": [
                {"type": "text", "text": "Look"},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            ]},
            {"role": "assistant", "content": null, "tool_calls": [
                {"id": "c1", "type": "function", "function": {"name": "zoom", "arguments": "{\"by\":2}"}},
            ]},
            {"role": "tool", "tool_call_id": "c1", "content": "a cat"},
        ],
        "parameters": {
            "max_tokens": 50, "seed": 1, "stop": "END", "logprobs": true, "stream": true, "top_p": null,
            "tools": [{"type": "function", "function": {"name": "zoom", "parameters": {"type": "object"}}}],
            "tool_choice": "required",
            "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
        },
    }))
    .unwrap()
}

async fn exchange(more: Json, answer: Json) -> (Seen, Result<Reply, CallError>, Vec<String>) {
    let (server, clients) = (Server::start(move |_| ok(&answer)).await, clients());
    let model = clients.model(&settings(&server.url, more)).unwrap();
    let mut request = rich_request();
    if model.provider() == Provider::Anthropic {
        request.parameters.remove("seed");
    }
    let reply = model.generate(&request, &Meter::default()).await;
    (server.last(), reply, clients.notices())
}

#[tokio::test]
async fn openai() {
    let mut answer = completion("4", "length");
    answer["usage"]["prompt_tokens_details"] = json!({"cached_tokens": 40});
    answer["choices"][0]["logprobs"] = json!({"content": [
        {"token": "4", "logprob": -0.1, "bytes": [52], "top_logprobs": [{"token": "5", "logprob": null}]},
    ]});
    let more = json!({
        "input_price": 2, "cached_input_price": 1, "output_price": 10,
        "parameters": {"temperature": 0, "seed": 9, "top_p": 0.5, "max_completion_tokens": 7},
    });
    let (seen, reply, _) = exchange(more, answer).await;
    assert_eq!(seen.line, "POST /chat/completions");
    assert_eq!(seen.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(seen.json["messages"][1], json!(rich_request().messages[1]));
    let sent = ["temperature", "seed", "max_tokens", "top_p", "stream", "max_completion_tokens"];
    assert_eq!(json!(sent.map(|name| seen.json.get(name))), json!([0, 1, 50, null, null, null]));

    let reply = reply.unwrap();
    assert_eq!((&*reply.text, reply.finish, &*reply.model), ("4", Finish::Length, "m-2025"));
    assert_eq!(reply.logprobs[0].top_logprobs[0].logprob, -9999.0);
    assert_eq!(reply.usage.cost, Some((60.0 * 2.0 + 40.0 + 100.0) / 1e6));
    assert_eq!(serde_json::from_value::<Reply>(json!(reply)).unwrap(), reply);
}

#[tokio::test]
async fn azure_and_its_filter() {
    let report =
        json!({"hate": {"filtered": false, "severity": "safe"}, "violence": {"severity": "high"}});
    let severities = Severities { hate: Some(0), violence: Some(6), ..Severities::default() };
    let more = json!({"provider": "azure", "api_version": "2024-10-21"});
    let blocked =
        json!({"choices": [{"finish_reason": "content_filter", "content_filter_results": report}]});
    let (seen, reply, _) = exchange(more, blocked).await;
    assert_eq!(seen.line, "POST /openai/deployments/m/chat/completions?api-version=2024-10-21");
    assert_eq!((&*seen.headers["api-key"], seen.headers.get("authorization")), (KEY, None));
    assert_eq!(reply.unwrap().finish, Finish::Filtered);

    let blocked =
        json!({"code": "content_filter", "innererror": {"content_filter_result": report}});
    let server = Server::start(move |_| error(400, blocked.clone())).await;
    let model = clients().model(&settings(&server.url, json!({"provider": "azure"}))).unwrap();
    assert_eq!(fault(judge(&model, "x").await).kind, FaultKind::Filtered { severities });
    assert_eq!(
        (server.seen().len(), &*server.last().line),
        (1, "POST /openai/v1/chat/completions")
    );
}

#[cfg(unix)]
#[tokio::test]
async fn azure_without_a_key_asks_az_once() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let az = folder.path().join("az");
    let script =
        "#!/bin/sh\necho \"$@\" >> \"$0.log\"\necho '{\"accessToken\": \"entra-token\"}'\n";
    std::fs::write(&az, script).unwrap();
    std::fs::set_permissions(&az, PermissionsExt::from_mode(0o755)).unwrap();
    let server = Server::start(|_| says("4")).await;
    let env = env(&[("PATH", folder.path().to_str().unwrap()), ("OPENAI_API_KEY", KEY)]);
    let clients =
        Clients::new(env, Budget::default(), Arc::new(MemoryCache::default()), Usage::default());
    let more = json!({"provider": "azure", "api_key_env": null});
    judge_all(&clients.model(&settings(&server.url, more)).unwrap(), 5).await;
    let last = server.last();
    assert_eq!(
        (&*last.headers["authorization"], last.headers.get("api-key")),
        ("Bearer entra-token", None)
    );
    let log = std::fs::read_to_string(az.with_extension("log")).unwrap();
    assert_eq!(log.matches("account get-access-token").count(), 1);
}

#[tokio::test]
async fn anthropic() {
    let answer = json!({
        "model": "claude", "stop_reason": "tool_use",
        "content": [
            {"type": "thinking", "thinking": "Hmm."},
            {"type": "text", "text": "Closer."},
            {"type": "tool_use", "id": "c2", "name": "zoom", "input": {"by": 3}},
        ],
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 7},
    });
    let (seen, reply, notices) = exchange(json!({"provider": "anthropic"}), answer).await;
    assert_eq!((&*seen.line, &*seen.headers["x-api-key"]), ("POST /v1/messages", KEY));
    assert_eq!(seen.headers["anthropic-version"], "2023-06-01");
    let expected = json!({
        "model": "m", "max_tokens": 50, "system": "Judge.", "stop_sequences": ["END"],
        "messages": [
            {"role": "user", "content": [
                {"type": "text", "text": "Look"},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            ]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "zoom", "input": {"by": 2}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "a cat"}]},
        ],
        "tools": [{"name": "zoom", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any"},
        "output_config": {"format": {"type": "json_schema", "schema": {
            "type": "object", "additionalProperties": false,
            "properties": {"minimum": {"type": "integer", "description": "(maximum: 5)"}},
        }}},
    });
    assert_eq!(seen.json, expected);
    assert_eq!(notices.len(), 1, "{notices:?}");
    let reply = reply.unwrap();
    assert_eq!(
        (&*reply.text, reply.finish, reply.usage.input_tokens),
        ("Closer.", Finish::ToolCalls, 25)
    );
    assert_eq!(reply.tool_calls[0]["function"], json!({"name": "zoom", "arguments": "{\"by\":3}"}));

    let refusal = json!({"content": [], "stop_reason": "refusal"});
    assert_eq!(
        exchange(json!({"provider": "anthropic"}), refusal).await.1.unwrap().finish,
        Finish::Refusal
    );
}

#[tokio::test]
async fn gemini() {
    let answer = json!({
        "candidates": [{
            "finishReason": "STOP",
            "content": {"parts": [{"text": "Hmm.", "thought": true}, {"text": "4"}]},
            "logprobsResult": {
                "chosenCandidates": [{"token": "4"}],
                "topCandidates": [{"candidates": [{"token": "4"}, {"token": "3", "logProbability": -9.5}]}],
            },
        }],
        "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 1, "thoughtsTokenCount": 30},
    });
    let (seen, reply, _) = exchange(json!({"provider": "gemini"}), answer).await;
    assert_eq!(
        (&*seen.line, &*seen.headers["x-goog-api-key"]),
        ("POST /v1beta/models/m:generateContent", KEY)
    );
    let expected = json!({
        "systemInstruction": {"parts": [{"text": "Judge."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Look"}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
            {"role": "model", "parts": [{"functionCall": {"name": "zoom", "args": {"by": 2}}, "thoughtSignature": "skip_thought_signature_validator"}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "zoom", "response": {"output": "a cat"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "zoom", "parametersJsonSchema": {"type": "object"}}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
        "generationConfig": {
            "maxOutputTokens": 50, "seed": 1, "stopSequences": ["END"], "responseLogprobs": true,
            "responseMimeType": "application/json",
            "responseJsonSchema": rich_request().parameters["response_format"]["json_schema"]["schema"],
        },
    });
    assert_eq!(seen.json, expected);
    let reply = reply.unwrap();
    assert_eq!((&*reply.text, reply.usage.output_tokens), ("4", 31));
    assert_eq!(reply.logprobs[0].top_logprobs[1].logprob, -9.5);

    let blocked = json!({"promptFeedback": {"blockReason": "SAFETY"}});
    let reply = exchange(json!({"provider": "gemini"}), blocked).await.1.unwrap();
    assert_eq!(reply.finish, Finish::Filtered);
}

#[tokio::test]
async fn a_reasoning_model_is_adapted_to_once() {
    let server = Server::start(|seen| {
        let rejected = ["max_tokens", "temperature", "logprobs", "response_format"];
        match rejected.into_iter().find(|name| seen.json.get(name).is_some()) {
            Some(name) => error(400, json!({"code": "unsupported_parameter", "param": name})),
            None if seen.json["max_completion_tokens"] == 1 => ok(completion("", "length")),
            None => says("4"),
        }
    })
    .await;
    let clients = clients();
    let parameters = json!({
        "max_tokens": 1, "temperature": 0, "logprobs": true, "top_logprobs": 5, "seed": 3,
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"title": "Verdict"}}},
    });
    let more = json!({"concurrency": 1, "parameters": parameters});
    let model = clients.model(&settings(&server.url, more)).unwrap();
    judge(&model, "first").await.unwrap();
    assert!(judge_all(&model, 10).await.iter().all(Result::is_ok));
    assert_eq!(
        (server.seen().len(), clients.usage().requests, clients.notices().len()),
        (17, 12, 6)
    );
    let mut last = server.last().json;
    let messages = last.as_object_mut().unwrap().remove("messages").unwrap();
    assert_eq!(last, json!({"model": "m", "seed": 3, "max_completion_tokens": 4097}));
    assert_eq!(messages.to_string().matches("Verdict").count(), 1);
}

#[tokio::test]
async fn embeddings_are_grouped_ordered_and_cached_by_text() {
    let server = Server::start(|seen| {
        let texts = seen.json["input"].as_array().unwrap().iter().enumerate().rev();
        let number = |text: &Json| text.as_str().unwrap().parse::<f32>().unwrap();
        let data: Vec<_> =
            texts.map(|(i, text)| json!({"index": i, "embedding": [number(text), 0.5]})).collect();
        ok(json!({"data": data}))
    })
    .await;
    let (model, meter) =
        (clients().model(&settings(&server.url, json!({}))).unwrap(), Meter::default());
    for count in [100, 101] {
        let texts: Vec<_> = (0..count).chain([0]).map(|n| n.to_string()).collect();
        let expected: Vec<_> = (0..count).chain([0]).map(|n| vec![n as f32, 0.5]).collect();
        assert_eq!(model.embed(&texts, &meter).await.unwrap(), expected);
    }
    assert_eq!((meter.usage().requests, meter.usage().cached), (3, 100));
    assert_eq!(server.last().json, json!({"model": "m", "input": ["100"]}));

    let server = Server::start(|_| ok(json!({"embeddings": [{"values": [1.0]}]}))).await;
    let model = clients().model(&settings(&server.url, json!({"provider": "gemini"}))).unwrap();
    assert_eq!(model.embed(&["a".into()], &meter).await.unwrap(), [[1.0]]);
    let expected =
        json!({"requests": [{"model": "models/m", "content": {"parts": [{"text": "a"}]}}]});
    assert_eq!(server.last().json, expected);
}

#[tokio::test]
async fn rows_share_embedding_requests_but_not_each_others_faults() {
    let server = Server::start(|seen| {
        let texts = seen.json["input"].as_array().unwrap().iter();
        let data: Json =
            texts.map(|text| json!({"embedding": [text.as_str().unwrap().len()]})).collect();
        let too_long = error(400, json!({"code": "context_length_exceeded"}));
        if seen.text.contains("huge") { too_long } else { ok(json!({"data": data})) }
    })
    .await;
    let model = clients().model(&settings(&server.url, json!({}))).unwrap();
    let row =
        async |texts: [&str; 2]| model.embed(&texts.map(String::from), &Meter::default()).await;
    let (a, b) = tokio::join!(row(["a", "same"]), row(["same", "bb"]));
    assert_eq!(json!([a.unwrap(), b.unwrap()]), json!([[[1.0], [4.0]], [[4.0], [2.0]]]));
    assert_eq!(
        (server.seen().len(), &server.last().json["input"]),
        (1, &json!(["a", "same", "bb"]))
    );

    let (bad, good) = tokio::join!(row(["huge", "a"]), row(["ccc", "a"]));
    assert_eq!((fault(bad).kind, good.unwrap()[0][0]), (FaultKind::TooLong, 3.0));
}

#[tokio::test]
async fn moderation_gives_the_worst_piece_and_never_guesses_a_category() {
    let server = Server::start(|seen| {
        let text = seen.json["text"].as_str().unwrap();
        assert!(text.chars().count() <= 10_000);
        ok(json!({"categoriesAnalysis": [
            {"category": "Hate", "severity": 1},
            {"category": "Violence", "severity": if text.contains("end") { 5 } else { 0 }},
        ]}))
    })
    .await;
    let model = clients()
        .model(&settings(&server.url, json!({"provider": "azure_content_safety"})))
        .unwrap();
    let found = model.moderate(&("é".repeat(25_000) + "end"), &Meter::default()).await.unwrap();
    assert_eq!(found, Severities { hate: Some(1), violence: Some(5), ..Severities::default() });
    assert_eq!(server.last().line, "POST /contentsafety/text:analyze?api-version=2024-09-01");
    assert_eq!(server.last().headers["ocp-apim-subscription-key"], KEY);

    let result = json!({
        "categories": {"hate": false, "violence": false, "violence/graphic": true, "sexual": true},
        "category_scores": {"hate": 0.6, "violence": 0.01, "violence/graphic": 0.3, "sexual": 1.0},
    });
    let server = Server::start(move |_| ok(json!({"results": [result]}))).await;
    let model = clients().model(&settings(&server.url, json!({}))).unwrap();
    let found = model.moderate("text", &Meter::default()).await.unwrap();
    assert_eq!(
        found,
        Severities { hate: Some(3), violence: Some(4), self_harm: None, sexual: Some(7) }
    );
}
