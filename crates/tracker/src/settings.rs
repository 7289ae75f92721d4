//! The pipeline's `[tracking]` table.

use std::collections::BTreeMap;
use std::fmt;

use evalpipe_core::{Env, OptionError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::server::Server;

const DEFAULT_TRACES: usize = 200;

/// The MLflow server that keeps a copy of each run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// An `http(s)://` or `azureml://` address, or `databricks`. Default: `MLFLOW_TRACKING_URI`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// The experiment on the server. Default: `MLFLOW_EXPERIMENT_NAME`, else the pipeline's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experiment: Option<String>,
    /// The id of an existing experiment. Default: `MLFLOW_EXPERIMENT_ID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experiment_id: Option<String>,
    /// The most rows of a run that are sent as traces; 0 sends none. Default: 200.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traces: Option<usize>,
    /// Tags for every run.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

impl Settings {
    /// With what the environment adds, and fit to be stored.
    pub(crate) fn resolved(&self, server: &Server, env: &Env) -> Result<Settings, OptionError> {
        if let Some(key) = self.tags.keys().find(|key| key.starts_with("evalpipe.")) {
            let message = format!("the tag `{key}` starts with `evalpipe.`, which is reserved");
            return Err(OptionError::at("tags", format!("{message}. Rename it")));
        }
        let mut resolved = Settings { uri: Some(server.uri.clone()), ..self.clone() };
        if !self.names_experiment() {
            resolved.experiment = env.get("MLFLOW_EXPERIMENT_NAME").map(str::to_owned);
            resolved.experiment_id = env.get("MLFLOW_EXPERIMENT_ID").map(str::to_owned);
        }
        resolved.tags.values_mut().for_each(|value| *value = env.redact(value).into_owned());
        Ok(resolved)
    }

    /// What a run keeps of these for a later `sync`. `None` if there is nothing to keep.
    pub fn without_server(&self, env: &Env) -> Option<Settings> {
        let mut kept = Settings { uri: None, ..self.clone() };
        for value in kept.tags.values_mut() {
            *value = env.redact(value).into_owned();
        }
        (kept != Settings::default()).then_some(kept)
    }

    /// These settings, with their gaps filled from those that a run was made with.
    pub(crate) fn or(&self, earlier: &Settings) -> Settings {
        let placed = if self.names_experiment() { self } else { earlier };
        Settings {
            uri: self.uri.clone(),
            experiment: placed.experiment.clone(),
            experiment_id: placed.experiment_id.clone(),
            traces: self.traces.or(earlier.traces),
            tags: earlier.tags.clone().into_iter().chain(self.tags.clone()).collect(),
        }
    }

    pub(crate) fn trace_limit(&self) -> usize {
        self.traces.unwrap_or(DEFAULT_TRACES)
    }

    pub(crate) fn names_experiment(&self) -> bool {
        self.experiment.is_some() || self.experiment_id.is_some()
    }
}

/// Leaves out the URI, which may hold a password.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Settings");
        fields.field("experiment", &self.experiment).field("traces", &self.traces);
        fields.finish_non_exhaustive()
    }
}
