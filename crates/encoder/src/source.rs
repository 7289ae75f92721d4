//! Where a model's files are: in a folder, or on the hub.

use std::fs::File;
use std::path::{Path, PathBuf};

use evalpipe_hub::{Hub, Snapshot, is_plain_path};
use serde_json::Value as Json;

pub(crate) use evalpipe_hub::WEIGHTS;

/// A metric's `model` and `revision` options, which may yet turn out to name a hosted model.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub named: Option<String>,
    pub revision: Option<String>,
    pub default: &'static str,
    /// What a relative path starts from.
    pub base: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Folder(PathBuf),
    Hub { name: String, revision: String },
}

impl Choice {
    pub fn name(&self) -> &str {
        self.named.as_deref().unwrap_or(self.default)
    }

    pub fn source(&self) -> Result<Source, String> {
        let name = self.name();
        let path = self.base.join(name);
        if self.named.is_some() && !name.is_empty() && path.is_dir() {
            return match self.revision {
                Some(_) => Err("a folder has no revisions. Remove `revision`".into()),
                None => Ok(Source::Folder(path.canonicalize().unwrap_or(path))),
            };
        }
        if !is_plain_path(name) || name.matches('/').count() > 1 || path.is_file() {
            return Err(format!(
                "{} is not a folder. Give the folder that holds config.json and {WEIGHTS}, or a \
                 name on the hub such as `sentence-transformers/all-MiniLM-L6-v2`",
                path.display()
            ));
        }
        let revision = self.revision.as_deref().unwrap_or("main");
        if !is_plain_path(revision) {
            return Err(format!("`{revision}` is no revision. Give a branch, a tag or a commit"));
        }
        Ok(Source::Hub { name: name.to_owned(), revision: revision.to_owned() })
    }
}

pub(crate) enum Files {
    /// With the files that were used so far, which together identify the model.
    Folder {
        path: PathBuf,
        used: Vec<PathBuf>,
    },
    Hub(Snapshot),
}

impl Files {
    pub async fn open(source: &Source, hub: &Hub) -> Result<Files, String> {
        Ok(match source {
            Source::Folder(path) => Files::Folder { path: path.clone(), used: Vec::new() },
            Source::Hub { name, revision } => Files::Hub(hub.snapshot(name, revision).await?),
        })
    }

    /// The file's place on disk, after a download if need be. `None` if the model has no such file.
    pub async fn find(&mut self, name: &str) -> Result<Option<PathBuf>, String> {
        match self {
            _ if !is_plain_path(name) => Ok(None),
            Files::Hub(snapshot) => snapshot.find(name).await,
            Files::Folder { path, used } => {
                let file = Some(path.join(name)).filter(|file| file.is_file());
                used.extend(file.clone());
                Ok(file)
            }
        }
    }

    pub async fn text(&mut self, name: &str) -> Result<Option<String>, String> {
        let Some(path) = self.find(name).await? else { return Ok(None) };
        let text = tokio::fs::read_to_string(path).await;
        let text = text.map_err(|error| self.damaged(name, error))?;
        Ok(Some(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)))
    }

    pub async fn json(&mut self, name: &str) -> Result<Option<Json>, String> {
        let text = self.text(name).await?;
        let json = text.map(|text| serde_json::from_str(&text)).transpose();
        json.map_err(|error| self.damaged(name, error))
    }

    /// The message for a file that is needed and was not found.
    pub fn lacks(&self, what: &str, remedy: &str) -> String {
        match self {
            Files::Hub(Snapshot { unreachable: Some(cause), .. }) => cause.clone(),
            _ => format!("it has no {what}. {remedy}"),
        }
    }

    pub fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> String {
        format!("{name} is damaged ({cause}). {}", self.repair())
    }

    pub fn repair(&self) -> String {
        match self {
            Files::Folder { path, .. } => format!("Copy the model to {} again", path.display()),
            Files::Hub(snapshot) => {
                format!("Delete {} to download the model again", snapshot.repository.display())
            }
        }
    }

    /// The commit, or a digest of the files used: a folder may move, and its files may change.
    pub fn revision(&self) -> Result<String, String> {
        let used = match self {
            Files::Hub(snapshot) => return Ok(snapshot.commit.clone()),
            Files::Folder { used, .. } => used,
        };
        let mut hasher = blake3::Hasher::new();
        let mut absorb = |path: &Path| hasher.update_reader(File::open(path)?).map(drop);
        for path in used {
            absorb(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        }
        Ok(hasher.finalize().to_hex()[..16].to_owned())
    }
}
