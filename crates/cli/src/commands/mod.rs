//! One file per command, each with its arguments.

mod accept;
mod calibrate;
mod compare;
mod data;
mod export;
mod init;
mod merge;
mod metrics;
mod monitor;
mod prompt;
mod report;
mod run;
mod runs;
mod schedule;
mod serve;
mod show;
mod simulate;
mod store;
mod tracking;
mod watch;
mod why;

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, Parser, Subcommand};
use evalpipe_core::{ExitCode, Progress, Result};
use evalpipe_pipeline::Project;
use evalpipe_report::{Report, junit, markdown};
use tracing::level_filters::LevelFilter;

use crate::terminal::{print, print_json};

/// Tells you whether a change to a prompt or model made your LLM application better or worse.
#[derive(Parser)]
#[command(name = "evalpipe", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print no progress, and nothing that your own code prints
    #[arg(short, long, global = true, help_heading = "Logging")]
    quiet: bool,
    /// Also log each retry
    #[arg(short, long, global = true, conflicts_with = "quiet", help_heading = "Logging")]
    verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Score a pipeline or a data file; store, compare, gate and track the run
    Run(Box<run::Run>),
    /// Write a starter project that runs with no key
    Init(init::Init),
    /// List the built-in metrics, or describe one
    Metrics(metrics::Metrics),
    /// List stored runs, with each metric's trend
    Runs(runs::Runs),
    /// Show one run and its worst rows
    Show(show::Show),
    /// Write a stored run's rows as JSON Lines and Parquet, as `run --out` does
    Export(export::Export),
    /// Compare two runs row by row
    Compare(compare::Compare),
    /// Find what caused a run's regression
    Why(why::Why),
    /// Make a run the baseline, as after a drop that you meant
    Accept(accept::Accept),
    /// Join the shards of a run; compare, gate and track it
    Merge(merge::Merge),
    /// Write runs, and their differences, as one HTML file
    Report(report::Html),
    /// Browse runs, try prompts and label rows in a browser
    Serve(serve::Serve),
    /// Check a judge against people's labels, and improve its prompt
    Calibrate(calibrate::Calibrate),
    /// Make a dataset: questions from documents, conversations, probes or paraphrases
    Simulate(simulate::Simulate),
    /// Add a run's failures, or a monitor's low scores, to a dataset
    #[command(subcommand)]
    Data(data::Data),
    /// Run one prompt file
    Prompt(prompt::Prompt),
    /// Run pipelines unattended, at the times of a cron expression
    Schedule(schedule::Schedule),
    /// Score production logs or traces as they arrive, and alert on drift
    Monitor(monitor::Monitor),
    /// Send the tracking server whatever it still lacks
    Sync(tracking::Sync),
    /// Keep a run under the name `pinned`, for `--baseline pinned`
    Pin(tracking::Pin),
    /// Add a prompt file to the tracking server's registry
    Register(tracking::Register),
    /// Show the size of the store, or prune it
    Store(store::Store),
    /// Print the JSON Schema of pipeline files
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn verbosity(&self) -> LevelFilter {
        match (self.quiet, self.verbose) {
            (true, _) => LevelFilter::WARN,
            (_, true) => LevelFilter::DEBUG,
            _ => LevelFilter::INFO,
        }
    }
}

