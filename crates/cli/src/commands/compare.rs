use clap::Args;
use evalpipe_analysis::{CompareOptions, DEFAULT_ALPHA};
use evalpipe_core::Result;
use evalpipe_report::Report;

use super::{Formats, Server};

#[derive(Args)]
pub struct Compare {
    /// A run: an id, latest, latest~1, baseline, last-passed, pinned, mlflow:RUN_ID or a folder, then /VARIANT
    baseline: String,
    /// The run to judge against it
    candidate: String,
    /// The significance level of the verdicts
    #[arg(long, default_value_t = DEFAULT_ALPHA, value_parser = alpha)]
    alpha: f64,
    /// Also compare metrics whose settings differ between the runs
    #[arg(long)]
    include_changed: bool,
    /// How many of the most regressed rows to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    rows: usize,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    formats: Formats,
}

fn alpha(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|alpha| (0.001..=0.5).contains(alpha))
        .ok_or("expected a number from 0.001 to 0.5")
}

impl Compare {
    pub async fn run(self) -> Result<()> {
        self.formats.check()?;
        let options = CompareOptions {
            alpha: self.alpha,
            include_changed: self.include_changed,
            examples: self.rows,
        };
        let comparison =
            self.server.project()?.compare(&self.baseline, &self.candidate, options).await?;
        self.formats.emit(
            &Report { comparisons: vec![comparison.clone()], ..Default::default() },
            &comparison,
        )
    }
}
