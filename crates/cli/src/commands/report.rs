use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{Error, Result};
use serde_json::json;

use super::{Server, is_other_file};
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Html {
    /// The runs. The first is the baseline of the others
    #[arg(value_name = "RUN", default_value = "latest")]
    pub(crate) runs: Vec<String>,
    /// The HTML file to write
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

impl Html {
    pub async fn run(self) -> Result<()> {
        if self.out.is_dir() {
            let folder = self.out.display();
            return Err(Error::Input(format!("--out needs a file, and {folder} is a folder")));
        }
        if is_other_file(&self.out, &["html", "htm"]) {
            let file = self.out.display();
            return Err(Error::Input(format!(
                "--out will not replace {file}, which is not an .html file"
            )));
        }
        let project = self.server.project()?;
        let mut runs = Vec::<evalpipe_store::Run>::new();
        for reference in &self.runs {
            for run in project.resolve(reference, Default::default()).await? {
                if runs.iter().all(|known| known.summary.id != run.summary.id) {
                    runs.push(run);
                }
            }
        }
        let page = evalpipe_report::html::report(&runs, &project.env)?;
        if let Some(folder) = self.out.parent() {
            std::fs::create_dir_all(folder).map_err(evalpipe_store::Error::writing(folder))?;
        }
        evalpipe_store::write_atomically(&self.out, page.as_bytes())?;
        if self.json {
            let ids: Vec<_> = runs.iter().map(|run| &run.summary.id).collect();
            print_json(&json!({"file": self.out, "runs": ids, "bytes": page.len()}))
        } else {
            print(&format!("Wrote {}\n", self.out.display()))
        }
    }
}
