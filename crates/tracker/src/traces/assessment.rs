//! A score, label or comment on a trace.

use evalpipe_store::Run;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::{Error, Result, Tracker, names, stable_id};

#[derive(Clone, Debug)]
pub struct Assessment {
    /// Tells this assessment from the trace's others. Sending a key again adds nothing.
    pub key: String,
    pub name: String,
    /// A number, boolean or text; or why there is none.
    pub value: Result<Json, String>,
    pub reason: Option<String>,
    pub by: Assessor,
    pub at: Timestamp,
    /// The key of an earlier assessment of this trace, which stays but is no longer valid.
    pub overrides: Option<String>,
}

/// Who gave an assessment: a metric, a model or a reviewer, by name.
#[derive(Clone, Debug)]
pub enum Assessor {
    Code(String),
    Judge(String),
    Human(String),
}

impl Assessment {
    pub(super) fn to_json(&self, trace_id: &str) -> Json {
        let (source_type, source_id) = match &self.by {
            Assessor::Code(name) => ("CODE", name),
            Assessor::Judge(name) => ("LLM_JUDGE", name),
            Assessor::Human(name) => ("HUMAN", name),
        };
        let feedback = match &self.value {
            Ok(value) => json!({"value": value}),
            Err(cause) => json!({"error": {"error_code": "SCORER_ERROR", "error_message": cause}}),
        };
        let at = format!("{:.3}", self.at);
        let mut assessment = json!({
            "assessment_id": assessment_id(trace_id, &self.key),
            "assessment_name": names::without_dots([self.name.as_str()].into_iter())[0],
            "trace_id": trace_id,
            "source": {"source_type": source_type, "source_id": source_id},
            "create_time": at,
            "last_update_time": at,
            "feedback": feedback,
            "valid": true,
        });
        if let Some(reason) = &self.reason {
            assessment["rationale"] = reason.as_str().into();
        }
        if let Some(key) = &self.overrides {
            assessment["overrides"] = assessment_id(trace_id, key).into();
        }
        assessment
    }
}

impl Tracker {
    pub async fn assess(&self, trace_id: &str, assessment: &Assessment) -> Result<()> {
        let method = format!("v3/traces/{trace_id}/assessments");
        let request = json!({"assessment": assessment.to_json(trace_id)});
        let Err(failure) = self.client.post_once::<IgnoredAny>(&method, &request).await else {
            return Ok(());
        };
        if failure.is_unsupported() {
            return Err(self.lacks_traces());
        }
        // The server answers a repeated id as it does a fault of its own.
        let held = format!("{method}/{}", assessment_id(trace_id, &assessment.key));
        let is_there =
            failure.status != 0 && self.client.get::<IgnoredAny>(&held, &[]).await.is_ok();
        if is_there { Ok(()) } else { Err(failure.into()) }
    }

    /// Assesses a row of a run that this server has. The row's trace is made if it was not sent.
    pub async fn assess_row(&self, run: &Run, row_id: &str, assessment: &Assessment) -> Result<()> {
        let trace_id = self.ensure_row_trace(run, row_id).await?;
        self.assess(&trace_id, assessment).await
    }

    pub(super) fn lacks_traces(&self) -> Error {
        Error::Refused(format!("{} has no traces or assessments, which need MLflow 3", self.uri()))
    }
}

fn assessment_id(trace_id: &str, key: &str) -> String {
    format!("a-{}", stable_id(&[trace_id, key]))
}
