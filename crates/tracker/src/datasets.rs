//! MLflow's evaluation datasets. Their records travel as JSON text inside the JSON.

use evalpipe_core::Role;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::client::Failure;
use crate::{Error, Result, Tracker};

const PAGE: usize = 1000;
/// The server takes 10,000, but is slow enough over them to time out.
const RECORDS_A_REQUEST: usize = 250;

/// One row of an evaluation dataset. The server merges records whose inputs are equal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetRecord {
    pub inputs: Map<String, Json>,
    #[serde(skip_serializing_if = "Json::is_null")]
    pub outputs: Json,
    pub expectations: Map<String, Json>,
    pub tags: Map<String, Json>,
}

/// The name or id in `mlflow:DATASET`.
pub fn mlflow_dataset(path: &str) -> Option<&str> {
    path.strip_prefix("mlflow:").filter(|name| !name.is_empty())
}

impl DatasetRecord {
    /// A column for each input, expectation and tag, and the outputs as the response. A name that
    /// is taken gets its part's in front, as in `tags.topic`.
    pub fn to_row(&self) -> Map<String, Json> {
        let outputs = match &self.outputs {
            Json::Null => Map::new(),
            Json::Object(fields)
                if fields.is_empty()
                    || fields.keys().any(|key| Role::named(key) == Some(Role::Response)) =>
            {
                fields.clone()
            }
            other => Map::from_iter([(Role::Response.to_string(), other.clone())]),
        };
        let mut row = self.inputs.clone();
        for (part, values) in
            [("outputs", &outputs), ("expectations", &self.expectations), ("tags", &self.tags)]
        {
            for (name, value) in values.iter().filter(|(name, _)| !name.starts_with("mlflow.")) {
                let name =
                    if row.contains_key(name) { format!("{part}.{name}") } else { name.clone() };
                row.insert(name, value.clone());
            }
        }
        row
    }
}

impl Tracker {
    /// The id of the dataset that has this name or id.
    pub async fn find_dataset(&self, name: &str) -> Result<Option<String>> {
        let is_id = name
            .strip_prefix("d-")
            .is_some_and(|rest| rest.len() == 32 && rest.chars().all(|c| c.is_ascii_hexdigit()));
        if is_id {
            return Ok(Some(name.to_owned()));
        }
        let mut request = json!({"max_results": PAGE});
        // A filter cannot escape quotes.
        if !name.contains(['\'', '"', '\\']) {
            request["filter_string"] = format!("name = '{name}'").into();
        }
        let mut ids = Vec::new();
        loop {
            let page: Json = self
                .client
                .post("v3/datasets/search", &request)
                .await
                .map_err(|failure| self.explained(failure))?;
            let named = page["datasets"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|dataset| dataset["name"] == name);
            ids.extend(
                named.filter_map(|dataset| dataset["dataset_id"].as_str()).map(str::to_owned),
            );
            match page["next_page_token"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => request["page_token"] = token.into(),
                None => break,
            }
        }
        if ids.len() > 1 {
            let (uri, ids) = (self.uri(), ids.join(", mlflow:"));
            return Err(Error::Refused(format!(
                "several datasets on {uri} are called `{name}`. Name one by its id: mlflow:{ids}"
            )));
        }
        Ok(ids.pop())
    }

    /// Oldest first.
    pub async fn dataset_records(&self, id: &str) -> Result<Vec<DatasetRecord>> {
        let (method, size) = (format!("v3/datasets/{id}/records"), PAGE.to_string());
        let (mut records, mut token) = (Vec::new(), String::new());
        loop {
            let mut query = vec![("max_results", size.as_str())];
            query.extend((!token.is_empty()).then_some(("page_token", token.as_str())));
            let page: Json = self
                .client
                .get(&method, &query)
                .await
                .map_err(|failure| self.explained(failure))?;
            let more: Vec<DatasetRecord> = serde_json::from_str(
                page["records"].as_str().unwrap_or("[]"),
            )
            .map_err(|cause| {
                Error::Refused(format!(
                    "the dataset {id} has a record that cannot be read: {cause}"
                ))
            })?;
            records.extend(more);
            token = page["next_page_token"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok(records);
            }
        }
    }

    /// Gives its id. MLflow lists a dataset under an experiment, which the settings may name instead.
    pub async fn create_dataset(&self, name: &str, experiment: &str) -> Result<String> {
        let (experiment_id, _) = self.client.ensure_experiment(&self.settings, experiment).await?;
        let request = json!({"name": name, "experiment_ids": [experiment_id]});
        let reply: Json = self.client.post_once("v3/datasets/create", &request).await?;
        let id = reply["dataset"]["dataset_id"].as_str().map(str::to_owned);
        id.ok_or_else(|| Error::Refused(format!("{} gave the new dataset no id", self.uri())))
    }

    /// Sending a record again adds nothing.
    pub async fn add_dataset_records(&self, id: &str, records: &[DatasetRecord]) -> Result<()> {
        for part in records.chunks(RECORDS_A_REQUEST) {
            let request = json!({"records": json!(part).to_string()});
            self.client.post::<IgnoredAny>(&format!("v3/datasets/{id}/records"), &request).await?;
        }
        Ok(())
    }

    fn explained(&self, failure: Failure) -> Error {
        if failure.is_unsupported() {
            return Error::Refused(format!(
                "{} has no evaluation datasets. They need MLflow 3.4 or later, on a database",
                self.uri()
            ));
        }
        failure.into()
    }
}
