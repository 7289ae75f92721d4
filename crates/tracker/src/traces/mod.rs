//! MLflow 3's traces: a run's rows sent as traces, others' traces read, and assessments of both.

mod assessment;
mod read;
mod rows;
mod spans;

use serde_json::{Value as Json, json};

pub use assessment::{Assessment, Assessor};
pub use read::{Trace, TracePage};

/// On a trace that stands for a row, the row's id.
const ROW_TAG: &str = "evalpipe.row";
const REQUESTS_AT_ONCE: usize = 4;

fn location(experiment_id: &str) -> Json {
    json!({"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment_id}})
}

/// The items of a list that the server leaves out when it is empty.
fn items(list: &Json) -> &[Json] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}
