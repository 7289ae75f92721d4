//! The batch APIs, across several invocations of one run.

use crate::server::*;
use crate::*;

/// A provider of batches alone, which finish at the second look. It fails the prompt "1" as too
/// long, loses "2" in the first batch, and rejects `temperature`.
async fn provider(mut lose_confirmation: bool) -> Server {
    let mut uploaded = Vec::new();
    let mut batches: Vec<(Vec<Json>, usize)> = Vec::new();
    Server::start(move |seen| {
        let line = seen.line.split('?').next().unwrap();
        let inline = line.contains("/messages/");
        let number = |after: &str| line.split_once(after).unwrap().1[..1].parse::<usize>().unwrap();
        if line.ends_with("/completions") || line.ends_with("/messages") {
error(404, json!("only batches"))
} else if line.starts_with("POST") && line.ends_with("/files") {
            assert!(seen.text.contains("name=\"purpose\"\r\n\r\nbatch"));
            uploaded = seen.text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
            ok(json!({"id": format!("in{}", batches.len()), "status": "processed"}))
        } else if line.starts_with("DELETE") {
            ok(json!({"deleted": true}))
        } else if line.starts_with("POST") {
            let requests = seen.json["requests"].as_array().unwrap_or(&uploaded).clone();
            assert!(inline || requests[0]["url"] == seen.json["endpoint"]);
            batches.push((requests, 0));
            let confirmation = ok(json!({"id": format!("job{}", batches.len() - 1)}));
            if std::mem::take(&mut lose_confirmation) { Answer::default() } else { confirmation }
        } else if line.ends_with("/batches") && !seen.line.contains(if inline { "after_id=x" } else { "after=x" }) {
            let newer = json!({"id": "x", "created_at": jiff::Timestamp::now().as_second()});
            ok(json!({"data": [newer], "has_more": true}))
        } else if line.ends_with("/batches") {
            let listed = batches.iter().enumerate().map(|(index, (requests, _))| json!({
                "id": format!("job{index}"), "input_file_id": format!("in{index}"),
                "created_at": jiff::Timestamp::now().to_string(),
                "request_counts": {"processing": requests.len(), "succeeded": 0},
            }));
            ok(json!({"data": listed.collect::<Json>()}))
        } else if line.ends_with("/content") || line.ends_with("/results") {
            let index = number("/job");
            let results = batches[index].0.iter().rev().filter_map(|item| result(item, index == 0));
            ok(results.map(|result| result.to_string()).collect::<Vec<_>>().join("\n"))
        } else {
            let index = number("/job");
            batches[index].1 += 1;
            ok(match (batches[index].1, inline) {
                (1, true) => json!({"processing_status": "in_progress"}),
                (1, false) => json!({"status": "validating", "output_file_id": null}),
                (_, true) => json!({"processing_status": "ended"}),
                (_, false) => json!({"status": "Expired", "output_file_id": format!("job{index}"), "error_file_id": ""}),
            })
        }
    })
    .await
}

fn result(item: &Json, is_first_batch: bool) -> Option<Json> {
    let body = item.get("body").unwrap_or(&item["params"]);
    let content = &body["messages"][0]["content"];
    let prompt = content.as_str().or(content[0]["text"].as_str()).unwrap();
    let complaint = match prompt {
        _ if body.get("temperature").is_some() => Some("temperature is not supported"),
        "1" => Some("prompt is too long"),
        "2" if is_first_batch => return None,
        _ => None,
    };
    let error = json!({"error": {"type": "invalid_request_error", "message": complaint}});
    let message =
        json!({"content": [{"type": "text", "text": prompt}], "usage": {"input_tokens": 100}});
    let (field, outcome) = match (item.get("params"), complaint) {
        (Some(_), Some(_)) => ("result", json!({"type": "errored", "error": error})),
        (Some(_), None) => ("result", json!({"type": "succeeded", "message": message})),
        (None, Some(_)) => ("response", json!({"status_code": 400, "body": error})),
        (None, None) => {
            ("response", json!({"status_code": 200, "body": completion(prompt, "stop")}))
        }
    };
    Some(json!({"custom_id": item["custom_id"], field: outcome}))
}

fn tables(url: &str, parameters: Json) -> [ModelSettings; 3] {
    [("openai", None), ("azure", Some("2024-10-21")), ("anthropic", None)].map(
        |(provider, version)| {
            settings(
                url,
                json!({
                    "provider": provider, "api_version": version, "batch": true, "input_price": 1e4, "output_price": 0,
                    "parameters": parameters,
                }),
            )
        },
    )
}

fn invoke(table: &ModelSettings, cache: &Arc<MemoryCache>) -> (Clients, Model) {
    let clients = clients_with(Budget::default(), cache.clone());
    let model = clients.model(table).unwrap();
    (clients, model)
}

