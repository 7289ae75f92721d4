//! A run's files, wherever its `artifact_uri` says that they go.

mod azure_ml;
mod content;
mod databricks;
mod folder;
mod signed;

use std::path::Path;

use evalpipe_core::Env;
use evalpipe_net::objects::{Error as ObjectError, Location, is_object_url};
use evalpipe_store::Error as StoreError;
use reqwest::{Method, Url};
use serde_json::Value as Json;

use crate::api::Info;
use crate::client::{Call, Client};
use crate::server::{Kind, decoded, under};
use crate::{Error, Result};
use azure_ml::AzureRun;
use folder::Folder;

pub(crate) use content::Content;

pub(crate) struct Artifacts<'a> {
    client: &'a Client,
    root: Root<'a>,
}

enum Root<'a> {
    /// MLflow's proxy or another web server, and the method that uploads to it.
    Http(Url, Method),
    Folder(Folder),
    Objects(Location),
    AzureMl(AzureRun),
    Databricks {
        run_id: &'a str,
    },
}

impl<'a> Artifacts<'a> {
    pub fn of_run(client: &'a Client, run: &'a Info) -> Result<Self> {
        Ok(Artifacts { client, root: Root::parse(client, &run.artifact_uri, Some(&run.run_id))? })
    }

    pub fn of_trace(client: &'a Client, uri: &str) -> Result<Self> {
        Ok(Artifacts { client, root: Root::parse(client, uri, None)? })
    }

    pub async fn upload(&self, name: &str, content: &Content) -> Result<()> {
        let client = self.client;
        // GitLab has no folders.
        let flat = (client.server.kind == Kind::GitLab).then(|| name.replace(['/', ' '], "_"));
        let name = flat.as_deref().unwrap_or(name);
        match &self.root {
            Root::Http(root, method) => {
                content.send(client, Call::new(method.clone(), under(root, name))).await
            }
            Root::Folder(folder) => folder.upload(client, name, content).await,
            Root::Objects(location) => match content {
                Content::File { path, .. } => location.upload_file(name, path).await,
                Content::Bytes(bytes) => location.upload(name, bytes.as_slice()).await,
            }
            .map_err(|error| from_objects(error, StoreError::reading(Path::new(name)))),
            Root::AzureMl(run) => {
                run.for_writing(client, name).await?.upload(client, content).await
            }
            Root::Databricks { run_id } => {
                databricks::sign(client, "write", run_id, name).await?.upload(client, content).await
            }
        }
    }

    pub async fn download(&self, name: &str, to: &Path) -> Result<()> {
        let client = self.client;
        match &self.root {
            Root::Http(root, _) => client.save(Call::new(Method::GET, under(root, name)), to).await,
            Root::Folder(folder) => folder.download(client, name, to).await,
            Root::Objects(location) => {
                let downloaded = location.download(name, to).await;
                downloaded.map_err(|error| from_objects(error, StoreError::writing(to)))
            }
            Root::AzureMl(run) => run.for_reading(client, name).await?.download(client, to).await,
            Root::Databricks { run_id } => {
                databricks::sign(client, "read", run_id, name).await?.download(client, to).await
            }
        }
    }
}

impl<'a> Root<'a> {
    fn parse(client: &Client, uri: &str, run_id: Option<&'a str>) -> Result<Root<'a>> {
        let scheme = uri.split_once(':').map_or("", |(scheme, _)| scheme);
        let unsupported = || {
            Error::Refused(format!(
                "the server keeps this run's artifacts at a `{scheme}:` address that evalpipe cannot \
                 use. Start the server with `--serve-artifacts` and use a new experiment"
            ))
        };
        if is_object_url(uri) {
            let location = Location::open(uri, &storage_env(&client.env)?);
            return location.map(Root::Objects).map_err(|error| Error::Refused(error.to_string()));
        }
        // One letter is a Windows drive.
        if !uri.is_empty() && (scheme.len() <= 1 || scheme.contains('/')) {
            return Ok(Root::Folder(Folder::new(uri.into(), run_id)));
        }
        let url = Url::parse(uri).map_err(|_| unsupported())?;
        let root = match (url.scheme(), client.server.kind) {
            ("mlflow-artifacts", _) => Some(Root::Http(proxy_address(client, &url), Method::PUT)),
            ("http" | "https", _) => Some(Root::Http(url, Method::PUT)),
            ("file", _) => {
                let path = url.to_file_path().unwrap_or_else(|()| decoded(url.path()).into());
                Some(Root::Folder(Folder::new(path, run_id)))
            }
            ("azureml", Kind::AzureMl) => AzureRun::parse(client, uri).map(Root::AzureMl),
            ("dbfs", _) if url.path().starts_with(databricks::MANAGED_ROOT) => {
                run_id.map(|run_id| Root::Databricks { run_id })
            }
            ("dbfs", _) => {
                let path = decoded(url.path());
                let is_volume = path.starts_with("/Volumes/");
                let (route, method) = if is_volume {
                    ("api/2.0/fs/files", Method::PUT)
                } else {
                    ("dbfs", Method::POST)
                };
                Some(Root::Http(under(&client.server.url(route), &path), method))
            }
            _ => None,
        };
        root.ok_or_else(unsupported)
    }
}

/// `mlflow-artifacts:/ROOT` is on the tracking server, and `mlflow-artifacts://HOST/ROOT` on another.
fn proxy_address(client: &Client, uri: &Url) -> Url {
    let mut base = client.server.url("api/2.0/mlflow-artifacts/artifacts");
    if let Some(host) = uri.host_str().filter(|host| !host.is_empty()) {
        // An HTTP URL takes both.
        let _ = (base.set_host(Some(host)), base.set_port(uri.port()));
    }
    under(&base, &decoded(uri.path()))
}

/// The environment, with MLflow's settings for S3 under the names that AWS gives them.
fn storage_env(env: &Env) -> Result<Env> {
    const EXTRA: &str = "MLFLOW_S3_UPLOAD_EXTRA_ARGS";
    let extra: Json = serde_json::from_str(env.get(EXTRA).unwrap_or("{}"))
        .map_err(|cause| Error::Refused(format!("{EXTRA} is not JSON: {cause}")))?;
    let renamed = [
        ("AWS_ENDPOINT_URL_S3", env.get("MLFLOW_S3_ENDPOINT_URL")),
        ("AWS_ALLOW_INVALID_CERTIFICATES", env.get("MLFLOW_S3_IGNORE_TLS")),
        ("AWS_SERVER_SIDE_ENCRYPTION", extra["ServerSideEncryption"].as_str()),
        ("AWS_SSE_KMS_KEY_ID", extra["SSEKMSKeyId"].as_str()),
    ];
    let mut storage = env.clone();
    for (name, value) in renamed {
        value.iter().for_each(|value| storage.set(name, value));
    }
    Ok(storage)
}

pub(crate) fn from_objects(
    error: ObjectError,
    local: impl Fn(std::io::Error) -> StoreError,
) -> Error {
    match error {
        ObjectError::Refused(message) => Error::Refused(message),
        ObjectError::NotFound(message) => Error::NotFound(message),
        ObjectError::Unreachable(message) => Error::Unreachable(message),
        ObjectError::Local(cause) => local(cause).into(),
    }
}
