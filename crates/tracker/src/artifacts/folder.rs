//! Artifacts in a folder of the server's machine, which may or may not be this one.

use std::io;
use std::path::{Path, PathBuf};

use evalpipe_store::{Error as StoreError, new_id};
use reqwest::{Method, Url};
use serde_json::Value as Json;
use tokio::fs;
use tokio::sync::OnceCell;

use super::Content;
use crate::client::{Call, Client};
use crate::{Error, Result};

/// The most that the route behind MLflow's own UI takes.
const LARGEST_UPLOAD: u64 = 10 << 20;

pub(super) struct Folder {
    root: PathBuf,
    /// `None` for a trace's artifacts, which cannot be listed.
    run_id: Option<String>,
    is_shared: OnceCell<bool>,
}

impl Folder {
    pub fn new(root: PathBuf, run_id: Option<&str>) -> Folder {
        Folder { root, run_id: run_id.map(str::to_owned), is_shared: OnceCell::new() }
    }

    pub async fn upload(&self, client: &Client, name: &str, content: &Content) -> Result<()> {
        if *self.is_shared.get_or_try_init(|| self.probe(client)).await? {
            let to = self.root.join(name);
            return Ok(write(content, &to).await.map_err(StoreError::writing(&to))?);
        }
        if content.size() > LARGEST_UPLOAD {
            return Err(Error::Refused(format!(
                "the server keeps artifacts in {}, which this machine does not share, and {name} is \
                 over the 10 MB that it takes itself. Mount that folder, or start the server with \
                 `--serve-artifacts` and use a new experiment",
                self.root.display()
            )));
        }
        // The route refuses an empty body.
        let line_break = Content::Bytes(b"\n".into());
        let content = if content.size() == 0 { &line_break } else { content };
        let url = self.address(client, "ajax-api/2.0/mlflow/upload-artifact", name);
        content.send(client, Call::new(Method::POST, url)).await
    }

    pub async fn download(&self, client: &Client, name: &str, to: &Path) -> Result<()> {
        client.save(Call::new(Method::GET, self.address(client, "get-artifact", name)), to).await
    }

    /// Whether the server sees what is written here. If not, a plain copy would be silently lost.
    async fn probe(&self, client: &Client) -> Result<bool> {
        let Some(run_id) = &self.run_id else { return Ok(true) };
        let name = format!("probe-{}", new_id());
        let path = self.root.join(&name);
        let made: Vec<_> = self.root.ancestors().take_while(|above| !above.exists()).collect();
        let mut listing = Ok(Json::Null);
        if write(&Content::Bytes(Vec::new()), &path).await.is_ok() {
            listing = client.get("artifacts/list", &[("run_id", run_id)]).await;
            fs::remove_file(&path).await.map_err(StoreError::writing(&path))?;
        }
        let files = listing.as_ref().ok().and_then(|listing| listing["files"].as_array());
        let is_shared = files.is_some_and(|files| files.iter().any(|file| file["path"] == name));
        if !is_shared {
            made.iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
        }
        Ok(listing.map(|_| is_shared)?)
    }

    fn address(&self, client: &Client, route: &str, name: &str) -> Url {
        let mut url = client.server.url(route);
        let run_id = self.run_id.as_deref().unwrap_or_default();
        url.query_pairs_mut().extend_pairs([("run_uuid", run_id), ("path", name)]);
        url
    }
}

async fn write(content: &Content, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to)).await?;
    match content {
        Content::File { path, .. } => fs::copy(path, to).await.map(drop),
        Content::Bytes(bytes) => fs::write(to, bytes).await,
    }
}
