use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{ExitCode, Progress, Result};
use evalpipe_monitor::{MonitorOptions, Window, monitor};
use evalpipe_report::terminal::WARY;

use super::run::PipelineArgs;
use crate::render;
use crate::terminal::{note, print, print_json, print_json_line};

#[derive(Args)]
pub struct Monitor {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Follow this JSON Lines file or glob in place of the pipeline's
    #[arg(long, value_name = "FILE")]
    data: Option<String>,
    /// Follow the traces of this MLflow experiment
    #[arg(long, value_name = "NAME", conflicts_with = "data")]
    experiment: Option<String>,
    /// Receive traces over OTLP/HTTP on this port; 0 takes any free one
    #[arg(long, value_name = "PORT", conflicts_with_all = ["data", "experiment", "once"])]
    otlp: Option<u16>,
    /// The address to listen on. Any but loopback needs a token in EVALPIPE_TOKEN
    #[arg(long, value_name = "ADDRESS", requires = "otlp", value_parser = super::serve::address)]
    host: Option<std::net::IpAddr>,
    /// Add low-scoring rows to this JSON Lines file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Score what is new, and exit
    #[arg(long)]
    once: bool,
    /// Take the next rows as the reference, as after a change that you accept
    #[arg(long)]
    new_reference: bool,
    /// Print JSON: the totals, and without --once a line for each window before them
    #[arg(long)]
    json: bool,
}

impl Monitor {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        let Monitor { pipeline, data, experiment, export, once, new_reference, json, otlp, host } =
            self;
        let otlp =
            otlp.map(|port| (host.unwrap_or(std::net::Ipv4Addr::LOCALHOST.into()), port).into());
        let options = MonitorOptions { otlp, data, experiment, export, once, new_reference };
        let show = |window: &Window| {
            // The history has it too.
            let _ = match (json, once) {
                (true, true) => Ok(()),
                (true, false) => print_json_line(window),
                _ => print(&render::window(window)),
            };
        };
        let standing = monitor(pipeline.load()?, &options, progress, show).await?;
        progress.done();
        match (json, once) {
            (true, true) => print_json(&standing)?,
            (true, false) => print_json_line(&standing)?,
            _ => print(&render::standing(&standing))?,
        }
        if progress.stop.is_cancelled() {
            note("Stopped. The same command continues from here.");
            return Ok(ExitCode::Interrupted);
        }
        standing
            .problems
            .iter()
            .for_each(|problem| note(&format!("{WARY}incomplete{WARY:#}: {problem}")));
        if standing.tracking_error.is_some() {
            note(&format!("{WARY}not tracked{WARY:#}: the same command sends the windows later"));
        }
        Ok(standing.exit_code())
    }
}
