//! Databricks signs an address for each artifact, in whichever cloud the workspace is.

use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Value as Json, json};

use super::signed::{Protocol, Signed};
use crate::Result;
use crate::client::Client;

/// Under it, access is by run. The rest of `dbfs:` is an ordinary file system.
pub(super) const MANAGED_ROOT: &str = "/databricks/mlflow-tracking/";

/// `purpose` is `read` or `write`.
pub(super) async fn sign(
    client: &Client,
    purpose: &str,
    run_id: &str,
    name: &str,
) -> Result<Signed> {
    let method = format!("artifacts/credentials-for-{purpose}");
    let reply: Json = client.post(&method, &json!({"run_id": run_id, "path": [name]})).await?;
    let credential = &reply["credential_infos"][0];
    let protocol = match credential["type"].as_str() {
        Some("AZURE_SAS_URI") => Protocol::AzureBlob,
        Some("AZURE_ADLS_GEN2_SAS_URI") => Protocol::AzureDataLake,
        _ => Protocol::Plain,
    };
    let header = |header: &Json| {
        let name = HeaderName::try_from(header["name"].as_str()?).ok()?;
        Some((name, HeaderValue::try_from(header["value"].as_str()?).ok()?))
    };
    let mut signed = Signed::new(&credential["signed_uri"], protocol)?;
    signed
        .headers
        .extend(credential["headers"].as_array().into_iter().flatten().filter_map(header));
    Ok(signed)
}
