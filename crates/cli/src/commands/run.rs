use std::path::{Path, PathBuf};

use clap::Args;
use evalpipe_config::{Pipeline, Program};
use evalpipe_core::interface::Interface;
use evalpipe_core::{Error, ExitCode, Progress, Result};
use evalpipe_pipeline::RunOptions;
use evalpipe_report::Report;
use evalpipe_report::terminal::{BAD, WARY};
use evalpipe_store::{GateKind, GateOutcome, Shard, Status};
use evalpipe_worker::Caller;
use serde_json::json;

use super::Formats;
use crate::render;
use crate::terminal::{note, print, print_json, resume_command};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Read these rows in place of the pipeline's: a file, a glob, a URL, or - for standard input
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// Write eval_results.jsonl, results.parquet and summary.json to this folder or URL
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Use only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Use only the rows that failed in the latest run, or all if none did
    #[arg(long)]
    failed: bool,
    /// Use only the rows for which this expression is true
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Use only the row with this id; may be repeated
    #[arg(long = "row", value_name = "ID")]
    row_ids: Vec<String>,
    /// Print the test cases as JSON and run nothing, as the pytest plugin needs
    #[arg(long, hide = true)]
    list_cases: bool,
    /// Run only this variant; may be repeated
    #[arg(long = "variant", value_name = "NAME")]
    variants: Vec<String>,
    /// Compare with this run; `none` compares with no stored run
    #[arg(long, value_name = "RUN")]
    baseline: Option<String>,
    /// Score a stored run's responses again
    #[arg(long, value_name = "RUN", conflicts_with = "data")]
    responses: Option<String>,
    /// Continue the latest unfinished run, or this one
    #[arg(long, value_name = "RUN", num_args = 0..=1)]
    resume: Option<Option<String>>,
    /// Say what this run tries; `runs` and MLflow show it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Ask judges afresh
    #[arg(long)]
    no_cache: bool,
    /// End a run as soon as it is clearly worse, or clearly fine
    #[arg(long, conflicts_with = "shard")]
    early_stop: bool,
    /// Find the best variant on this metric, dropping the others as soon as they are out
    #[arg(long, value_name = "METRIC", conflicts_with_all = ["shard", "early_stop", "scheduled", "baseline"])]
    race: Option<String>,
    /// Take the responses of unchanged variants, steps and rows from earlier runs
    #[arg(long, conflicts_with_all = ["scheduled", "responses", "shard"])]
    reuse: bool,
    /// Run again, with --reuse, whenever a file of the pipeline changes
    #[arg(long, conflicts_with_all = ["scheduled", "responses", "shard", "resume", "dry_run", "caller"])]
    watch: bool,
    /// Use the stricter gates of an unattended run, and confirm a failure with a rerun
    #[arg(long)]
    scheduled: bool,
    /// Take part I of N, from 1
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Check everything, show the calls that would be made, and make none
    #[arg(long)]
    dry_run: bool,
    /// Talk to the calling program on standard input and output, as the Python package does
    #[arg(long, hide = true)]
    caller: bool,
    #[command(flatten)]
    formats: Formats,
}

