//! Sending metrics, params and tags, in as few batches as the server allows.

use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::api::{DataRecord, Metric, Pair};
use crate::client::Client;
use crate::server::Kind;

/// With the params and tags, this makes the 1,000 values that a batch may hold.
const MOST_METRICS: usize = 800;
const MOST_METRICS_ON_AZURE: usize = 250;
const MOST_PAIRS: usize = 100;
/// The API allows 1 MB, as do the usual proxies in front of it.
const MOST_BYTES: usize = 900_000;

impl Metric {
    pub fn at(&self, timestamp: i64, step: i64) -> Json {
        json!({"key": self.key, "value": self.value, "timestamp": timestamp, "step": step})
    }
}

impl Client {
    /// The last tag goes in the last batch. The metrics also show on the logged model, if there is one.
    pub async fn log(
        &self,
        run_id: &str,
        model_id: Option<&str>,
        data: &DataRecord,
        timestamp: i64,
    ) -> Result<()> {
        let point = |metric: &Metric| {
            let mut point = metric.at(timestamp, 0);
            if let Some(id) = model_id {
                point["model_id"] = id.into();
            }
            point
        };
        let points = data.metrics.iter().map(point).collect();
        self.log_points(run_id, points, data).await
    }

    pub async fn set_tags(&self, run_id: &str, tags: Vec<Pair>) -> Result<()> {
        self.log(run_id, None, &DataRecord { tags, ..Default::default() }, 0).await
    }

    /// As [`Client::log`], with `points` in place of the data's metrics.
    pub async fn log_points(
        &self,
        run_id: &str,
        points: Vec<Json>,
        data: &DataRecord,
    ) -> Result<()> {
        let is_azure = self.server.kind == Kind::AzureMl;
        let most_metrics = if is_azure { MOST_METRICS_ON_AZURE } else { MOST_METRICS };
        for mut batch in batches(points, data, most_metrics) {
            batch["run_id"] = run_id.into();
            self.post::<IgnoredAny>("runs/log-batch", &batch).await?;
        }
        Ok(())
    }
}

/// Filled from the end, so that the last holds the last tag.
fn batches(points: Vec<Json>, data: &DataRecord, most_metrics: usize) -> Vec<Json> {
    let values = |pairs: &[Pair]| pairs.iter().map(|pair| json!(pair)).collect::<Vec<_>>();
    let mut kinds = [
        ("tags", values(&data.tags), MOST_PAIRS),
        ("params", values(&data.params), MOST_PAIRS),
        ("metrics", points, most_metrics),
    ];
    let mut batches = Vec::new();
    while kinds.iter().any(|(_, left, _)| !left.is_empty()) {
        let (mut batch, mut bytes) = (json!({}), 0);
        for (kind, left, most) in &mut kinds {
            // No one value is larger than the room that the limit leaves.
            let has_room = |value: &&Json| {
                let fits = bytes < MOST_BYTES;
                bytes += value.to_string().len();
                fits
            };
            let count = left.iter().rev().take(*most).take_while(has_room).count();
            batch[*kind] = left.split_off(left.len() - count).into();
        }
        batches.push(batch);
    }
    batches.reverse();
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_keep_every_limit_and_end_with_the_last_tag() {
        let pairs: Vec<_> = (0..150).map(|n| Pair::new(n.to_string(), "語".repeat(5000))).collect();
        let data = DataRecord { params: pairs.clone(), tags: pairs, ..Default::default() };
        let batches = batches(vec![json!({"key": "m"}); 2000], &data, MOST_METRICS);
        assert!(batches.iter().all(|batch| batch.to_string().len() < 1_000_000));
        for (kind, most, all) in [("metrics", 800, 2000), ("params", 100, 150), ("tags", 100, 150)]
        {
            let counts = || batches.iter().map(|batch| batch[kind].as_array().unwrap().len());
            assert!(counts().all(|count| count <= most) && counts().sum::<usize>() == all);
        }
        let last_tags = batches.last().unwrap()["tags"].as_array().unwrap();
        assert_eq!(last_tags.last().unwrap()["key"], "149");
    }
}
