//! Reading a git repository. Nothing here changes its files, index or refs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use evalpipe_core::digest;
use evalpipe_store::Commit;

/// A larger file is told from another by its size alone, so that no run waits to read it.
const LARGEST_DIGESTED: u64 = 4 << 20;
const MOST_UNCOMMITTED: usize = 200;

/// The git repository that a project lies in.
#[derive(Clone)]
pub struct Repository {
    pub root: PathBuf,
}

impl Repository {
    /// The one that holds `folder`.
    pub fn around(folder: &Path) -> Option<Repository> {
        let folder = Path::new(".").join(folder).canonicalize().ok()?;
        let root = folder.ancestors().find(|above| above.join(".git").exists())?;
        Some(Repository { root: root.to_owned() })
    }

    /// The tracked files that differ from the last commit, each with [`file_version`].
    pub fn uncommitted(&self) -> BTreeMap<String, String> {
        let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no"];
        let listed = self.read(&[&status[..], &["--ignore-submodules"]].concat());
        let listed = listed.unwrap_or_default();
        let names = listed.split_terminator('\0').filter_map(|entry| entry.get(3..));
        let versioned = |name: &str| (name.to_owned(), file_version(&self.root.join(name)));
        names.take(MOST_UNCOMMITTED).map(versioned).collect()
    }

    /// The commits that lead from `from` to `to`, oldest first. A merge stands for all that it
    /// brought. `None` if the repository lacks either, as a shallow clone may.
    pub fn between(&self, from: &str, to: &str) -> Option<Vec<Commit>> {
        let range = format!("{}..{}", as_hash(from)?, as_hash(to)?);
        let log = self.read(&[
            "log",
            "--first-parent",
            "-m",
            "--reverse",
            "--no-renames",
            "--no-show-signature",
            "--name-only",
            "-z",
            "--format=%x01%H%x00%s",
            &range,
            "--",
        ])?;
        let commit = |record: &str| {
            let mut fields = record.split('\0');
            let (hash, subject) = (fields.next()?.to_owned(), fields.next()?.to_owned());
            let files = fields.map(|name| name.trim_start_matches('\n'));
            let files = files.filter(|name| !name.is_empty()).map(str::to_owned).collect();
            Some(Commit { hash, subject, files, more_files: 0 })
        };
        Some(log.split('\u{1}').filter_map(commit).collect())
    }

    pub(crate) fn has(&self, hash: &str) -> bool {
        as_hash(hash).is_some_and(|hash| {
            self.read(&["cat-file", "-e", &format!("{hash}^{{commit}}")]).is_some()
        })
    }

    pub(crate) fn tracks(&self, hash: &str, file: &Path) -> bool {
        let file = file.to_string_lossy().replace('\\', "/");
        self.read(&["cat-file", "-e", &format!("{hash}:./{file}")]).is_some()
    }

    /// The last commit that both have in their history.
    pub(crate) fn fork(&self, first: &str, second: &str) -> Option<String> {
        Some(self.read(&["merge-base", as_hash(first)?, as_hash(second)?])?.trim().to_owned())
    }

    pub(crate) fn parents(&self, hash: &str) -> Vec<String> {
        let listed = self.read(&["rev-parse", &format!("{hash}^@")]).unwrap_or_default();
        listed.lines().map(str::to_owned).collect()
    }

    /// The files and whole folders that no commit holds, ignored ones too, and the submodules.
    pub(crate) fn untracked(&self) -> Vec<String> {
        let others = self.read(&["ls-files", "-z", "--others", "--directory"]).unwrap_or_default();
        let modules = self
            .read(&["config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$"])
            .unwrap_or_default();
        let modules =
            modules.split_terminator('\0').filter_map(|entry| Some(entry.split_once('\n')?.1));
        others
            .split_terminator('\0')
            .chain(modules)
            .map(|name| name.trim_end_matches('/').to_owned())
            .collect()
    }

    /// Writes a commit's files into `folder`, through an index of its own. Says whether that worked.
    pub(crate) fn write_tree(&self, hash: &str, index: &Path, folder: &Path) -> bool {
        let prefix = format!("--prefix={}/", folder.display());
        let steps = [&["read-tree", hash][..], &["checkout-index", "--all", &prefix]];
        steps.into_iter().all(|arguments| {
            let output = self.git().args(arguments).env("GIT_INDEX_FILE", index).output();
            output.is_ok_and(|output| output.status.success())
        })
    }

    fn read(&self, arguments: &[&str]) -> Option<String> {
        let output = self.git().args(arguments).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        // Without this, even `status` writes the index.
        git.arg("--no-optional-locks").current_dir(&self.root).stdin(Stdio::null());
        git
    }
}

/// Changes with a file's content. Empty if there is no such file.
pub(crate) fn file_version(file: &Path) -> String {
    match file.metadata() {
        Ok(about) if about.len() > LARGEST_DIGESTED => format!("{} bytes", about.len()),
        _ => std::fs::read(file).map(|content| digest(&content)).unwrap_or_default(),
    }
}

/// A run may come from a server, so what it calls a commit must not reach git as an option.
fn as_hash(text: &str) -> Option<&str> {
    (text.len() >= 7 && text.chars().all(|c| c.is_ascii_hexdigit())).then_some(text)
}
