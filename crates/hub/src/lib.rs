//! Models and datasets from the Hugging Face hub, kept in the cache that its own libraries use.
//!
//! The cache has a folder per repository. In it `refs/` maps a branch to a commit, `blobs/` holds the
//! files by content, `snapshots/COMMIT/` links to them by name, and `.no_exist/COMMIT/` marks the
//! files that the model lacks.

mod client;
mod dataset;
mod download;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use evalpipe_core::{Env, digest};

use self::client::{Client, Failure, Remote};

pub use self::dataset::DatasetFile;

/// The file that a model is fetched for, and which comes last.
pub const WEIGHTS: &str = "model.safetensors";

/// How far the download of one file has come, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    /// The model's name and the file's, such as `FacebookAI/roberta-base/model.safetensors`.
    pub file: String,
    pub done: u64,
    /// 0 if the server does not say.
    pub total: u64,
}

type Progress = Arc<dyn Fn(Download) + Send + Sync>;

/// The hub, and the cache in front of it.
#[derive(Clone)]
pub struct Hub {
    cache: Option<PathBuf>,
    client: Arc<Client>,
    progress: Progress,
}

/// One commit of one model.
pub struct Snapshot {
    hub: Hub,
    name: String,
    pub repository: PathBuf,
    pub commit: String,
    /// Why the hub could not be asked about a file that the cache knows nothing of.
    pub unreachable: Option<String>,
}

impl Hub {
    pub fn new(env: &Env, progress: Progress) -> Hub {
        Hub::open(env, progress, false)
    }

    pub fn for_datasets(env: &Env, progress: Progress) -> Hub {
        Hub::open(env, progress, true)
    }

    fn open(env: &Env, progress: Progress, is_for_data: bool) -> Hub {
        let user = env.get("HOME").or(env.get("USERPROFILE")).map(Path::new);
        let path = |name| {
            let path = Path::new(env.get(name)?);
            let in_home = path.strip_prefix("~").ok().zip(user).map(|(rest, user)| user.join(rest));
            Some(in_home.unwrap_or_else(|| path.to_owned()))
        };
        let caches = path("XDG_CACHE_HOME").or(user.map(|user| user.join(".cache")));
        let home = path("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).or(in_home("hub"));
        let client = Client::new(env, path("HF_TOKEN_PATH").or(in_home("token")), is_for_data);
        Hub { cache, client: Arc::new(client), progress }
    }

    /// A cache that has a model's weights has all its files, since they come last.
    pub fn would_download(&self, name: &str, revision: &str) -> bool {
        let lacks_weights = |repository: PathBuf| {
            let commit = known_commit(&repository, revision);
            !repository.join("snapshots").join(commit).join(WEIGHTS).is_file()
        };
        !self.client.offline && self.repository(name).is_some_and(lacks_weights)
    }

    fn repository(&self, name: &str) -> Option<PathBuf> {
        Some(self.cache.as_ref()?.join(format!("models--{}", name.replace('/', "--"))))
    }

    /// A revision that the cache knows is never looked up again, so scores stay comparable.
    pub async fn snapshot(&self, name: &str, revision: &str) -> Result<Snapshot, String> {
        let repository =
            self.repository(name).ok_or("there is no folder to keep it in. Set HF_HOME")?;
        let mut commit = known_commit(&repository, revision);
        if !is_commit(&commit) || !repository.join("snapshots").join(&commit).is_dir() {
            let remote = self.client.describe(name, revision, "config.json").await;
            let remote = remote.map_err(|failure| match self.client.explain(&failure) {
                problem if revision != "main" => format!("{problem}. The revision is `{revision}`"),
                problem if name.contains('/') => problem,
                problem => format!(
                    "{problem}. A name on the hub starts with its owner's, as in `sentence-transformers/all-MiniLM-L6-v2`"
                ),
            })?;
            commit = remote.commit.filter(|commit| is_commit(commit)).ok_or(
                "the server did not name a commit, so it is no model hub. Check HF_ENDPOINT",
            )?;
            if commit != revision {
                let reference = repository.join("refs").join(revision);
                write(&reference, &commit).map_err(|error| unwritable(&reference, &error))?;
            }
        }
        let name = name.to_owned();
        Ok(Snapshot { hub: self.clone(), name, repository, commit, unreachable: None })
    }
}

impl Snapshot {
    pub async fn find(&mut self, file: &str) -> Result<Option<PathBuf>, String> {
        let folder = self.repository.join("snapshots").join(&self.commit);
        let path = folder.join(file);
        let absent = self.repository.join(".no_exist").join(&self.commit).join(file);
        if path.is_file() {
            return Ok(Some(path));
        }
        if absent.exists() || self.unreachable.is_some() {
            return Ok(None);
        }
        let client = &self.hub.client;
        match client.describe(&self.name, &self.commit, file).await {
            Ok(remote) => self.fetch(file, &remote, &path).await.map(|()| Some(path)),
            Err(Failure::NotFound) => {
                // Only saves a request next time, and the cache may be read-only. A mirror that
                // lacks the weights may get them yet.
                let _ = (file != WEIGHTS).then(|| write(&absent, ""));
                Ok(None)
            }
            // Another library filled this cache, and left no mark for the optional files.
            Err(failure) if folder.join(WEIGHTS).is_file() => {
                self.unreachable = Some(client.explain(&failure));
                Ok(None)
            }
            Err(failure) => Err(client.explain(&failure)),
        }
    }

