use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{Error, Result};
use include_dir::{Dir, DirEntry, include_dir};

use crate::terminal::{print, print_json};

const PIPELINE: &str = include_str!("../../../../pipelines/quickstart.toml");
const DATA: &str = include_str!("../../../../pipelines/data/support.jsonl");
static GUIDES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../pipelines/guides");
const SCHEMA_FILE: &str = "pipeline.schema.json";

#[derive(Args)]
pub struct Init {
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Write the files of this guide of the manual, such as rag or agent
    #[arg(long, value_name = "NAME")]
    guide: Option<String>,
    /// Print the files' paths as JSON
    #[arg(long)]
    json: bool,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let mut files = match &self.guide {
            Some(name) => files_of_guide(name)?,
            None => {
                let pipeline = PIPELINE.replace("../docs/pipeline.schema.json", SCHEMA_FILE);
                vec![
                    ("pipeline.toml".into(), pipeline.into_bytes()),
                    ("data/support.jsonl".into(), DATA.into()),
                ]
            }
        };
        files.push((SCHEMA_FILE.into(), evalpipe_config::json_schema().to_string().into_bytes()));
        let files = Vec::from_iter(
            files.into_iter().map(|(name, content)| (self.folder.join(name), content)),
        );
        if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
            return Err(Error::Input(format!(
                "{} already exists. Name an empty folder: `evalpipe init DIR`",
                path.display()
            )));
        }
        for (path, content) in &files {
            let written = std::fs::create_dir_all(path.parent().unwrap_or(&self.folder))
                .and_then(|()| std::fs::write(path, content));
            written.map_err(evalpipe_store::Error::writing(path))?;
        }
        let paths = Vec::from_iter(
            files
                .iter()
                .map(|(path, _)| path.strip_prefix(".").unwrap_or(path).display().to_string()),
        );
        if self.json {
            return print_json(&serde_json::json!({"files": paths}));
        }
        print(&format!("Wrote {}.\nNext: evalpipe run {}\n", paths.join(", "), paths[0]))
    }
}

/// The pipeline comes first.
fn files_of_guide(name: &str) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let guide = GUIDES.dirs().find(|guide| guide.path() == name).ok_or_else(|| {
        let names = Vec::from_iter(GUIDES.dirs().map(|guide| guide.path().to_string_lossy()));
        Error::Input(format!("there is no guide `{name}`. The guides are {}", names.join(", ")))
    })?;
    let (mut files, mut pending) = (Vec::new(), Vec::from_iter(guide.entries()));
    while let Some(entry) = pending.pop() {
        match entry {
            // What a run leaves behind in a checkout.
            _ if [".evalpipe", ".env", "__pycache__"]
                .iter()
                .any(|left| entry.path().ends_with(left)) => {}
            DirEntry::Dir(folder) => pending.extend(folder.entries()),
            DirEntry::File(file) => files
                .push((PathBuf::from_iter(file.path().iter().skip(1)), file.contents().to_vec())),
        }
    }
    files.sort_by_key(|(path, _)| (path.as_path() != "pipeline.toml", path.clone()));
    Ok(files)
}
