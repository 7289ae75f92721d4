use std::path::PathBuf;

use clap::Args;
use evalpipe_core::{ExitCode, Progress, Result};
use evalpipe_pipeline::WhyOptions;
use evalpipe_report::terminal::WARY;
use evalpipe_report::{Report, markdown};
use evalpipe_store::{Finding, Untested};

use super::Server;
use crate::terminal::{note, print, print_json};

#[derive(Args)]
pub struct Why {
    /// A run: an id, latest, latest~1, mlflow:RUN_ID or a folder, then /VARIANT
    #[arg(default_value = "latest")]
    run: String,
    /// The run that was better [default: the run's own baseline, else the run before it]
    #[arg(long, value_name = "RUN")]
    baseline: Option<String>,
    /// The score to explain [default: that of a failed gate, else the one that fell most clearly]
    #[arg(short, long, value_name = "NAME")]
    metric: Option<String>,
    /// Also have the judge group the run's failures into themes
    #[arg(long)]
    themes: bool,
    /// Show what is known for free, the plan and its cost, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop, resumably, after this many calls to the application
    #[arg(long, value_name = "N")]
    max_calls: Option<usize>,
    /// Continue an unfinished search, as is the default
    #[arg(long, conflicts_with = "fresh")]
    resume: bool,
    /// Look again, and use nothing of an earlier search
    #[arg(long)]
    fresh: bool,
    /// The pipeline file, if it is not where the run found it
    #[arg(long, value_name = "FILE")]
    pipeline: Option<PathBuf>,
    /// Override a key of the pipeline in every version, as in --set max_cost=2
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    server: Server,
}

impl Why {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        let search = evalpipe_why::Options {
            metric: self.metric,
            settings: self.settings,
            max_calls: self.max_calls,
            fresh: self.fresh,
        };
        let options = WhyOptions {
            baseline: self.baseline,
            pipeline: self.pipeline,
            search,
            themes: self.themes,
            is_dry: self.dry_run,
        };
        let (found, tracking_error) =
            self.server.project()?.why(&self.run, &options, progress).await?;
        progress.done();
        if self.json {
            print_json(&found)?;
        } else if self.markdown {
            print(&markdown(&Report { why: vec![found.clone()], ..Default::default() }))?;
        } else {
            print(&evalpipe_report::terminal::why(&found))?;
        }
        if let Some(error) = &tracking_error {
            note(&format!(
                "{WARY}not tracked{WARY:#}: {error}\nThe answer is safe in the store. `evalpipe sync` sends it later."
            ));
        }
        let lacks_themes = self.themes
            && found.untested.iter().any(|untested| matches!(untested, Untested::Themes { .. }));
        Ok(match found.finding {
            Finding::NotFound | Finding::Unfinished => ExitCode::Incomplete,
            _ if lacks_themes => ExitCode::Incomplete,
            _ if tracking_error.is_some() => ExitCode::NotTracked,
            _ => ExitCode::Success,
        })
    }
}
