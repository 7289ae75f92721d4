//! Copying finished runs to `--out` and to the tracking server.

use std::path::Path;

use evalpipe_store::{OUTPUT_FILES, Run, SUMMARY};

use super::RunOptions;
use crate::plan::Plan;
use crate::score::Job;
use crate::{Error, Result, Watch};

/// Refuses, before anything is paid for, a folder that cannot take the results or holds the input.
pub(super) fn check_out_folder(plan: &Plan, jobs: &[Job], options: &RunOptions) -> Result<()> {
    let Some(out) = &options.out else { return Ok(()) };
    let existing = out.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !existing.is_dir() {
        return Err(Error::Input(format!(
            "--out needs a folder, and {} is a file",
            existing.display()
        )));
    }
    tempfile::tempfile_in(existing).map_err(evalpipe_store::Error::writing(out))?;
    let inputs = jobs.iter().flat_map(|job| &job.data.files).chain(&plan.pipeline.file);
    let inputs: Vec<_> = inputs.filter_map(|file| file.canonicalize().ok()).collect();
    for job in jobs {
        let folder = out.join(
            job.variant.as_ref().and_then(|variant| variant.name.as_deref()).unwrap_or_default(),
        );
        let is_input = |file: &std::path::PathBuf| {
            file.canonicalize().is_ok_and(|file| inputs.contains(&file))
        };
        if let Some(file) = OUTPUT_FILES.iter().map(|name| folder.join(name)).find(is_input) {
            return Err(Error::Input(format!(
                "--out would overwrite the input {}. Name another folder",
                file.display()
            )));
        }
    }
    Ok(())
}

/// Gives the reason if the tracking server lacks the runs. The files come first, so that no server delays them.
pub(super) async fn publish(
    plan: &Plan,
    runs: &mut [Run],
    options: &RunOptions,
    watch: &Watch,
) -> Result<Option<String>> {
    let exported = options
        .out
        .as_ref()
        .map(|out| tokio::task::block_in_place(|| Run::export(runs, out)))
        .transpose();
    let tracking_error =
        if options.shard.is_none() { track(plan, runs, watch).await? } else { None };
    exported.map_err(|error| {
        Error::Internal(format!("{error}. The run is safe in the store as {}", runs[0].summary.id))
    })?;
    for (out, run) in options.out.iter().flat_map(|out| runs.iter().map(move |run| (out, run))) {
        if run.summary.tracking.is_some() {
            let summary = std::fs::read(run.folder.join(SUMMARY))?;
            evalpipe_store::write_atomically(&run.out_folder(out).join(SUMMARY), &summary)?;
        }
    }
    Ok(tracking_error)
}

pub(super) async fn track(plan: &Plan, runs: &mut [Run], watch: &Watch) -> Result<Option<String>> {
    let Some(tracker) = &plan.project.tracker else { return Ok(None) };
    watch.stage("Tracking", None);
    Ok(watch.unless_stopped(tracker.sync(runs)).await?.err().map(|error| error.to_string()))
}
