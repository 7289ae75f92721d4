//! The project's folder. A browser can name no file outside it, and no hidden one such as `.env`.

use std::path::{Component, Path, PathBuf};

use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Result};

const DEEPEST: usize = 4;
const MOST_ENTRIES: usize = 20_000;
const PASSED_OVER: [&str; 4] = ["node_modules", "target", "venv", "__pycache__"];
const DATA: [&str; 11] =
    ["jsonl", "ndjson", "json", "yaml", "yml", "csv", "tsv", "xlsx", "xls", "ods", "parquet"];

pub struct Files {
    root: PathBuf,
}

impl Files {
    pub fn here() -> Result<Files> {
        Ok(Files { root: std::env::current_dir()?.canonicalize()? })
    }

    /// Whether the file exists in the project, wherever its links lead.
    pub fn holds(&self, path: &Path) -> bool {
        path.is_file() && self.surrounds(path)
    }

    fn surrounds(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| real.strip_prefix(&self.root).is_ok_and(is_plain))
    }

    pub fn require<'a>(&self, path: &'a Path) -> Result<&'a Path> {
        let missing = || Error::Input(format!("the project has no file {}", path.display()));
        self.holds(path).then_some(path).ok_or_else(missing)
    }

    pub fn pipeline(&self, name: &str) -> Result<Pipeline> {
        if !has_extension(name, &["toml"]) {
            return Err(Error::Input("a pipeline is a .toml file".to_owned()));
        }
        Pipeline::load(self.require(Path::new(name))?, &[])
    }

    /// The name of a data file that the project has, or that can be made in it.
    pub fn dataset<'a>(&self, name: &'a str) -> Result<&'a str> {
        let path = Path::new(name);
        let is_free = || {
            let nearest = path.ancestors().find(|part| part.symlink_metadata().is_ok());
            nearest.is_none_or(|folder| folder != path && self.surrounds(folder))
        };
        if !has_extension(name, &DATA) || !is_plain(path) || !(self.holds(path) || is_free()) {
            return Err(Error::Input(
                "name a data file in the project's folder, such as regressions.jsonl".to_owned(),
            ));
        }
        Ok(name)
    }

    pub fn pipelines(&self) -> Vec<String> {
        let has_metrics = |name: &String| {
            let text = evalpipe_ingest::read_text(Path::new(name));
            text.is_ok_and(|text| {
                text.lines().any(|line| line.trim_start().starts_with("[metrics"))
            })
        };
        self.find(&["toml"]).into_iter().filter(has_metrics).collect()
    }

    pub fn data(&self) -> Vec<String> {
        self.find(&DATA)
    }

    fn find(&self, extensions: &[&str]) -> Vec<String> {
        let (mut folders, mut found, mut seen) = (vec![String::new()], Vec::new(), 0);
        for _ in 0..DEEPEST {
            for folder in std::mem::take(&mut folders) {
                let entries = self.root.join(&folder).read_dir().into_iter().flatten().flatten();
                for entry in entries.take(MOST_ENTRIES - seen) {
                    seen += 1;
                    let Ok(name) = entry.file_name().into_string() else { continue };
                    let path = format!("{folder}{name}");
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        let is_searched = !name.starts_with('.') && !PASSED_OVER.contains(&&*name);
                        folders.extend(is_searched.then(|| path + "/"));
                    } else if has_extension(&name, extensions) && self.holds(&entry.path()) {
                        found.push(path);
                    }
                }
            }
        }
        found.sort();
        found
    }
}

/// Relative, with no step up and no hidden part.
pub fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
}

pub fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, extension)| extensions.contains(&extension.to_lowercase().as_str()))
}