async fn all_deferred(model: &Model, rows: usize) -> bool {
    judge_all(model, rows).await.iter().all(|outcome| *outcome == Err(CallError::Deferred))
}

#[tokio::test]
async fn a_batch_survives_an_exit_and_is_never_submitted_twice() {
    for (index, lose_confirmation) in (0..3).flat_map(|index| [(index, false), (index, true)]) {
        let (server, cache) = (provider(lose_confirmation).await, Arc::default());
        let table = &tables(&server.url, json!({}))[index];

        let (clients, model) = invoke(table, &cache);
        assert!(all_deferred(&model, 4).await && all_deferred(&model, 4).await);
        assert_eq!(clients.submit_batches().await, Ok(4));
        assert_eq!(clients.collect_batches().await, Ok(4));

        let (clients, model) = invoke(table, &cache);
        assert!(all_deferred(&model, 4).await);
        assert_eq!(clients.submit_batches().await, Ok(0));
        assert_eq!(clients.collect_batches().await, Ok(0));
        for _ in 0..2 {
            let outcomes = judge_all(&model, 4).await;
            assert_eq!(outcomes[3].as_ref().unwrap().text, "3");
            assert_eq!(fault(outcomes[1].clone()).kind, FaultKind::TooLong);
            assert_eq!(fault(outcomes[2].clone()).kind, FaultKind::Exhausted);
        }
        assert_eq!((clients.usage().requests, clients.usage().cost), (2, Some(1.0)));
        let is_creation =
            |seen: &&Seen| seen.line.starts_with("POST") && seen.line.contains("/batches");
        assert_eq!(server.seen().iter().filter(is_creation).count(), 1);

        let deletes =
            |seen: &&Seen| seen.line.starts_with("DELETE") && seen.line.contains("/files/in0");
        assert_eq!(server.seen().iter().filter(deletes).count(), usize::from(index < 2));

        // Only the request that the batch lost is asked for again.
        let (clients, model) = invoke(table, &cache);
        judge_all(&model, 4).await;
        assert_eq!(clients.submit_batches().await, Ok(1));

        let (clients, model) = invoke(table, &Arc::new(cache.next_run()));
        judge(&model, 0).await.unwrap();
        assert_eq!((clients.usage().requests, clients.usage().cached), (0, 1));
    }
}

#[tokio::test]
async fn a_parameter_that_a_batch_rejects_is_left_out_of_the_next() {
    for index in 0..3 {
        let (server, cache) = (provider(false).await, Arc::default());
        let table = &tables(&server.url, json!({"temperature": 0}))[index];
        for _ in 0..2 {
            let (clients, model) = invoke(table, &cache);
            assert!(all_deferred(&model, 1).await);
            assert_eq!(clients.submit_batches().await, Ok(1));
            while clients.collect_batches().await.unwrap() > 0 {}
        }
        assert_eq!(judge(&invoke(table, &cache).1, 0).await.unwrap().text, "0");
    }
}

#[tokio::test]
async fn a_failed_batch_halts_with_its_reason_and_can_be_submitted_again() {
    let errors = json!({"data": [{"code": "billing_hard_limit_reached", "message": "the limit is reached"}]});
    let server =
        Server::start(move |_| ok(json!({"id": "x", "status": "failed", "errors": errors}))).await;
    let (table, cache) = (&tables(&server.url, json!({}))[0], Arc::default());
    for _ in 0..2 {
        let (clients, model) = invoke(table, &cache);
        assert!(all_deferred(&model, 2).await);
        assert_eq!(clients.submit_batches().await, Ok(2));
        let halt = clients.collect_batches().await.unwrap_err();
        assert!(
            halt.kind == HaltKind::Quota && halt.message.contains("the limit is reached"),
            "{halt}"
        );
    }
}

#[tokio::test]
async fn results_that_are_missing_are_given_up_only_once_they_can_have_expired() {
    for (days, outcome) in [(1, Err(HaltKind::UnknownModel)), (40, Ok(0))] {
        let created = jiff::Timestamp::now().as_second() - days * 86_400;
        let batch =
            json!({"id": "x", "status": "completed", "output_file_id": "f", "created_at": created});
        let server = Server::start(move |seen| match seen.line.contains("/content") {
            true => error(404, json!("no such file")),
            false => ok(&batch),
        })
        .await;
        let (clients, model) = invoke(&tables(&server.url, json!({}))[0], &Arc::default());
        assert!(all_deferred(&model, 1).await);
        assert_eq!(clients.submit_batches().await, Ok(1));
        assert_eq!(clients.collect_batches().await.map_err(|halt| halt.kind), outcome);
    }
}
