//! Sends judge calls as a run does, for measuring this crate alone against a mock server.
//!
//! Usage: `load BASE_URL ROWS CONCURRENCY [TIMEOUT]`

use std::collections::BTreeMap;
use std::error::Error;
use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use evalpipe_core::{Env, Usage};
use evalpipe_llm::{Budget, Clients, MemoryCache, Message, Meter, ModelSettings, Request, Timeout};
use futures::StreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, rows, concurrency, timeout @ ..] = arguments.as_slice() else {
        return Err("usage: load BASE_URL ROWS CONCURRENCY [TIMEOUT]".into());
    };
    let cache = Arc::new(MemoryCache::default());
    let clients = Clients::new(Env::default(), Budget::default(), cache, Usage::default());
    let model = &clients.model(&ModelSettings {
        model: Some("mock".into()),
        base_url: Some(url.clone()),
        concurrency: Some(concurrency.parse()?),
        timeout: timeout.first().cloned().map(Timeout::Text),
        ..ModelSettings::default()
    })?;

    let rubric = &"Rate the answer from 1 to 5. ".repeat(50);
    let calls = futures::stream::iter(0..rows.parse::<usize>()?).map(|row| async move {
        let messages = vec![Message::system(rubric), Message::user(format!("Answer {row}"))];
        let request = Request { messages, ..Request::default() };
        model.judge(&request, 0, &|_| true, &Meter::default()).await
    });
    let started = Instant::now();
    let mut outcomes = calls.buffer_unordered(4 * model.concurrency());
    let mut counts = BTreeMap::<String, usize>::new();
    while let Some(outcome) = outcomes.next().await {
        let name = outcome.map_or_else(|error| error.to_string(), |_| "answered".to_owned());
        *counts.entry(name).or_default() += 1;
    }
    writeln!(std::io::stdout(), "{:.3} s {counts:?}", started.elapsed().as_secs_f64())?;
    Ok(())
}
