//! What a tool loop sends back, and media beside images.

use evalpipe_core::Media;

use crate::server::*;
use crate::*;

/// The second request of a loop whose first reply is `answer`.
async fn second_request(more: Json, answer: Json) -> Json {
    let server = Server::start(move |_| ok(&answer)).await;
    let model = clients().model(&settings(&server.url, more)).unwrap();
    let (mut asked, meter) = (request("Weather?", json!({})), Meter::default());
    let reply = model.generate(&asked, &meter).await.unwrap();
    let reply: Reply = serde_json::from_value(json!(reply)).unwrap();
    asked.messages.push(reply.to_message());
    for (call, result) in reply.tool_calls.iter().zip(["sun", "rain"]) {
        asked.messages.push(Message::tool_result(call["id"].as_str().unwrap(), result));
    }
    model.generate(&asked, &meter).await.unwrap();
    server.last().json
}

#[tokio::test]
async fn anthropic_gets_its_thinking_back_and_all_results_in_one_turn() {
    let call = |id| json!({"type": "tool_use", "id": id, "name": "weather", "input": {}});
    let blocks =
        json!([{"type": "thinking", "thinking": "", "signature": "s"}, call("a"), call("b")]);
    let answer = json!({"stop_reason": "tool_use", "content": blocks});
    let body = second_request(json!({"provider": "anthropic"}), answer).await;
    assert_eq!(body["messages"][1]["content"], blocks);
    let result = |id, text| json!({"type": "tool_result", "tool_use_id": id, "content": text});
    assert_eq!(body["messages"][2]["content"], json!([result("a", "sun"), result("b", "rain")]));
}

#[tokio::test]
async fn gemini_gets_its_signature_back_and_only_the_ids_that_it_gave() {
    let parts = json!([
        {"functionCall": {"name": "north", "args": {}}, "thoughtSignature": "s"},
        {"functionCall": {"id": "b", "name": "south", "args": {}}},
    ]);
    let answer = json!({"candidates": [{"finishReason": "STOP", "content": {"parts": parts}}]});
    let body = second_request(json!({"provider": "gemini"}), answer).await;
    assert_eq!(body["contents"][1]["parts"], parts);
    let expected = json!([
        {"functionResponse": {"name": "north", "response": {"output": "sun"}}},
        {"functionResponse": {"id": "b", "name": "south", "response": {"output": "rain"}}},
    ]);
    assert_eq!(body["contents"][2]["parts"], expected);
}

#[tokio::test]
async fn the_responses_api_gets_its_reasoning_back_only_if_that_is_encrypted() {
    let call = json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"});
    let result = json!({"type": "function_call_output", "call_id": "a", "output": "sun"});
    for encrypted in [json!("e"), Json::Null] {
        let reasoning =
            json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": encrypted});
        let answer =
            json!({"object": "response", "status": "completed", "output": [reasoning, call]});
        let body = second_request(json!({"api": "responses"}), answer).await;
        let expected = [reasoning, call.clone(), result.clone()];
        assert_eq!(
            body["input"].as_array().unwrap()[1..],
            expected[usize::from(encrypted.is_null())..]
        );
    }
}

#[tokio::test]
async fn bedrock_gets_its_reasoning_back_and_all_results_in_one_turn() {
    let call = |id| json!({"toolUse": {"toolUseId": id, "name": "weather", "input": {}}});
    let reasoning =
        json!({"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "s"}}});
    let message = json!({"role": "assistant", "content": [reasoning, call("a"), call("b")]});
    let answer = json!({"stopReason": "tool_use", "output": {"message": message}});
    let body = second_request(json!({"provider": "bedrock"}), answer).await;
    assert_eq!(body["messages"][1], message);
    let result = |id, text| json!({"toolResult": {"toolUseId": id, "content": [{"text": text}]}});
    assert_eq!(body["messages"][2]["content"], json!([result("a", "sun"), result("b", "rain")]));
}

#[tokio::test]
async fn a_compatible_server_gets_its_reasoning_back() {
    let message = json!({
        "role": "assistant", "content": "Wait.", "reasoning_content": "Hmm.",
        "tool_calls": [{
            "id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"},
            "extra_content": {"google": {"thought_signature": "s"}},
        }],
    });
    let body = second_request(json!({}), json!({"choices": [{"message": message}]})).await;
    assert_eq!(body["messages"][1], message);
    assert_eq!(body["messages"][2], json!({"role": "tool", "tool_call_id": "a", "content": "sun"}));
}

#[tokio::test]
async fn media_go_in_the_providers_shape_or_not_at_all() {
    let server = Server::start(|_| error(400, json!("no"))).await;
    let cases = [
        ("openai", "application/pdf", r#""file_data":"data:application/pdf;base64,AAAA""#),
        ("openai", "audio/mpeg", r#""input_audio":{"data":"AAAA","format":"mp3"}"#),
        ("anthropic", "application/pdf", r#""type":"document","source":{"type":"base64""#),
        ("gemini", "audio/x-wav", r#""inlineData":{"mimeType":"audio/wav","data":"AAAA"}"#),
        ("anthropic", "audio/wav", ""),
        ("openai", "audio/flac", ""),
    ];
    for (provider, media_type, expected) in cases {
        let model = clients().model(&settings(&server.url, json!({"provider": provider}))).unwrap();
        assert_eq!(model.check_media(media_type).is_err(), expected.is_empty());
        let (mut asked, before) = (request("Read", json!({})), server.seen().len());
        asked.messages[0].push(Part::from_media(&Media::inline(media_type, "AAAA")).unwrap());
        let message = fault(model.generate(&asked, &Meter::default()).await).message;
        if expected.is_empty() {
            assert!(message.contains(media_type) && server.seen().len() == before, "{message}");
        } else {
            assert!(server.last().text.contains(expected), "{}", server.last().text);
        }
    }
}