    async fn fetch(&self, file: &str, remote: &Remote, path: &Path) -> Result<(), String> {
        let is_name = |tag: &String| tag.chars().all(|c| c.is_ascii_alphanumeric());
        let tag = remote.tag.clone().filter(|tag| !tag.is_empty() && is_name(tag));
        let tag = tag.unwrap_or_else(|| digest(format!("{}/{file}", self.commit).as_bytes()));
        let blob = self.repository.join("blobs").join(&tag);
        let folder = self.repository.file_name().unwrap_or_default();
        let lock =
            self.repository.with_file_name(".locks").join(folder).join(format!("{tag}.lock"));
        let _lock = download::lock(&lock).await.map_err(|error| unwritable(&lock, &error))?;
        if path.is_file() {
            return Ok(());
        }
        if !blob.is_file() {
            let file = format!("{}/{file}", self.name);
            let total = remote.size.unwrap_or(0);
            let report = |done| (self.hub.progress)(Download { file: file.clone(), done, total });
            download::download(&self.hub.client, remote, &blob, &report)
                .await
                .map_err(|problem| format!("the download of {file} failed: {problem}"))?;
        }
        let up = "../".repeat(2 + file.matches('/').count());
        link(&blob, &format!("{up}blobs/{tag}"), path).map_err(|error| unwritable(path, &error))
    }
}

/// Whether a name is safe both in a URL and below a folder.
pub fn is_plain_path(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    name.split('/')
        .all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(is_plain))
}

/// What the cache says that a revision stands for, or else the revision itself.
fn known_commit(repository: &Path, revision: &str) -> String {
    let known = fs::read_to_string(repository.join("refs").join(revision));
    known.as_deref().unwrap_or(revision).trim().to_owned()
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit())
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn write(path: &Path, content: &str) -> io::Result<()> {
    make_parent(path)?;
    fs::write(path, content)
}

/// Where there are no symbolic links the blob itself moves, as with Hugging Face's own libraries.
fn link(blob: &Path, relative: &str, path: &Path) -> io::Result<()> {
    make_parent(path)?;
    #[cfg(unix)]
    let _ = std::os::unix::fs::symlink(relative, path);
    #[cfg(not(unix))]
    let _ = relative;
    if path.is_file() { Ok(()) } else { fs::rename(blob, path) }
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!(
        "cannot write {} ({error}). Make room, or set HF_HOME to another folder",
        path.display()
    )
}
