//! MLflow 3's logged models. Each version of a variant is one, and every run of that version links to it.

use evalpipe_store::{Fingerprint, Summary};
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::api::{Pair, RemoteRun};
use crate::client::{Call, Client, Failure};
use crate::names::Limits;
use crate::record::{fit_pairs, tag};
use crate::server::Kind;
use crate::{Result, stable_id};

/// A digest of all that makes the variant what it is.
const VERSION: &str = "evalpipe.variant_version";
const READY: &str = "LOGGED_MODEL_READY";

impl Client {
    /// The id of the model that the run evaluates. `None` without a variant, or on a server that takes no models.
    pub async fn link_model(
        &self,
        summary: &Summary,
        remote: &RemoteRun,
    ) -> Result<Option<String>> {
        let Some(variant) = summary.variant.as_deref().filter(|_| self.server.kind == Kind::Mlflow)
        else {
            return Ok(None);
        };
        let model_id = |input: &Json| input["model_id"].as_str().map(str::to_owned);
        if let Some(id) = remote.inputs.model_inputs.iter().find_map(model_id) {
            return Ok(Some(id));
        }
        let link = async {
            let id = self.ensure_model(summary, variant, remote).await?;
            let request = json!({"run_id": remote.info.run_id, "models": [{"model_id": id}]});
            self.post::<IgnoredAny>("runs/log-inputs", &request).await?;
            Ok::<_, Failure>(id)
        };
        match link.await {
            Ok(id) => Ok(Some(id)),
            Err(failure) if failure.error.is_unreachable() && !failure.is_unsupported() => {
                Err(failure.into())
            }
            // The run is whole without it.
            Err(failure) => {
                tracing::debug!(
                    "run {} is linked to no logged model: {}",
                    summary.id,
                    failure.error
                );
                Ok(None)
            }
        }
    }

    async fn ensure_model(
        &self,
        summary: &Summary,
        variant: &str,
        remote: &RemoteRun,
    ) -> Result<String, Failure> {
        let (experiment_id, version) = (&remote.info.experiment_id, version_of(summary, variant));
        let request = json!({"experiment_ids": [experiment_id], "filter": format!("tags.`{VERSION}` = '{version}'"), "max_results": 1});
        let found: Json = self.post("logged-models/search", &request).await?;
        let mut info = found["models"][0]["info"].clone();
        if info.is_null() {
            let limits = Limits::of(self.server.kind);
            let settings =
                summary.origin.settings.iter().filter_map(|(key, value)| {
                    Some(Pair::new(key.strip_prefix("variant.")?, value))
                });
            let params = fit_pairs(
                &Vec::from_iter(settings),
                limits.key_length,
                limits.param_length,
                limits.params,
            )
            .0;
            let mut tags = vec![Pair::new(VERSION, version), Pair::new(tag::VARIANT, variant)];
            let copied = ["mlflow.source.git.commit", "mlflow.source.name", "mlflow.user"];
            tags.extend(
                copied.into_iter().filter_map(|key| Some(Pair::new(key, remote.tag(key)?))),
            );
            let name = String::from_iter(
                variant
                    .replace(['/', ':', '.', '%', '"', '\''], "_")
                    .chars()
                    .take(limits.key_length),
            );
            let request = json!({"experiment_id": experiment_id, "name": name, "model_type": "agent", "params": params, "tags": tags});
            info = self.post_once::<Json>("logged-models", &request).await?["model"]["info"].take();
        }
        let id = info["model_id"].as_str().unwrap_or_default().to_owned();
        if info["status"] != READY {
            let call = Call::new(Method::PATCH, self.route(&format!("logged-models/{id}")));
            self.exchange::<IgnoredAny>(call, &json!({"model_id": id, "status": READY})).await?;
        }
        Ok(id)
    }
}

/// Code may import anything in its repository, so there the commit counts too.
fn version_of(summary: &Summary, variant: &str) -> String {
    let origin = &summary.origin;
    let has_code =
        origin.settings.keys().any(|key| key.starts_with("variant.") && key.ends_with(".code"));
    let git = origin.git.as_ref().filter(|_| has_code).map(|git| (&git.commit, &git.uncommitted));
    let parts =
        [Fingerprint::Variant, Fingerprint::Headers].map(|part| origin.fingerprints.get(&part));
    stable_id(&[&summary.experiment, variant, &json!([parts, git]).to_string()])
}
