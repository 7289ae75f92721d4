//! Reading the traces that an application has logged.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Map, Value as Json, json};

use super::{REQUESTS_AT_ONCE, ROW_TAG, items, location};
use crate::client::Call;
use crate::{Error, Result, Settings, Tracker};

const PAGE: usize = 100;

#[derive(Clone, Debug)]
pub struct Trace {
    pub id: String,
    pub started: Timestamp,
    /// `OK`, `ERROR` or `IN_PROGRESS`.
    pub state: String,
    /// The root span's, whole. Null if it has none, or its spans have not arrived.
    pub inputs: Json,
    pub outputs: Json,
    /// The outputs of each retriever span: usually lists of documents.
    pub retrieved: Vec<Json>,
    pub tags: Map<String, Json>,
    /// The names of its valid assessments.
    pub assessed: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct TracePage {
    /// Oldest first. A page may be empty and still have a next one.
    pub traces: Vec<Trace>,
    pub next_page: Option<String>,
}

impl Tracker {
    /// The traces of the experiment with this exact name that began after a time, without those
    /// that stand for evalpipe's own rows. `page` is the previous page's `next_page`. Spans
    /// cost a request for each trace, so they are read only for the ids that `wants_spans`.
    pub async fn traces_after(
        &self,
        experiment: &str,
        after: Timestamp,
        page: Option<&str>,
        wants_spans: impl Fn(&str) -> bool,
    ) -> Result<TracePage> {
        let id = self.client.find_experiment(&Settings::default(), experiment).await?;
        let id = id.ok_or_else(|| {
            Error::NotFound(format!("there is no experiment `{experiment}` on {}", self.uri()))
        })?;
        let mut request = json!({
            "locations": [location(&id)],
            "filter": format!("attributes.timestamp_ms > {}", after.as_millisecond().max(0)),
            "order_by": ["timestamp_ms ASC"],
            "max_results": PAGE,
        });
        if let Some(page) = page {
            request["page_token"] = page.into();
        }
        let found: Json = match self.client.post("v3/traces/search", &request).await {
            Err(failure) if failure.is_unsupported() => return Err(self.lacks_traces()),
            other => other?,
        };
        let foreign = items(&found["traces"]).iter().filter(|info| info["tags"][ROW_TAG].is_null());
        let reads: Vec<_> = foreign.map(|info| self.read_trace(info, &wants_spans)).collect();
        let traces = stream::iter(reads).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let next_page = found["next_page_token"].as_str().filter(|token| !token.is_empty());
        Ok(TracePage { traces, next_page: next_page.map(str::to_owned) })
    }

    async fn read_trace(&self, info: &Json, wants_spans: impl Fn(&str) -> bool) -> Result<Trace> {
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let id = text(&info["trace_id"]);
        // The one route that serves spans wherever they are kept, in the database or as an artifact.
        let mut url = self.client.server.url("ajax-api/2.0/mlflow/get-trace-artifact");
        url.query_pairs_mut().append_pair("request_id", &id);
        let call = Call { is_repeatable: false, ..Call::new(Method::GET, url) };
        let read = if wants_spans(&id) { self.client.read(call).await } else { Ok(Json::Null) };
        let data = match read {
            // Clients upload spans after the trace, and sometimes never.
            Err(failure) if matches!(failure.status, 400 | 404 | 500) => Json::Null,
            other => other?,
        };
        let spans = items(&data["spans"]);
        let is_root = |span: &&Json| {
            ["parent_span_id", "parent_id"].iter().all(|key| text(&span[key]).is_empty())
        };
        let root = spans.iter().find(is_root).unwrap_or(&Json::Null);
        let retrievers =
            spans.iter().filter(|span| attribute(span, "mlflow.spanType") == "RETRIEVER");
        let valid = items(&info["assessments"]).iter().filter(|given| given["valid"] != false);
        Ok(Trace {
            started: text(&info["request_time"]).parse().unwrap_or_default(),
            state: text(&info["state"]),
            inputs: attribute(root, "mlflow.spanInputs"),
            outputs: attribute(root, "mlflow.spanOutputs"),
            retrieved: retrievers.map(|span| attribute(span, "mlflow.spanOutputs")).collect(),
            tags: info["tags"].as_object().cloned().unwrap_or_default(),
            assessed: valid.map(|given| text(&given["assessment_name"])).collect(),
            id,
        })
    }
}

/// Attributes are stored as JSON text.
fn attribute(span: &Json, key: &str) -> Json {
    let stored = &span["attributes"][key];
    stored
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| stored.clone())
}