/// A pipeline file, or a data file with `-m`.
#[derive(Args)]
pub(super) struct PipelineArgs {
    /// A pipeline TOML, or a data file to score with -m
    #[arg(value_name = "PIPELINE|DATA", default_value = "pipeline.toml")]
    target: String,
    /// A built-in metric, a prompt file, file.py:function or file.js:function; NAME=... names its column
    #[arg(short, long = "metric", value_name = "[NAME=]METRIC")]
    metrics: Vec<String>,
    /// Override a key of the pipeline, as in --set data.sample=100
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl PipelineArgs {
    fn load_for_caller(&self, progress: &Progress) -> Result<(Pipeline, Option<Caller>)> {
        let (caller, sent) = Caller::connect(std::io::stdin(), std::io::stdout(), progress)?;
        let pipeline = match sent {
            Some(value) => Pipeline::from_value(value, Path::new(""), &self.settings)?,
            None => self.load()?,
        };
        Ok((pipeline, Some(caller)))
    }

    pub fn target(&self) -> &Path {
        Path::new(&self.target)
    }

    pub fn load(&self) -> Result<Pipeline> {
        let mut settings = Vec::new();
        for metric in &self.metrics {
            let (key, setting) = metric_setting(metric);
            if settings.iter().any(|(known, _)| *known == key) {
                return Err(Error::Input(format!(
                    "two metrics would write the column `{key}`. Name one, as in `-m other={key}`"
                )));
            }
            settings.push((key, setting));
        }
        let settings: Vec<_> = settings
            .into_iter()
            .map(|(_, setting)| setting)
            .chain(self.settings.iter().cloned())
            .collect();
        if self.target.to_lowercase().ends_with(".toml") {
            return Pipeline::load(Path::new(&self.target), &settings);
        }
        if !settings.iter().any(|setting| setting.starts_with("metrics")) {
            let remedy = "name the metrics for a data file, as in `-m f1_score`";
            return Err(Error::Input(format!("{remedy}. `evalpipe metrics` lists them")));
        }
        Pipeline::from_value(
            json!({"data": {"path": self.target.replace("${", "$${")}}),
            Path::new(""),
            &settings,
        )
    }
}

/// The column of `-m [NAME=]METRIC`, and the `--set` that means the same.
fn metric_setting(argument: &str) -> (String, String) {
    let (name, metric) =
        argument.split_once('=').map_or((None, argument), |(name, metric)| (Some(name), metric));
    let file = Path::new(metric);
    let (kind, own_name) = match metric.rsplit_once(':') {
        Some((source, function)) if source.ends_with(".py") => ("python", function),
        Some((source, function)) if Program::is_node_file(source) => ("node", function),
        _ if file.extension().is_some() => {
            ("prompt", file.file_stem().and_then(|stem| stem.to_str()).unwrap_or(metric))
        }
        _ => ("type", metric),
    };
    let key = name.unwrap_or(own_name);
    (key.to_owned(), format!("metrics.{}={{ {kind} = {} }}", json!(key), json!(metric)))
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let shard = numbers
        .map(|(index, count)| Shard { index, count })
        .filter(|shard| (1..=shard.count).contains(&shard.index));
    shard.ok_or("expected I/N with I from 1 to N, such as 1/4")
}

impl Run {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        self.formats.check()?;
        let (pipeline, caller) = if self.caller {
            self.pipeline.load_for_caller(progress)?
        } else {
            (self.pipeline.load()?, None)
        };
        let options = RunOptions {
            caller,
            data: self.data,
            out: self.out,
            limit: self.limit.map(|limit| limit as usize),
            rows: evalpipe_pipeline::RowChoice {
                failed: self.failed,
                filter: self.filter,
                ids: self.row_ids,
            },
            variants: self.variants,
            baseline: self.baseline,
            responses: self.responses,
            resume: self.resume,
            note: self.note,
            no_cache: self.no_cache,
            early_stop: self.early_stop,
            race: self.race,
            reuse: self.reuse || self.watch,
            watched: None,
            scheduled: self.scheduled,
            shard: self.shard,
        };
        if self.list_cases {
            let listing = evalpipe_pipeline::list_cases(pipeline, &options, progress).await?;
            progress.done();
            return print_json(&listing).map(|()| ExitCode::Success);
        }
        if self.watch {
            return super::watch::watch(&self.pipeline, options, &self.formats, progress).await;
        }
        if self.dry_run {
            let forecast = evalpipe_pipeline::dry_run(pipeline, &options, progress).await?;
            progress.done();
            let printed = if self.formats.json {
                print_json(&forecast)
            } else {
                print(&render::forecast(&forecast))
            };
            return printed.map(|()| ExitCode::Success);
        }
        let report = evalpipe_pipeline::run(pipeline, &options, progress).await?;
        progress.done();
        self.formats.emit(&report, &report)?;
        Ok(conclude(&report))
    }
}

/// Says on standard error why the exit code is not 0.
pub(super) fn conclude(report: &Report) -> ExitCode {
    for gate in report.gates.iter().filter(|gate| gate.outcome != GateOutcome::Passed) {
        let style = if gate.outcome == GateOutcome::Failed { BAD } else { WARY };
        note(&format!("{style}gate {}{style:#}: {} ({})", gate.outcome, gate.metric, gate.rule));
    }
    let has_fallen = |run: &&evalpipe_store::Summary| {
        !run.held_to.is_empty()
            && run
                .gates
                .iter()
                .any(|gate| gate.kind == GateKind::MaxDrop && gate.outcome == GateOutcome::Failed)
    };
    for run in report.runs.iter().filter(has_fallen).filter(|run| run.status == Status::Finished) {
        let id = run
            .tracking
            .as_ref()
            .map_or_else(|| run.id.clone(), |tracking| format!("mlflow:{}", tracking.run_id));
        note(&format!(
            "To find the cause:\n  evalpipe why {id}\nIf you meant this drop, make the run the baseline:\n  evalpipe accept {id}"
        ));
    }
    let mut problems: Vec<_> = report.runs.iter().flat_map(|run| &run.problems).collect();
    problems.dedup();
    problems.iter().for_each(|problem| note(&format!("{WARY}incomplete{WARY:#}: {problem}")));
    if let Some(run) = report
        .runs
        .first()
        .filter(|_| report.is_resumable && Interface::current() == Interface::CommandLine)
    {
        note(&format!("To redo only what has no score:\n  {}", resume_command(&run.id)));
    }
    if let Some(error) = &report.tracking_error {
        note(&format!(
            "{WARY}not tracked{WARY:#}: {error}\nThe run is safe in the store. `evalpipe sync` sends it later."
        ));
    }
    report.exit_code()
}
