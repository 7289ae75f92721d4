use clap::Args;
use evalpipe_analysis::ScoredRun;
use evalpipe_core::Result;
use evalpipe_report::Report;
use serde::Serialize;

use super::Server;
use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Show {
    /// A run: an id, latest, latest~1, baseline, last-passed, pinned, mlflow:RUN_ID or a folder, then /VARIANT
    #[arg(default_value = "latest")]
    run: String,
    /// Find the worst rows by this score [default: the first]
    #[arg(short, long, value_name = "NAME")]
    metric: Option<String>,
    /// How many of the worst rows to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    rows: usize,
    /// With three or more variants, also show each one's scores and worst rows
    #[arg(long)]
    details: bool,
    /// Print JSON: the run's summary, with its worst rows
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    summary: &'a evalpipe_store::Summary,
    worst: &'a [evalpipe_analysis::WorstRow],
}

impl Show {
    pub async fn run(self) -> Result<()> {
        let runs = self.server.project()?.resolve(&self.run, Default::default()).await?;
        let report = Report { with_details: self.details, ..Report::of(&runs) };
        let lists_rows = self.json || self.metric.is_some() || !report.is_brief();
        let worst = |run: &evalpipe_store::Run| {
            if !lists_rows || !run.has_results() {
                return Ok(Vec::new());
            }
            ScoredRun::load(run.clone())?.worst_rows(self.metric.as_deref(), self.rows)
        };
        let worst = runs.iter().map(worst).collect::<Result<Vec<_>>>()?;
        let shown: Vec<_> = runs
            .iter()
            .zip(&worst)
            .map(|(run, worst)| Shown { summary: &run.summary, worst })
            .collect();
        match &shown[..] {
            [only] if self.json => print_json(only),
            several if self.json => print_json(&serde_json::json!({"runs": several})),
            _ => {
                let rows: String = shown
                    .iter()
                    .map(|run| evalpipe_report::terminal::worst_rows(run.summary, run.worst))
                    .collect();
                print(&(evalpipe_report::terminal::report(&report) + &rows))
            }
        }
    }
}
