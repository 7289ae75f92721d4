//! Experiments and runs, as MLflow's REST API has them.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::error::if_found;
use crate::server::Kind;
use crate::{Error, Result, Settings};

const PAGE: usize = 100;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RemoteRun {
    pub info: Info,
    pub data: DataRecord,
    pub inputs: Inputs,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Info {
    pub run_id: String,
    #[serde(deserialize_with = "text")]
    pub experiment_id: String,
    pub run_name: String,
    pub status: String,
    #[serde(deserialize_with = "whole_number")]
    pub start_time: i64,
    pub artifact_uri: String,
    pub lifecycle_stage: String,
}

/// A run's values, as read from the server or to be sent to it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DataRecord {
    pub metrics: Vec<Metric>,
    pub params: Vec<Pair>,
    pub tags: Vec<Pair>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Inputs {
    pub dataset_inputs: Vec<Json>,
    pub model_inputs: Vec<Json>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pair {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Metric {
    pub key: String,
    #[serde(default, deserialize_with = "number")]
    pub value: f64,
}

#[derive(Deserialize)]
struct Experiment {
    #[serde(deserialize_with = "text")]
    experiment_id: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    lifecycle_stage: String,
}

#[derive(Deserialize)]
struct OneRun {
    run: RemoteRun,
}

/// A search's results, newest first, a page at a time.
pub(crate) struct Search<'a> {
    client: &'a Client,
    request: Option<Json>,
}

impl Pair {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Pair {
        Pair { key: key.into(), value: value.into() }
    }
}

impl RemoteRun {
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.data.tags.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    pub fn is_deleted(&self) -> bool {
        self.info.lifecycle_stage == "deleted"
    }
}

impl Client {
    /// The id of the experiment that the settings name, else of the one called `name`.
    pub async fn find_experiment(&self, settings: &Settings, name: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Reply {
            experiment: Experiment,
        }
        let name = self.experiment_name(settings, name);
        let reply: Option<Reply> = match &settings.experiment_id {
            Some(id) => Some(self.get("experiments/get", &[("experiment_id", id)]).await?),
            None => {
                let query = [("experiment_name", name.as_str())];
                if_found(self.get("experiments/get-by-name", &query).await.map_err(Error::from))?
            }
        };
        let Some(Reply { experiment }) = reply else { return Ok(None) };
        let Experiment { experiment_id: id, name: found, lifecycle_stage } = experiment;
        if settings.experiment.is_some() && settings.experiment_id.is_some() && found != name {
            return Err(Error::Refused(format!(
                "experiment {id} is called `{found}`, not `{name}`. Give only its id or its name"
            )));
        }
        if lifecycle_stage == "deleted" {
            return Err(Error::Refused(format!(
                "the experiment `{found}` was deleted on {}. Restore it with `mlflow experiments \
                 restore -x {id}`, or name another in MLFLOW_EXPERIMENT_NAME",
                self.server.uri
            )));
        }
        Ok(Some(id))
    }

    /// The experiment's id, and whether this call made it.
    pub async fn ensure_experiment(
        &self,
        settings: &Settings,
        name: &str,
    ) -> Result<(String, bool)> {
        if let Some(id) = self.find_experiment(settings, name).await? {
            return Ok((id, false));
        }
        let request = json!({"name": self.experiment_name(settings, name)});
        match self.post::<Experiment>("experiments/create", &request).await {
            Ok(made) => Ok((made.experiment_id, true)),
            // Servers differ in how they tell the loser of a race.
            Err(failure) if failure.status != 0 => {
                Ok((self.find_experiment(settings, name).await?.ok_or(failure)?, false))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    pub async fn experiment_ids(&self) -> Result<Vec<String>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Page {
            experiments: Vec<Experiment>,
            next_page_token: Option<String>,
        }
        let (mut ids, mut request) = (Vec::new(), json!({"max_results": 1000}));
        loop {
            let page: Page = self.post("experiments/search", &request).await?;
            ids.extend(page.experiments.into_iter().map(|experiment| experiment.experiment_id));
            match page.next_page_token.filter(|token| !token.is_empty()) {
                Some(token) => request["page_token"] = token.into(),
                None => return Ok(ids),
            }
        }
    }

    fn experiment_name(&self, settings: &Settings, name: &str) -> String {
        let name = settings.experiment.as_deref().unwrap_or(name);
        // Databricks keeps experiments in the workspace's folders.
        let needs_folder = self.server.kind == Kind::Databricks && !name.starts_with('/');
        if needs_folder { format!("/Shared/{name}") } else { name.to_owned() }
    }

    pub async fn run(&self, run_id: &str) -> Result<Option<RemoteRun>> {
        let reply = self.get::<OneRun>("runs/get", &[("run_id", run_id)]).await;
        if_found(reply.map(|reply| reply.run).map_err(Error::from))
    }

    /// A failure leaves open whether the run was made, so search for it before trying again.
    pub async fn create_run(
        &self,
        experiment_id: &str,
        name: &str,
        start_time: i64,
        tags: &[Pair],
    ) -> Result<RemoteRun> {
        let request = json!({
            "experiment_id": experiment_id, "run_name": name, "start_time": start_time, "tags": tags,
        });
        Ok(self.post_once::<OneRun>("runs/create", &request).await?.run)
    }

    pub async fn set_status(&self, run: &mut RemoteRun, status: &str, end: i64) -> Result<()> {
        if run.info.status != status {
            let mut request = json!({"run_id": run.info.run_id, "status": status});
            if status != "RUNNING" {
                request["end_time"] = end.into();
            }
            self.post::<IgnoredAny>("runs/update", &request).await?;
            status.clone_into(&mut run.info.status);
        }
        Ok(())
    }

    /// The runs with a tag's value. Filters cannot escape quotes, so the value must hold none.
    /// Some servers ignore filters: check each result.
    pub fn search(&self, experiment_ids: &[String], tag: &str, value: &str) -> Search<'_> {
        let request = json!({
            "experiment_ids": experiment_ids,
            "filter": format!("tags.`{tag}` = '{value}'"),
            "order_by": ["attributes.start_time DESC"],
            "max_results": PAGE,
        });
        Search { client: self, request: Some(request) }
    }

    pub async fn runs_tagged(
        &self,
        experiment_id: &str,
        tag: &str,
        value: &str,
    ) -> Result<Vec<RemoteRun>> {
        let mut search = self.search(&[experiment_id.to_owned()], tag, value);
        let mut runs = Vec::new();
        while let Some(page) = search.next_page().await? {
            runs.extend(page.into_iter().filter(|run| run.tag(tag) == Some(value)));
        }
        Ok(runs)
    }
}

impl Search<'_> {
    pub async fn next_page(&mut self) -> Result<Option<Vec<RemoteRun>>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Page {
            runs: Vec<RemoteRun>,
            next_page_token: Option<String>,
        }
        let Some(mut request) = self.request.take() else { return Ok(None) };
        let page: Page = self.client.post("runs/search", &request).await?;
        if let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) {
            request["page_token"] = token.into();
            self.request = Some(request);
        }
        Ok(Some(page.runs))
    }
}

// Protobuf's JSON allows a number as a string, and servers differ in which they send.

fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = Json::deserialize(deserializer)?;
    Ok(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    Ok(text(deserializer)?.parse().unwrap_or_default())
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(text(deserializer)?.parse().unwrap_or(f64::NAN))
}
