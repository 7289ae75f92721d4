//! Retries, halts, slots, and where keys may go.

use std::time::Duration;

use crate::server::*;
use crate::*;

#[tokio::test]
async fn passing_trouble_is_retried() {
    let troubles = [
        error(500, json!("oops")),
        error(529, json!({"type": "overloaded_error"})),
        Answer::default(),
        says("late").after(60_000),
        ok("<html>"),
        ok(json!({"choices": []})),
        error(200, json!({"code": 502})),
    ];
    let tries = troubles.map(|trouble| async move {
        let server =
            Server::start(move |seen| if seen.number == 0 { trouble.clone() } else { says("4") })
                .await;
        let model = clients().model(&settings(&server.url, json!({"timeout": 1}))).unwrap();
        assert_eq!(judge(&model, "x").await.unwrap().text, "4");
    });
    futures::future::join_all(tries).await;
}

#[tokio::test]
async fn a_row_that_waits_as_told_holds_no_slot() {
    let server = Server::start(|seen| match seen.number {
        0 => error(503, json!("busy")).header("retry-after-ms", "900"),
        _ => says("4"),
    })
    .await;
    let model = clients().model(&settings(&server.url, json!({"concurrency": 1}))).unwrap();
    assert!(judge_all(&model, 3).await.iter().all(Result::is_ok));
    let seen = server.seen();
    let order: Vec<_> = seen.iter().map(|seen| &seen.json["messages"][0]["content"]).collect();
    assert_eq!(json!(order), json!(["0", "1", "2", "0"]));
    assert!(seen[3].at - seen[0].at >= Duration::from_millis(900));
}

#[tokio::test]
async fn a_halt_ends_every_call_with_one_message_and_no_key() {
    let cases = [
        (error(401, json!({"message": format!("Incorrect key {KEY}")})), HaltKind::Credentials),
        (error(404, json!({"code": "DeploymentNotFound"})), HaltKind::UnknownModel),
        (error(429, json!({"code": "insufficient_quota"})), HaltKind::Quota),
        (error(429, json!("tomorrow")).header("retry-after", "86400"), HaltKind::Quota),
    ];
    for (answer, kind) in cases {
        let server = Server::start(move |_| answer.clone()).await;
        let url = server.url.replace("//", "//me:hunter2secret@");
        let model = clients().model(&settings(&url, json!({"concurrency": 4}))).unwrap();
        let halts: Vec<_> = judge_all(&model, 100).await.into_iter().map(halt).collect();
        assert!(halts.iter().all(|halt| *halt == halts[0] && halt.kind == kind), "{}", halts[0]);
        assert!(!halts[0].message.contains(KEY) && !halts[0].message.contains("hunter2"));
        assert!(server.seen().len() <= 4);
    }
}

#[tokio::test]
async fn a_closed_port_halts() {
    // Bound and not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let model = clients().model(&settings(&url, json!({}))).unwrap();
    for outcome in judge_all(&model, 20).await {
        let halt = halt(outcome);
        assert!(halt.kind == HaltKind::EndpointDown && halt.message.contains(&url), "{halt}");
    }
}

#[tokio::test]
async fn a_bad_row_is_not_retried_and_stops_nothing() {
    let refusal = json!({"choices": [{"message": {"content": null, "refusal": "No."}}]});
    let server =
        Server::start(move |seen| match seen.json["messages"][0]["content"].as_str().unwrap() {
            "0" => error(400, json!({"code": "context_length_exceeded"})),
            "1" => ok(&refusal),
            "2" => ok(" ".repeat(33 << 20)),
            _ => says(&format!("the key is {KEY}")),
        })
        .await;
    let model = clients().model(&settings(&server.url, json!({}))).unwrap();
    let mut outcomes = judge_all(&model, 4).await;
    assert_eq!(outcomes.pop().unwrap().unwrap().text, "the key is [secret removed]");
    let kinds: Vec<_> = outcomes.into_iter().map(|outcome| fault(outcome).kind).collect();
    assert_eq!(kinds, [FaultKind::TooLong, FaultKind::Refused, FaultKind::Other]);
    assert_eq!(server.seen().len(), 4);
}

#[tokio::test]
async fn redirects_stay_within_the_origin() {
    let elsewhere = Server::start(|_| says("4")).await;
    let away = elsewhere.url.clone();
    let server = Server::start(move |seen| match (seen.number, &*seen.line) {
        (0, _) => Answer { status: 307, ..ok("") }.header("location", "/moved"),
        (_, "POST /moved") => says("4"),
        _ => Answer { status: 307, ..ok("") }.header("location", &away),
    })
    .await;
    let model = clients().model(&settings(&server.url, json!({"provider": "azure"}))).unwrap();
    judge(&model, "a").await.unwrap();
    assert!(halt(judge(&model, "b").await).message.contains("redirect"));
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn models_at_one_endpoint_share_its_slots_and_its_rate() {
    let (server, clients) = (Server::start(|_| says("4").after(30)).await, clients());
    let model =
        |name| clients.model(&settings(&server.url, json!({"model": name, "concurrency": 3})));
    let (a, b) = (model("a").unwrap(), model("b").unwrap());
    tokio::join!(judge_all(&a, 9), judge_all(&b, 9));
    assert_eq!(server.peak_in_flight(), 3);

    clients.model(&settings(&server.url, json!({"requests_per_minute": 600}))).unwrap();
    let start = std::time::Instant::now();
    tokio::join!(judge_all(&a, 11), judge_all(&b, 11));
    assert!(start.elapsed() >= Duration::from_millis(290));
}

#[tokio::test]
async fn a_stream_that_breaks_off_is_paid_for_and_asked_for_again() {
    let event = |data: Json| format!("data: {data}\n\n");
    let start = event(json!({"choices": [{"delta": {"content": "4"}}]}));
    for ending in [String::new(), event(json!({"error": {"type": "overloaded_error"}}))] {
        let start = start.clone();
        let server = Server::start(move |seen| {
            let ending = if seen.number == 0 { &ending } else { "data: [DONE]\n\n" };
            ok(format!("{start}{ending}")).header("content-type", "text/event-stream")
        })
        .await;
        let (clients, more) = (clients(), json!({"stream": true}));
        let reply =
            judge(&clients.model(&settings(&server.url, more)).unwrap(), "x").await.unwrap();
        assert_eq!((&*reply.text, server.seen().len(), clients.usage().requests), ("4", 2, 1));
        assert_eq!(clients.usage().input_tokens, 2 * reply.usage.input_tokens);
    }
}
