//! Files in S3, Azure Blob Storage and Google Cloud Storage, streamed in both directions.
//!
//! Credentials come from an [`Env`] and the files that it points to. With none, requests are
//! anonymous: a machine's metadata service is asked only under `EVALPIPE_CLOUD_IDENTITY=true`.

mod address;
mod clouds;

use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Env, excerpt};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::buffered::BufWriter;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use self::address::Address;

pub use self::address::is_object_url;

/// With [`PARTS_AT_ONCE`], this bounds an upload's memory. Stores take 10,000 parts.
const PART: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 3;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address, the credentials or their permissions.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unreachable(String),
    /// The file on this machine.
    #[error(transparent)]
    Local(#[from] std::io::Error),
}

/// An object, or a folder of them. Names are relative to it, and the empty name is itself.
#[derive(Clone)]
pub struct Location {
    store: Arc<dyn ObjectStore>,
    address: Address,
    remedy: &'static str,
    env: Env,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub name: String,
    pub size: u64,
}

impl Location {
    /// Takes `s3://BUCKET/KEY`, `gs://BUCKET/KEY`, `az://CONTAINER/KEY`, and `wasbs://` or
    /// `abfss://CONTAINER@ACCOUNT.HOST/KEY`. The key is taken as written. Nothing is sent yet.
    pub fn open(url: &str, env: &Env) -> Result<Location> {
        let address = Address::parse(url)?;
        #[allow(deprecated, reason = "aws-lc, the other provider, takes minutes to compile")]
        // An error means that a provider is installed already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (store, remedy) = clouds::connect(&address, env).map_err(|cause| {
            Error::Refused(format!("cannot use {}: {}", address.url(""), env.redact(&cause)))
        })?;
        Ok(Location { store, address, remedy, env: env.clone() })
    }

    /// Replaces the object in one step, once all of the content has been sent.
    pub async fn upload(&self, name: &str, mut content: impl AsyncRead + Unpin) -> Result<()> {
        let writer = BufWriter::with_capacity(self.store.clone(), self.key(name)?, PART);
        let mut writer = writer.with_max_concurrency(PARTS_AT_ONCE);
        let written = async {
            loop {
                let mut piece = Vec::with_capacity(1 << 20);
                if content.read_buf(&mut piece).await? == 0 {
                    return Ok(());
                }
                writer.put(piece.into()).await.map_err(|cause| self.failed(name, &cause))?;
            }
        };
        if let Err(error) = written.await {
            // At worst, uploaded parts are left behind.
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.map_err(|error| match error.downcast() {
            Ok(cause) => self.failed(name, &cause),
            Err(other) => Error::Local(other),
        })
    }

    pub async fn upload_file(&self, name: &str, path: &Path) -> Result<()> {
        self.upload(name, tokio::fs::File::open(path).await?).await
    }

    pub async fn download(&self, name: &str, to: &Path) -> Result<()> {
        let mut pieces = self.read(name).await?;
        let mut file = tokio::fs::File::create(to).await?;
        while let Some(piece) = pieces.try_next().await? {
            file.write_all(&piece).await?;
        }
        Ok(file.flush().await?)
    }

    /// The object's content, in pieces as they arrive.
    pub async fn read(&self, name: &str) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let found = self.store.get(&self.key(name)?).await;
        let pieces = found.map_err(|cause| self.failed(name, &cause))?.into_stream();
        let (store, name) = (self.clone(), name.to_owned());
        Ok(Box::pin(pieces.map_ok(Vec::from).map_err(move |cause| store.failed(&name, &cause))))
    }

    pub async fn size(&self, name: &str) -> Result<u64> {
        let found = self.store.head(&self.key(name)?).await;
        Ok(found.map_err(|cause| self.failed(name, &cause))?.size)
    }

    /// Every object under this folder, or only those directly in it, in order of name.
    pub async fn list(&self, is_deep: bool) -> Result<Vec<Object>> {
        let folder = self.key("")?;
        let object = |found: object_store::ObjectMeta| {
            let name = found.location.as_ref().strip_prefix(folder.as_ref()).unwrap_or_default();
            Object { name: name.trim_start_matches('/').to_owned(), size: found.size }
        };
        let listing = match is_deep {
            true => self.store.list(Some(&folder)).try_collect().await,
            false => self.store.list_with_delimiter(Some(&folder)).await.map(|found| found.objects),
        };
        let listing = listing.map_err(|cause| self.failed("", &cause))?;
        let mut objects: Vec<_> = listing.into_iter().map(object).collect();
        objects.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(objects)
    }

    fn key(&self, name: &str) -> Result<Key> {
        Key::parse(self.address.key(name)).map_err(|cause| {
            Error::Refused(format!("{} is no object's name: {cause}", self.address.url(name)))
        })
    }

    fn failed(&self, name: &str, cause: &object_store::Error) -> Error {
        let url = self.address.url(name);
        let chain = || std::iter::successors(Some(cause as &dyn std::error::Error), |e| e.source());
        // The outer messages quote the request's address, which may hold a signature.
        let root = chain().last().map(ToString::to_string).unwrap_or_default();
        let between = |open, close| Some(root.split_once(open)?.1.split_once(close)?.0);
        let said = between("<Code>", "</Code>").unwrap_or(&root);
        let said = excerpt(&self.env.redact(said), 300);
        let transport = chain().find_map(|link| link.downcast_ref::<HttpError>());
        let is_passing = transport.is_some_and(|error| error.kind() != HttpErrorKind::Decode)
            || ["status code: 5", "status code: 429"].iter().any(|mark| root.contains(mark));
        match cause {
            object_store::Error::NotFound { .. } => {
                Error::NotFound(format!("there is no {url} ({said})"))
            }
            object_store::Error::InvalidPath { .. } => Error::Refused(format!(
                "cannot list {url} ({said}). Rename that object, or name a narrower folder"
            )),
            _ if is_passing => Error::Unreachable(format!("cannot reach {url}: {said}")),
            _ => Error::Refused(format!("{url} was refused ({said}). {}", self.remedy)),
        }
    }
}

impl From<Error> for evalpipe_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Unreachable(message) => Self::Unreachable(message),
            Error::Local(cause) => cause.into(),
            Error::Refused(message) | Error::NotFound(message) => Self::Input(message),
        }
    }
}
