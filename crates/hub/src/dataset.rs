//! The files that `hf://datasets/OWNER/NAME[@REVISION]/FILE` names. `FILE` may be a glob.

use std::path::PathBuf;

use evalpipe_core::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Url};
use serde::Deserialize;

use crate::client::{Failure, RETRIES};
use crate::{Hub, Snapshot, is_commit, is_plain_path, known_commit, unwritable, write};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// One file, once it is in the cache.
pub struct DatasetFile {
    /// Its own `hf://` address.
    pub url: String,
    pub path: PathBuf,
}

struct Address<'a> {
    /// All that comes before the file.
    root: &'a str,
    name: &'a str,
    revision: String,
    file: &'a str,
}

/// What the hub says of one revision.
#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl<'a> Address<'a> {
    fn parse(url: &'a str) -> Option<Address<'a>> {
        let path = url.strip_prefix("hf://datasets/")?;
        let owner = path.find('/')?;
        let (name, rest) = path.split_at(owner + 1 + path[owner + 1..].find(['/', '@'])?);
        let (revision, file) = match rest.strip_prefix('@') {
            // The hub's own references have slashes in them, as in `refs/pr/3`.
            Some(rest) => {
                let parts = if rest.starts_with("refs/") { 3 } else { 1 };
                let (end, _) = rest.match_indices('/').nth(parts - 1)?;
                (
                    rest[..end].replace("%2F", "/").replace("~parquet", "refs/convert/parquet"),
                    &rest[end + 1..],
                )
            }
            None => ("main".to_owned(), &rest[1..]),
        };
        let root = &url[..url.len() - file.len()];
        (is_plain_path(name) && is_plain_path(&revision) && is_below(file)).then_some(Address {
            root,
            name,
            revision,
            file,
        })
    }
}

/// Whether a name stays below the folder that it is joined to.
fn is_below(file: &str) -> bool {
    file.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']))
}

impl Hub {
    /// A branch is looked up each time, since a dataset grows. The cache answers for a commit, and
    /// under `HF_HUB_OFFLINE`.
    pub async fn dataset_files(&self, url: &str) -> Result<Vec<DatasetFile>> {
        let fault = |message: &str| Error::Input(format!("{url}: {message}"));
        let failed = |failure: Failure| {
            let message = format!("{url}: {}", self.client.explain(&failure));
            if matches!(failure, Failure::Busy(..) | Failure::Network(_)) {
                Error::Unreachable(message)
            } else {
                Error::Input(message)
            }
        };
        let address = Address::parse(url).ok_or_else(|| {
            fault("write a file on the hub as hf://datasets/OWNER/NAME/FILE, or NAME@REVISION/FILE")
        })?;
        let cache = self
            .cache
            .as_ref()
            .ok_or_else(|| fault("there is no folder to keep it in. Set HF_HOME"))?;
        let repository = cache.join(format!("datasets--{}", address.name.replace('/', "--")));
        let name = format!("datasets/{}", address.name);
        let describe = async |revision: &str, file: &str| {
            self.client
                .describe(&name, revision, &utf8_percent_encode(file, ESCAPED).to_string())
                .await
                .map_err(failed)
        };

        let known = known_commit(&repository, &address.revision);
        let is_settled = self.client.offline || is_commit(&address.revision);
        let (commit, files) = if address.file.contains(['*', '?', '[']) {
            let saved = |commit: &str| repository.join(".listings").join(format!("{commit}.json"));
            let text = match std::fs::read_to_string(saved(&known)) {
                Ok(text) if is_settled => text,
                _ => self.listing(&name, &address.revision).await.map_err(failed)?,
            };
            let listing = serde_json::from_str(&text)
                .ok()
                .filter(|listing: &Listing| is_commit(&listing.sha));
            let listing = listing.ok_or_else(|| {
                fault("the server did not list the files, so it is no hub. Check HF_ENDPOINT")
            })?;
            // It is needed only offline, and the cache may be read-only.
            let _ = write(&saved(&listing.sha), &text);
            (
                listing.sha,
                matching(address.file, listing.siblings).map_err(|message| fault(&message))?,
            )
        } else if is_settled {
            (known.clone(), vec![address.file.to_owned()])
        } else {
            let commit = describe(&address.revision, address.file)
                .await?
                .commit
                .filter(|commit| is_commit(commit));
            let commit = commit.ok_or_else(|| {
                fault("the server did not name a commit, so it is no hub. Check HF_ENDPOINT")
            })?;
            (commit, vec![address.file.to_owned()])
        };

        let snapshot = Snapshot {
            hub: self.clone(),
            name: address.name.to_owned(),
            repository,
            commit,
            unreachable: None,
        };
        let mut found = Vec::new();
        for file in files {
            let path = snapshot.repository.join("snapshots").join(&snapshot.commit).join(&file);
            if !path.is_file() {
                let remote = describe(&snapshot.commit, &file).await?;
                snapshot.fetch(&file, &remote, &path).await.map_err(Error::Unreachable)?;
            }
            found.push(DatasetFile { url: format!("{}{file}", address.root), path });
        }
        if snapshot.commit != known {
            let reference = snapshot.repository.join("refs").join(&address.revision);
            write(&reference, &snapshot.commit)
                .map_err(|error| Error::Internal(unwritable(&reference, &error)))?;
            tracing::info!("{url} is at commit {}", snapshot.commit);
        }
        Ok(found)
    }

