//! `run --watch`.

use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Error, ExitCode, Progress, Result};
use evalpipe_pipeline::{RunOptions, Watched};

use super::Formats;
use super::run::{PipelineArgs, conclude};
use crate::terminal::{explain, note};

/// Runs until it is stopped. A mistake in an edit is shown, and the next edit may mend it.
pub(super) async fn watch(
    arguments: &PipelineArgs,
    options: RunOptions,
    formats: &Formats,
    progress: &Progress,
) -> Result<ExitCode> {
    let (watched, folder) =
        (Arc::new(Watched::default()), arguments.target().parent().unwrap_or(Path::new("")));
    let mut previous = None;
    loop {
        watched.add([arguments.target().to_owned(), folder.join(".env")]);
        let ran = async {
            let pipeline = arguments.load()?;
            let mut options = RunOptions { watched: Some(watched.clone()), ..options.clone() };
            // With nothing else to compare it with, an edit is held against the one before.
            if pipeline.variants.len() < 2
                && !pipeline.rules.needs_baseline()
                && pipeline.rules.compare.baseline.is_none()
            {
                options.baseline = options.baseline.or(previous.take());
            }
            evalpipe_pipeline::run(pipeline, &options, progress).await
        };
        let ran = ran.await;
        progress.done();
        match ran {
            Ok(report) => {
                formats.emit(&report, &report)?;
                conclude(&report);
                previous = Some(report.runs[0].id.clone());
            }
            Err(error @ (Error::Stopped(_) | Error::Internal(_))) => return Err(error),
            Err(error) => {
                note(&explain(&error));
                watched.add_neighbours(folder);
            }
        }
        note("Watching for edits. Ctrl-C stops.");
        let edited = watched.next_edit(progress).await?;
        note(&format!("\n{} has changed.", edited.file_name().unwrap_or_default().display()));
    }
}
