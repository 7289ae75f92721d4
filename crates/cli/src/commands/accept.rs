use clap::Args;
use evalpipe_core::{ExitCode, Result};
use serde_json::json;

use super::Server;
use super::tracking::send_changes;
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Accept {
    /// A run: an id, latest, latest~1 or another of its names
    #[arg(default_value = "latest")]
    run: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

impl Accept {
    pub async fn run(self) -> Result<ExitCode> {
        let project = self.server.project()?;
        let runs = project.resolve(&self.run, Default::default()).await?;
        project.accept(&runs).await?;
        if self.json {
            print_json(
                &json!({"accepted": Vec::from_iter(runs.iter().map(|run| &run.summary.id))}),
            )?;
        } else {
            for run in &runs {
                let git = run.summary.origin.git.as_ref();
                let branch = git
                    .and_then(|git| git.branch.as_ref())
                    .map(|name| format!(" on {name}"))
                    .unwrap_or_default();
                print(&format!(
                    "Run {} is now the baseline of `{}`{branch}.\n",
                    run.summary.title(),
                    run.summary.experiment
                ))?;
            }
        }
        send_changes(&project, runs).await
    }
}
