use std::path::PathBuf;

use clap::Args;
use evalpipe_config::Pipeline;
use evalpipe_core::{ExitCode, Progress, Result};
use evalpipe_report::terminal::WARY;
use evalpipe_simulate::{SimulateOptions, dry_simulate, simulate};

use crate::render;
use crate::terminal::{note, print, print_json, resume_command};

#[derive(Args)]
pub struct Simulate {
    /// A pipeline with a [simulate] table
    #[arg(default_value = "pipeline.toml")]
    pipeline: PathBuf,
    /// Write to this .jsonl file, or into this folder [default: the pipeline's data]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Talk only to this variant; may be repeated
    #[arg(long = "variant", value_name = "NAME")]
    variants: Vec<String>,
    /// Override a key of the pipeline, as in --set simulate.count=10
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Continue the latest unfinished simulation, or this one
    #[arg(long, value_name = "ID", num_args = 0..=1)]
    resume: Option<Option<String>>,
    /// Ask the simulator afresh
    #[arg(long)]
    no_cache: bool,
    /// Check everything, show the calls that would be made, and make none
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Simulate {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        let Simulate { pipeline, out, variants, settings, resume, no_cache, dry_run, json } = self;
        let options = SimulateOptions { out, variants, resume, no_cache };
        let pipeline = Pipeline::load(&pipeline, &settings)?;
        if dry_run {
            let forecast = dry_simulate(pipeline, &options, progress).await?;
            progress.done();
            if json {
                print_json(&forecast)?
            } else {
                print(&render::forecast(&forecast))?
            }
            return Ok(ExitCode::Success);
        }
        let made = simulate(pipeline, &options, progress).await?;
        progress.done();
        if json {
            print_json(&made)?
        } else {
            print(&render::simulation(&made))?
        }
        made.problems
            .iter()
            .for_each(|problem| note(&format!("{WARY}incomplete{WARY:#}: {problem}")));
        if made.is_resumable {
            note(&format!("To redo only what is missing:\n  {}", resume_command(&made.id)));
        }
        Ok(made.exit_code())
    }
}
