//! Small texts kept with an experiment, for jobs that start each time with an empty store.

use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::{Result, Tracker};

impl Tracker {
    pub async fn note(&self, experiment: &str, key: &str) -> Result<Option<String>> {
        let Some(id) = self.client.find_experiment(&self.settings, experiment).await? else {
            return Ok(None);
        };
        let reply: Json = self.client.get("experiments/get", &[("experiment_id", &id)]).await?;
        let mut tags = reply["experiment"]["tags"].as_array().into_iter().flatten();
        let found = tags.find(|tag| tag["key"] == tag_of(key));
        Ok(found.and_then(|tag| tag["value"].as_str()).map(str::to_owned))
    }

    /// MLflow takes up to 5,000 characters.
    pub async fn set_note(&self, experiment: &str, key: &str, text: &str) -> Result<()> {
        let (id, _) = self.client.ensure_experiment(&self.settings, experiment).await?;
        let request = json!({"experiment_id": id, "key": tag_of(key), "value": text});
        self.client.post::<IgnoredAny>("experiments/set-experiment-tag", &request).await?;
        Ok(())
    }
}

fn tag_of(key: &str) -> String {
    format!("evalpipe.{key}")
}
