use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{Progress, Result};
use serde_json::json;

use super::Server;
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Export {
    /// A run: an id, latest, latest~1, baseline, last-passed, pinned, mlflow:RUN_ID or a folder, then /VARIANT
    #[arg(default_value = "latest")]
    run: String,
    /// The folder or URL to write to, as for `run --out`
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

impl Export {
    pub async fn run(self, progress: &Progress) -> Result<()> {
        let project = self.server.project()?;
        let runs =
            progress.unless_stopped(project.resolve(&self.run, Default::default())).await??;
        project.export(&runs, &self.out, progress).await?;
        if self.json {
            return print_json(
                &json!({"folders": Vec::from_iter(runs.iter().map(|run| run.out_folder(&self.out)))}),
            );
        }
        print(&format!("Wrote {}\n", self.out.display()))
    }
}
