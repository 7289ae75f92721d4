use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use evalpipe_analysis::ScoredRun;
use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Progress, Result, Role, count, excerpt};
use evalpipe_curate::{Added, Case, Choice, Destination};
use evalpipe_pipeline::Project;
use evalpipe_sources::{find_sources, is_remote};
use tokio::task::block_in_place;

use super::Server;
use crate::terminal::{print, print_json};

const LISTED_ROWS: usize = 10;

#[derive(Subcommand)]
pub enum Data {
    /// Add rows to a dataset, in its own columns and format, without duplicates or their answers
    Add(Add),
}

#[derive(Args)]
pub struct Add {
    /// The dataset: a file, which is made if absent, or mlflow:NAME
    file: String,
    /// A run, whose failures are taken; or data, such as a monitor's export; or `monitor` for the pipeline's export
    #[arg(long, value_name = "RUN", default_value = "latest")]
    from: String,
    /// Take only the rows that fail by this score; may be repeated
    #[arg(short, long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    /// Take the row with this id, whatever its scores; may be repeated
    #[arg(long = "row", value_name = "ID", conflicts_with_all = ["metrics", "worst", "errors"])]
    rows: Vec<String>,
    /// Take the N worst rows, whether or not they failed
    #[arg(long, value_name = "N")]
    worst: Option<usize>,
    /// Also take the rows that have an error in place of a score
    #[arg(long)]
    errors: bool,
    /// Take every row
    #[arg(long, conflicts_with_all = ["metrics", "rows", "worst", "errors"])]
    all: bool,
    /// The right answer to the one --row
    #[arg(long, value_name = "TEXT", requires = "rows", allow_hyphen_values = true)]
    reference: Option<String>,
    /// Keep rows with the same query if they differ in this column; may be repeated
    #[arg(long = "key", value_name = "COLUMN")]
    keys: Vec<String>,
    /// The dataset's column for a role, as in query=Prompt; may be repeated
    #[arg(long = "column", value_name = "ROLE=NAME", value_parser = role_column)]
    columns: Vec<(Role, String)>,
    /// The pipeline whose [data] describes the files [default: the run's, else pipeline.toml]
    #[arg(long, value_name = "FILE")]
    pipeline: Option<PathBuf>,
    /// Show what would be added, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

fn role_column(text: &str) -> Result<(Role, String), &'static str> {
    let pair =
        text.split_once('=').and_then(|(role, name)| Some((Role::named(role)?, name.to_owned())));
    pair.ok_or("expected a role and a column, such as query=Prompt")
}

impl Data {
    pub async fn run(self, progress: &Progress) -> Result<()> {
        let Data::Add(add) = self;
        progress.unless_stopped(add.run(progress)).await?
    }
}

impl Add {
    async fn run(self, progress: &Progress) -> Result<()> {
        if self.reference.is_some() && self.rows.len() > 1 {
            return Err(Error::Input(
                "--reference is the answer to one row. Give --row once".to_owned(),
            ));
        }
        let mut project = self.server.project()?;
        let mut pipeline = match &self.pipeline {
            Some(file) => Some(Pipeline::load(file, &[])?),
            None => Pipeline::load(Path::new("pipeline.toml"), &[]).ok(),
        };
        if self.server.tracking_uri.is_none() {
            project.tracker =
                pipeline.as_ref().and_then(|pipeline| pipeline.tracker.clone()).or(project.tracker);
        }
        let mut cases = self.cases(&project, &mut pipeline, progress).await?;
        if let Some(reference) = &self.reference {
            cases.iter_mut().for_each(|case| case.set_reference(reference));
        }
        let env = pipeline.as_ref().map_or(&project.env, |pipeline| &pipeline.env);
        let destination = Destination {
            pipeline: pipeline.as_ref(),
            columns: self.columns.iter().cloned().collect(),
            keys: self.keys.clone(),
            is_dry: self.dry_run,
            tracker: project
                .tracker
                .as_ref()
                .or(pipeline.as_ref().and_then(|pipeline| pipeline.tracker.as_ref())),
            ..Destination::new(&self.file, &project.store, env)
        };
        let added = destination.add(&cases).await?;
        if self.json { print_json(&added) } else { print(&self.describe(&added)) }
    }

