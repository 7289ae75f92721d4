//! The cache, budgets and dry runs.

use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};

use crate::server::*;
use crate::*;

#[tokio::test]
async fn judgements_are_paid_for_once_and_generations_every_time() {
    let server =
        Server::start(|seen| says(if seen.text.contains("vague") { "?" } else { "4" }).after(10))
            .await;
    let (cache, table) = (Arc::new(MemoryCache::default()), settings(&server.url, json!({})));
    let first = clients_with(Budget::default(), cache.clone());
    let model = first.model(&table).unwrap();
    futures::future::join_all(["a", "a", "a", "vague"].map(|text| judge(&model, text))).await;
    judge(&model, "vague").await.unwrap();
    assert_eq!((first.usage().requests, first.usage().cached), (2, 3));

    let model = clients_with(Budget::default(), Arc::new(cache.next_run())).model(&table).unwrap();
    let (plain, meter) = (request("a", json!({})), Meter::default());
    model.judge(&plain, 0, &|_| true, &meter).await.unwrap();
    assert_eq!(server.seen().len(), 2);
    assert_eq!(meter.take_exchanges()[0].messages, plain.messages);

    judge(&model, "vague").await.unwrap();
    model.judge(&plain, 1, &|_| true, &meter).await.unwrap();
    model.judge(&request("a", json!({"seed": 1})), 0, &|_| true, &meter).await.unwrap();
    model.generate(&plain, &meter).await.unwrap();
    model.generate(&plain, &meter).await.unwrap();
    assert_eq!(server.seen().len(), 7);
    assert_eq!(
        meter.usage(),
        Usage { requests: 4, cached: 1, input_tokens: 400, output_tokens: 40, ..Usage::default() }
    );
}

struct NeverCommits;

impl ReplyCache for NeverCommits {
    fn get(&self, _: &[u8; 32]) -> Option<Vec<u8>> {
        None
    }

    fn put(&self, _: [u8; 32], _: Vec<u8>, _: bool) -> BoxFuture<'static, ()> {
        std::future::pending().boxed()
    }

    fn note(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn set_note(&self, _: &str, _: Vec<u8>) -> BoxFuture<'static, ()> {
        std::future::pending().boxed()
    }
}

#[tokio::test]
async fn a_slot_is_held_until_the_reply_is_stored() {
    let server = Server::start(|_| says("4")).await;
    let clients = Clients::new(
        env(&[("ODD_NAME", KEY)]),
        Budget::default(),
        Arc::new(NeverCommits),
        Usage::default(),
    );
    let model = clients.model(&settings(&server.url, json!({"concurrency": 2}))).unwrap();
    tokio::time::timeout(Duration::from_millis(500), judge_all(&model, 10)).await.unwrap_err();
    assert!(server.seen().len() <= 2);
}

#[tokio::test]
async fn budgets_stop_at_their_limit_and_a_resume_goes_on() {
    let budgets = [
        Budget { max_requests: Some(7), max_cost: None },
        // Each call costs 1.1.
        Budget { max_requests: None, max_cost: Some(8.0) },
    ];
    for budget in budgets {
        let server =
            Server::start(|seen| if seen.number == 2 { error(500, json!("")) } else { says("4") })
                .await;
        let table = settings(&server.url, json!({"input_price": 1e4, "output_price": 1e4}));
        let cache = Arc::new(MemoryCache::default());
        for answered in [7, 14] {
            let clients = clients_with(budget, cache.clone());
            let outcomes = judge_all(&clients.model(&table).unwrap(), 14).await;
            let halts: Vec<_> = outcomes.into_iter().filter(Result::is_err).map(halt).collect();
            assert_eq!((halts.len(), clients.usage().requests), (14 - answered, 7));
            assert!(halts.iter().all(|halt| halt.kind == HaltKind::Budget));
        }
    }
    let unpriced =
        clients_with(budgets[1], Arc::default()).model(&settings("http://127.0.0.1:1", json!({})));
    assert!(unpriced.unwrap_err().message.contains("input_price"));
}

#[tokio::test]
async fn a_dry_run_needs_no_key_and_sends_nothing() {
    let (server, clients) = (Server::start(|_| says("4")).await, Clients::dry_run(Env::default()));
    let model = clients.model(&settings(&server.url, json!({"input_price": 1e6}))).unwrap();
    for text in ["12345678", "12345678", "日本語"] {
        assert_eq!(judge(&model, text).await, Err(CallError::Deferred));
    }
    let first_request = Some(request("12345678", json!({})));
    let expected = Forecast {
        model: "openai/m".into(),
        calls: 2,
        input_tokens: 13,
        output_tokens: [40, 8000],
        cost: Some(13.0),
        cost_range: None,
        first_request,
    };
    assert_eq!(clients.forecasts(), [expected]);
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn what_was_really_sent_is_recorded_also_from_the_cache() {
    let server = Server::start(|seen| match seen.json.get("temperature") {
        Some(_) => error(400, json!({"param": "temperature"})),
        None => says("4"),
    })
    .await;
    let (mut cache, asked) =
        (Arc::new(MemoryCache::default()), request("a", json!({"temperature": 0, "seed": 1})));
    for _ in 0..2 {
        let model = clients_with(Budget::default(), cache.clone())
            .model(&settings(&server.url, json!({})))
            .unwrap();
        let meter = Meter::default();
        model.judge(&asked, 0, &|_| true, &meter).await.unwrap();
        assert_eq!(json!(meter.take_exchanges()[0].parameters), json!({"seed": 1}));
        cache = Arc::new(cache.next_run());
    }
    assert_eq!(server.seen().len(), 2);
}
