use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{Error, Result};

use crate::terminal::{print, print_json};

const PIPELINE: &str = include_str!("../../../../pipelines/quickstart.toml");
const DATA: &str = include_str!("../../../../pipelines/data/support.jsonl");
const SCHEMA_FILE: &str = "pipeline.schema.json";

#[derive(Args)]
pub struct Init {
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Print the files' paths as JSON
    #[arg(long)]
    json: bool,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let pipeline = PIPELINE.replace("../docs/pipeline.schema.json", SCHEMA_FILE);
        let schema = evalpipe_config::json_schema().to_string();
        let files = [
            ("pipeline.toml", pipeline.as_str()),
            ("data/support.jsonl", DATA),
            (SCHEMA_FILE, &schema),
        ];
        let files = files.map(|(name, content)| (self.folder.join(name), content));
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
        let paths =
            files.map(|(path, _)| path.strip_prefix(".").unwrap_or(&path).display().to_string());
        if self.json {
            return print_json(&serde_json::json!({"files": paths}));
        }
        print(&format!("Wrote {}.\nNext: evalpipe run {}\n", paths.join(", "), paths[0]))
    }
}