    /// The chosen rows. A run brings its own pipeline, unless one was named.
    async fn cases(
        &self,
        project: &Project,
        pipeline: &mut Option<Pipeline>,
        progress: &Progress,
    ) -> Result<Vec<Case>> {
        let (metrics, rows) = (self.metrics.clone(), self.rows.clone());
        let choice =
            Choice { metrics, rows, worst: self.worst, errors: self.errors, all: self.all };
        let from = self.source(pipeline.as_ref())?;
        let of_data = |pipeline: Option<&Pipeline>| {
            block_in_place(|| {
                let sources = find_sources(
                    &from,
                    Path::new(""),
                    &project.env,
                    project.tracker.as_ref(),
                    progress,
                )?;
                choice.of_data(&from, Case::of_data(&from, sources, pipeline, &project.store)?)
            })
        };
        if Path::new(&from).is_file() {
            return of_data(pipeline.as_ref());
        }
        let runs = match project.resolve(&from, Default::default()).await {
            // An address, or `mlflow:`, names either a run or data.
            Err(Error::Input(no_run)) if is_remote(&from) || from.contains(['.', '*']) => {
                return of_data(pipeline.as_ref()).map_err(|error| match error {
                    Error::Input(no_data) if is_remote(&from) => {
                        Error::Input(format!("{no_data}\nNor is it a run: {no_run}"))
                    }
                    other => other,
                });
            }
            runs => runs?,
        };
        if self.pipeline.is_none()
            && let Some(Ok(own)) = runs[0]
                .summary
                .origin
                .pipeline
                .as_ref()
                .map(|file| Pipeline::load(Path::new(file), &[]))
        {
            *pipeline = Some(own);
        }
        let cases = runs.into_iter().map(|run| choice.of_run(&ScoredRun::load(run)?));
        Ok(block_in_place(|| cases.collect::<Result<Vec<_>>>())?.concat())
    }

    fn source(&self, pipeline: Option<&Pipeline>) -> Result<String> {
        if self.from != "monitor" {
            return Ok(self.from.clone());
        }
        let export = pipeline.and_then(|pipeline| {
            Some(pipeline.folder.join(pipeline.config.monitor.export.as_ref()?))
        });
        let unset = "`--from monitor` needs a pipeline with `export` under [monitor]. Name it with --pipeline, or name the exported file";
        Ok(export.ok_or_else(|| Error::Input(unset.to_owned()))?.display().to_string())
    }

    fn describe(&self, added: &Added) -> String {
        let Added { dataset, rows, added, duplicates, left_out, notes } = added;
        let mut lines = vec![match (added.len(), self.dry_run) {
            (0, _) if duplicates.is_empty() && notes.is_empty() => {
                format!("No row of {} failed, so {dataset} is unchanged.", self.from)
            }
            (0, _) => format!("Nothing is new, so {dataset} is unchanged."),
            (new, true) => format!("Would add {} to {dataset}, making {rows}.", count(new, "row")),
            (new, false) => {
                format!("Added {} to {dataset}, which now has {rows}.", count(new, "row"))
            }
        }];
        let listed = added.iter().take(LISTED_ROWS);
        lines.extend(listed.map(|row| {
            format!("  {}  {}", excerpt(&row.from, 40), row.query.as_deref().unwrap_or_default())
        }));
        lines.extend(
            (added.len() > LISTED_ROWS)
                .then(|| format!("  and {} more", added.len() - LISTED_ROWS)),
        );
        lines.extend(
            (!duplicates.is_empty())
                .then(|| format!("Skipped {}.", count(duplicates.len(), "duplicate"))),
        );
        lines.extend(
            (!left_out.is_empty()).then(|| {
                format!("It has no column for `{}`.", excerpt(&left_out.join("`, `"), 200))
            }),
        );
        lines.extend(notes.iter().take(LISTED_ROWS).map(|note| excerpt(note, 400) + "."));
        lines.join("\n") + "\n"
    }
}
