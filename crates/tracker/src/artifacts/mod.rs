//! A run's files, wherever its `artifact_uri` says that they go.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use evalpipe_store::Error as StoreError;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder, Response, Url};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::Info;
use crate::client::{Call, Client, Failure};
use crate::server::{Kind, decoded, under};
use crate::{Error, Result};

const PIECE: usize = 256 << 10;

pub(crate) enum Content {
    File { path: PathBuf, size: u64 },
    Bytes(Vec<u8>),
}

pub(crate) struct Artifacts<'a> {
    client: &'a Client,
    root: Root,
}

enum Root {
    /// MLflow's proxy, or any other store that takes a plain PUT.
    Http(Url),
    Folder(PathBuf),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Content::File { size, .. } => *size,
            Content::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Makes a part of the content the request's body. A file is read as it is sent.
    fn fill(&self, request: RequestBuilder, part: Range<u64>) -> Result<RequestBuilder> {
        let length = part.end - part.start;
        let body = match self {
            Content::Bytes(bytes) => bytes[part.start as usize..part.end as usize].to_vec().into(),
            Content::File { path, .. } => {
                let mut file = File::open(path).map_err(StoreError::reading(path))?;
                file.seek(SeekFrom::Start(part.start)).map_err(StoreError::reading(path))?;
                let reader = tokio::fs::File::from_std(file).take(length);
                Body::wrap_stream(futures::stream::try_unfold(reader, |mut reader| async {
                    let mut piece = Vec::with_capacity(PIECE);
                    let read = reader.read_buf(&mut piece).await?;
                    Ok::<_, std::io::Error>((read > 0).then_some((piece, reader)))
                }))
            }
        };
        Ok(request.header(CONTENT_LENGTH, length).body(body))
    }
}

impl<'a> Artifacts<'a> {
    pub fn of_run(client: &'a Client, run: &Info) -> Result<Self> {
        Artifacts::at(client, &run.artifact_uri)
    }

    pub fn at(client: &'a Client, uri: &str) -> Result<Self> {
        let unsupported = |kind: &str| {
            Error::Refused(format!(
                "the server keeps this run's artifacts at a `{kind}` address, which evalpipe cannot \
                 write to. Start it with `--serve-artifacts` and use a new experiment"
            ))
        };
        // One letter is a Windows drive.
        let root = match Url::parse(uri).ok().filter(|url| url.scheme().len() > 1) {
            None => Root::Folder(uri.into()),
            Some(url) => match url.scheme() {
                "mlflow-artifacts" => Root::Http(proxy_address(client, &url)),
                "http" | "https" => Root::Http(url),
                "file" => Root::Folder(url.to_file_path().map_err(|()| unsupported("file"))?),
                other => return Err(unsupported(other)),
            },
        };
        Ok(Artifacts { client, root })
    }

    pub async fn upload(&self, name: &str, content: &Content) -> Result<()> {
        let name = &self.flattened(name);
        match &self.root {
            Root::Http(root) => Ok(put(self.client, under(root, name), content).await?),
            Root::Folder(root) => copy(content, &root.join(name)).await,
        }
    }

    pub async fn download(&self, name: &str, to: &Path) -> Result<()> {
        match &self.root {
            Root::Http(root) => {
                let response = self.client.send(Call::new(Method::GET, under(root, name))).await?;
                save(self.client, response, to).await
            }
            Root::Folder(root) => {
                let from = root.join(name);
                tokio::fs::copy(&from, to).await.map_err(StoreError::reading(&from))?;
                Ok(())
            }
        }
    }

    /// GitLab has no folders.
    fn flattened(&self, name: &str) -> String {
        match self.client.server.kind {
            Kind::GitLab => name.replace(['/', ' '], "_"),
            _ => name.to_owned(),
        }
    }
}

/// `mlflow-artifacts:/ROOT` is on the tracking server, and `mlflow-artifacts://HOST/ROOT` on another.
fn proxy_address(client: &Client, uri: &Url) -> Url {
    let mut base = client.server.url("api/2.0/mlflow-artifacts/artifacts");
    if let Some(host) = uri.host_str().filter(|host| !host.is_empty()) {
        let _http_takes_both = (base.set_host(Some(host)), base.set_port(uri.port()));
    }
    under(&base, &decoded(uri.path()))
}

async fn put(client: &Client, url: Url, content: &Content) -> Result<(), Failure> {
    let fill = |request: RequestBuilder| {
        content.fill(request.header(CONTENT_TYPE, "application/octet-stream"), 0..content.size())
    };
    let call = Call { fill: &fill, bytes: content.size(), ..Call::new(Method::PUT, url) };
    let mut response = client.send(call).await?;
    // A connection is used again only once its answer has been read.
    while client.next_chunk(&mut response).await?.is_some() {}
    Ok(())
}

async fn copy(content: &Content, to: &Path) -> Result<()> {
    let write = async {
        tokio::fs::create_dir_all(to.parent().unwrap_or(to)).await?;
        match content {
            Content::File { path, .. } => tokio::fs::copy(path, to).await.map(drop),
            Content::Bytes(bytes) => tokio::fs::write(to, bytes).await,
        }
    };
    write.await.map_err(|cause| {
        Error::Refused(format!(
            "the server keeps artifacts in a folder, and {} cannot be written here: {cause}. Mount \
             it, or start the server with `--serve-artifacts` and use a new experiment",
            to.display()
        ))
    })
}

async fn save(client: &Client, mut response: Response, to: &Path) -> Result<()> {
    let mut file = tokio::fs::File::create(to).await.map_err(StoreError::writing(to))?;
    while let Some(chunk) = client.next_chunk(&mut response).await? {
        file.write_all(chunk.as_ref()).await.map_err(StoreError::writing(to))?;
    }
    Ok(file.flush().await.map_err(StoreError::writing(to))?)
}
