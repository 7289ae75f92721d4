//! Gemini's batches, which are long-running operations, put in the shapes of OpenAI's.

use evalpipe_providers::apis::{items, text};
use evalpipe_providers::failure::Failure;
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::Job;
use crate::http::read_json;
use crate::model::Inner;

/// A batch object, with its lines of results under `results`.
pub(super) fn as_batch(operation: &Json) -> Json {
    let metadata = &operation["metadata"];
    let status = match text(&metadata["state"]).rsplit('_').next() {
        Some("SUCCEEDED") => "completed",
        Some(ending @ ("FAILED" | "CANCELLED" | "EXPIRED")) => ending,
        _ => "in_progress",
    };
    let output = metadata.get("output").unwrap_or(&operation["response"]);
    json!({
        "id": operation["name"].as_str().and_then(|name| name.strip_prefix("batches/")),
        "status": status,
        "created_at": metadata["createTime"],
        "errors": {"data": [operation["error"]]},
        "results": Json::from_iter(items(&output["inlinedResponses"]["inlinedResponses"]).iter().map(as_line)),
    })
}

fn as_line(result: &Json) -> Json {
    let (status, body) = match result.get("error").filter(|error| !error.is_null()) {
        None => (200, &result["response"]),
        Some(error) => (http_status(&error["code"]), error),
    };
    json!({"custom_id": result["metadata"]["key"], "response": {"status_code": status, "body": body}})
}

/// The status that stands for one of gRPC's codes.
fn http_status(code: &Json) -> u16 {
    match code.as_u64() {
        Some(3 | 9 | 11) => 400,
        Some(5) => 404,
        Some(7 | 16) => 401,
        Some(8) => 429,
        _ => 500,
    }
}

impl Inner {
    /// Looks for a job whose submission was never confirmed, by the name that it was given.
    pub(super) async fn find_operation(&self, job: &Job) -> Result<Option<String>, Failure> {
        let mut token = String::new();
        loop {
            let request = self.request(Method::GET, &["batches"]).await?;
            let page = read_json(
                request.query(&[("pageSize", "100"), ("pageToken", &token)]).send().await?,
            )
            .await?;
            let is_it = |operation: &&Json| operation["metadata"]["displayName"] == job.manifest;
            if let Some(operation) = items(&page["operations"]).iter().find(is_it) {
                return Ok(as_batch(operation)["id"].as_str().map(str::to_owned));
            }
            match text(&page["nextPageToken"]) {
                next if next.is_empty() || next == token => return Ok(None),
                next => token = next.to_owned(),
            }
        }
    }
}
