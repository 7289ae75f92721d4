//! Azure ML keeps a list of each run's artifacts, and signs an address in the workspace's storage.

use reqwest::{Method, Url};
use serde_json::{Value as Json, json};

use super::signed::{Protocol, Signed};
use crate::client::{Call, Client};
use crate::server::{decoded, under};
use crate::{Error, Result};

pub(super) struct AzureRun {
    /// The run's artifacts in the run history service.
    history: Url,
    /// The same in the artifact service.
    container: Url,
}

impl AzureRun {
    /// From `azureml://.../experiments/E/runs/R/artifacts`. Requests go to the tracking host,
    /// whichever host the URI names, since they carry the token.
    pub fn parse(client: &Client, uri: &str) -> Option<AzureRun> {
        let (before, after) = uri.split('?').next()?.rsplit_once("/runs/")?;
        let experiment = decoded(before.rsplit('/').next()?);
        let run = decoded(after.split('/').next()?);
        let host = client.server.base.join("/").ok()?;
        let workspace = decoded(client.server.azure_workspace());
        let history =
            format!("history/v1.0/{workspace}/experiments/{experiment}/runs/{run}/artifacts");
        let container = format!("artifact/v2.0/{workspace}/artifacts/ExperimentRun/dcid.{run}");
        Some(AzureRun { history: under(&host, &history), container: under(&host, &container) })
    }

    pub async fn for_writing(&self, client: &Client, name: &str) -> Result<Signed> {
        let call = Call::new(Method::POST, under(&self.history, "batch/metadata"));
        let made: Json = client.exchange(call, &json!({"paths": [{"path": name}]})).await?;
        if made["errors"][name].is_null() {
            let url = &made["artifactContentInformation"][name]["contentUri"];
            return Signed::new(url, Protocol::AzureBlob);
        }
        // An artifact is listed once only, so a repeated upload asks for the address of the first.
        signed(client, under(&self.container, "write"), name).await.map_err(|error| {
            let cause = made["errors"][name]["error"]["message"].as_str().unwrap_or_default();
            match error {
                Error::Unreachable(_) => error,
                _ => Error::Refused(format!("Azure ML refused the artifact {name}: {cause}")),
            }
        })
    }

    pub async fn for_reading(&self, client: &Client, name: &str) -> Result<Signed> {
        signed(client, under(&self.history, "contentinfo"), name).await
    }
}

async fn signed(client: &Client, mut url: Url, name: &str) -> Result<Signed> {
    url.query_pairs_mut().append_pair("path", name);
    let information: Json = client.read(Call::new(Method::GET, url)).await?;
    Signed::new(&information["contentUri"], Protocol::AzureBlob)
}
