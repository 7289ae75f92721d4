use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{ExitCode, Progress, Result};
use evalpipe_pipeline::MergeOptions;

use super::Formats;

#[derive(Args)]
pub struct Merge {
    /// What each `run --shard` wrote with --out, or a folder or URL that holds them all
    #[arg(value_name = "DIR", required = true)]
    shards: Vec<String>,
    /// Write eval_results.jsonl, results.parquet and summary.json to this folder or URL
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Compare with this run; `none` compares with no stored run
    #[arg(long, value_name = "RUN")]
    baseline: Option<String>,
    /// Use the stricter gates of an unattended run, as shards made with --scheduled do anyway
    #[arg(long)]
    scheduled: bool,
    /// The shards' pipeline file, if it is elsewhere here. It scores an outdated baseline again
    #[arg(long, value_name = "FILE")]
    pipeline: Option<PathBuf>,
    /// The MLflow server [default: the pipeline's, or MLFLOW_TRACKING_URI]
    #[arg(long, value_name = "URI")]
    tracking_uri: Option<String>,
    #[command(flatten)]
    formats: Formats,
}

impl Merge {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        self.formats.check()?;
        let Merge { shards, out, baseline, scheduled, pipeline, tracking_uri, formats } = self;
        let options = MergeOptions { shards, out, baseline, scheduled, tracking_uri, pipeline };
        let report = evalpipe_pipeline::merge(&options, progress).await?;
        progress.done();
        formats.emit(&report, &report)?;
        Ok(super::run::conclude(&report))
    }
}
