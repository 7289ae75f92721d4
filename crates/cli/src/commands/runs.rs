use clap::Args;
use evalpipe_pipeline::Result;

use super::Server;
use crate::render;
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Runs {
    /// Only this experiment's runs
    #[arg(long, value_name = "NAME")]
    experiment: Option<String>,
    /// How many runs to list, newest first
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// List the tracking server's runs in place of the store's
    #[arg(long = "server")]
    remote: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

impl Runs {
    pub async fn run(self) -> Result<()> {
        let project = self.server.project()?;
        if self.remote {
            let runs = project.server()?.list(self.experiment.as_deref(), self.limit).await?;
            return if self.json {
                print_json(&serde_json::json!({"runs": runs}))
            } else {
                print(&render::server_history(&runs))
            };
        }
        let is_wanted = |run: &evalpipe_store::Run| {
            self.experiment.as_ref().is_none_or(|name| *name == run.summary.experiment)
        };
        let runs: Vec<_> =
            project.store.history()?.flatten().filter(is_wanted).take(self.limit).collect();
        if self.json {
            return print_json(
                &serde_json::json!({"runs": runs.iter().map(|run| &run.summary).collect::<Vec<_>>()}),
            );
        }
        print(&render::history(&runs))
    }
}
