use std::path::PathBuf;

use clap::Args;
use evalpipe_analysis::ScoredRun;
use evalpipe_analysis::calibrate::{People, calibrate};
use evalpipe_core::{Progress, Result};
use evalpipe_improve::improve;
use serde_json::json;

use super::Server;
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Calibrate {
    /// A run: an id, latest, latest~1 or another of its names
    #[arg(default_value = "latest")]
    run: String,
    /// The score to check
    #[arg(short, long, value_name = "NAME")]
    metric: String,
    /// A column of people's labels, one for each reviewer [default: the review queues' labels]
    #[arg(long, value_name = "COLUMN")]
    labels: Vec<String>,
    /// How many of the largest disagreements to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    rows: usize,
    /// Write a new prompt from half of the labels, and test it on the other half
    #[arg(long)]
    improve: bool,
    /// Where the new prompt goes [default: beside the old one]
    #[arg(long, value_name = "FILE", requires = "improve")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

impl Calibrate {
    pub async fn run(self, progress: &Progress) -> Result<()> {
        let (project, metric) = (self.server.project()?, &self.metric);
        let run =
            progress.unless_stopped(project.resolve_one(&self.run, Default::default())).await??;
        let side = ScoredRun::load(run)?;
        let people = if self.labels.is_empty() {
            People::from_store(&project.store, &side, metric)?
        } else {
            People::from_columns(&side, &self.labels)?
        };
        let found = calibrate(&side, metric, &people, self.rows)?;
        let improved = match self.improve {
            true => Some(
                improve(&side, metric, &people, self.out.as_deref(), &project.store, progress)
                    .await?,
            ),
            false => None,
        };
        progress.done();
        if !self.json {
            return print(&evalpipe_report::terminal::calibration(&found, improved.as_ref()));
        }
        let mut object = json!(found);
        if let Some(improved) = improved {
            object["improved"] = json!(improved);
        }
        print_json(&object)
    }
}