    async fn listing(&self, name: &str, revision: &str) -> Result<String, Failure> {
        let url = format!(
            "{}/api/{name}/revision/{}",
            self.client.endpoint,
            revision.replace('/', "%2F")
        );
        let url = Url::parse(&url)
            .map_err(|error| Failure::Network(format!("HF_ENDPOINT is not a URL: {error}")))?;
        let attempt = || async {
            Ok::<_, Failure>(self.client.send(Method::GET, &url, 0).await?.text().await?)
        };
        RETRIES.run(attempt, |failure: &Failure, _| failure.retry()).await
    }
}

/// The names that a glob matches, in order. As on a disk, a file with that very name wins.
fn matching(glob: &str, files: Vec<Sibling>) -> Result<Vec<String>, String> {
    let mut names =
        Vec::from_iter(files.into_iter().map(|file| file.rfilename).filter(|name| is_below(name)));
    if names.iter().any(|name| name == glob) {
        return Ok(vec![glob.to_owned()]);
    }
    let pattern =
        glob::Pattern::new(glob).map_err(|error| format!("is not a valid glob: {}", error.msg))?;
    let options = glob::MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        case_sensitive: true,
    };
    names.retain(|name| pattern.matches_with(name, options));
    names.sort();
    if names.is_empty() { Err("no file matches this glob".to_owned()) } else { Ok(names) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_name_a_revision_and_a_file() {
        let cases = [
            ("o/n/data/a b.csv", Some(("main", "data/a b.csv"))),
            ("o/n@v1.0/a.csv", Some(("v1.0", "a.csv"))),
            ("o/n@refs/pr/3/a/b.csv", Some(("refs/pr/3", "a/b.csv"))),
            ("o/n@refs%2Fpr%2F3/a.csv", Some(("refs/pr/3", "a.csv"))),
            ("o/n@~parquet/*/test/*.parquet", Some(("refs/convert/parquet", "*/test/*.parquet"))),
            ("o/n", None),
            ("o/n/", None),
            ("o/n/../../a.csv", None),
            ("o/n@../a.csv", None),
        ];
        for (path, expected) in cases {
            let url = format!("hf://datasets/{path}");
            let found = Address::parse(&url);
            assert_eq!(
                found.as_ref().map(|address| (address.revision.as_str(), address.file)),
                expected,
                "{path}"
            );
            assert!(found.is_none_or(|address| address.name == "o/n"));
        }
    }
}