impl Command {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        let done = |()| ExitCode::Success;
        match self {
            Command::Run(command) => command.run(progress).await,
            Command::Why(command) => command.run(progress).await,
            Command::Merge(command) => command.run(progress).await,
            Command::Simulate(command) => command.run(progress).await,
            Command::Init(command) => command.run().map(done),
            Command::Metrics(command) => command.run().map(done),
            Command::Data(command) => command.run(progress).await.map(done),
            Command::Runs(command) => progress.unless_stopped(command.run()).await?.map(done),
            Command::Show(command) => progress.unless_stopped(command.run()).await?.map(done),
            Command::Compare(command) => progress.unless_stopped(command.run()).await?.map(done),
            Command::Report(command) => progress.unless_stopped(command.run()).await?.map(done),
            Command::Export(command) => command.run(progress).await.map(done),
            Command::Serve(command) => command.run(progress).await.map(done),
            Command::Calibrate(command) => command.run(progress).await.map(done),
            Command::Prompt(command) => progress.unless_stopped(command.run()).await?.map(done),
            Command::Schedule(command) => command.run(progress).await,
            Command::Monitor(command) => command.run(progress).await,
            Command::Sync(command) => progress.unless_stopped(command.run()).await?,
            Command::Accept(command) => progress.unless_stopped(command.run()).await?,
            Command::Pin(command) => progress.unless_stopped(command.run()).await?,
            Command::Register(command) => progress.unless_stopped(command.run()).await?.map(done),
            Command::Store(command) => command.run().map(done),
            Command::Schema => print(&format!("{:#}\n", evalpipe_config::json_schema())).map(done),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "evalpipe", &mut script);
                print(&String::from_utf8_lossy(&script)).map(done)
            }
        }
    }
}

/// Whether a file exists that a report must not replace, since it has none of the report's extensions.
fn is_other_file(file: &Path, extensions: &[&str]) -> bool {
    let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
    file.is_file() && extensions.iter().all(|other| extension != *other)
}

/// For commands that take no pipeline file.
#[derive(Args)]
struct Server {
    /// The MLflow server [default: MLFLOW_TRACKING_URI]
    #[arg(long, value_name = "URI")]
    tracking_uri: Option<String>,
}

impl Server {
    fn project(&self) -> Result<Project> {
        Project::here(self.tracking_uri.as_deref())
    }
}

/// The forms that a run's or a comparison's results can take.
#[derive(Args)]
#[command(next_help_heading = "Output")]
struct Formats {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// With three or more variants, also show each one's scores and comparison
    #[arg(long)]
    details: bool,
    /// Write Markdown for a pull request, to FILE or else in place of the tables
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    markdown: Option<PathBuf>,
    /// Write JUnit XML, to FILE or else in place of the tables
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    junit: Option<PathBuf>,
}

impl Formats {
    /// Refuses, before any work, a file that cannot be written or that may be the user's own.
    fn check(&self) -> Result<()> {
        for (flag, file) in [("--markdown", &self.markdown), ("--junit", &self.junit)] {
            let Some(file) = file.as_deref().filter(|file| *file != Path::new("-")) else {
                continue;
            };
            let fault = if is_other_file(file, &["", "md", "markdown", "xml"]) {
                "it exists, and is not a .md or .xml file"
            } else if file.is_dir() || file.ancestors().skip(1).any(Path::is_file) {
                "that is no place for a file"
            } else {
                continue;
            };
            return Err(evalpipe_core::Error::Input(format!(
                "{flag} will not write {}: {fault}",
                file.display()
            )));
        }
        Ok(())
    }

    /// `json` is what `--json` prints. The other forms are made from `report`.
    fn emit(&self, report: &Report, json: &impl serde::Serialize) -> Result<()> {
        use evalpipe_report::terminal::report as tables;
        let report = &Report { with_details: self.details, ..report.clone() };
        let mut has_printed = self.json;
        if self.json {
            print_json(json)?;
        }
        for (file, render) in [(&self.markdown, markdown as fn(&_) -> String), (&self.junit, junit)]
        {
            match file.as_deref() {
                Some(file) if file != Path::new("-") => {
                    let folder = std::fs::create_dir_all(file.parent().unwrap_or(file));
                    folder
                        .and_then(|()| std::fs::write(file, render(report)))
                        .map_err(evalpipe_store::Error::writing(file))?;
                }
                Some(_) if !std::mem::replace(&mut has_printed, true) => print(&render(report))?,
                _ => {}
            }
        }
        if has_printed { Ok(()) } else { print(&tables(report)) }
    }
}
