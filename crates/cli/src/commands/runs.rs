use std::collections::HashSet;

use clap::Args;
use evalpipe_core::Result;

use super::Server;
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
                print(&evalpipe_report::terminal::server_history(&runs))
            };
        }
        let is_wanted = |run: &evalpipe_store::Run| {
            self.experiment.as_ref().is_none_or(|name| *name == run.summary.experiment)
        };
        // Each run that is shown needs the one before it too, to say what changed.
        let (mut due, mut lacking_earlier) = (self.limit, HashSet::new());
        let listed = project.store.index_until(|runs| {
            for run in runs.iter().filter(|run| is_wanted(run)) {
                let series = (run.summary.experiment.clone(), run.summary.variant.clone());
                if due > 0 {
                    due -= 1;
                    lacking_earlier.insert(series);
                } else {
                    lacking_earlier.remove(&series);
                }
            }
            due == 0 && lacking_earlier.is_empty()
        })?;
        let listed = Vec::from_iter(listed.iter().flatten().filter(|run| is_wanted(run)));
        if self.json {
            let runs = listed
                .iter()
                .take(self.limit)
                .map(|run| run.open())
                .collect::<Result<Vec<_>, _>>()?;
            return print_json(
                &serde_json::json!({"runs": runs.iter().map(|run| &run.summary).collect::<Vec<_>>()}),
            );
        }
        print(&evalpipe_report::terminal::history(&listed, self.limit))
    }
}
