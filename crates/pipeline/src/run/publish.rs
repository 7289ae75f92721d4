//! Copying finished runs to `--out` and to the tracking server.

use std::path::Path;

use evalpipe_core::{Env, Error, Progress, Result, interface};
use evalpipe_engine::{Plan, Workload};
use evalpipe_net::objects::Location;
use evalpipe_store::{OUTPUT_FILES, Run, SUMMARY};

use super::RunOptions;
use crate::Project;
use crate::project::remote;

/// Refuses, before anything is paid for, a folder that cannot take the results or holds the input.
pub(super) fn check_out_folder(
    plan: &Plan,
    workloads: &[Workload],
    options: &RunOptions,
) -> Result<()> {
    let Some(out) = &options.out else { return Ok(()) };
    let inputs =
        workloads.iter().flat_map(|workload| &workload.data.files).chain(&plan.pipeline().file);
    let variants = workloads
        .iter()
        .map(|workload| workload.variant.as_ref().and_then(|variant| variant.name.as_deref()));
    check_out(out, variants, inputs, plan.env())
}

pub(crate) fn check_out<'a>(
    out: &Path,
    variants: impl Iterator<Item = Option<&'a str>>,
    inputs: impl Iterator<Item = impl AsRef<Path>>,
    env: &Env,
) -> Result<()> {
    if let Some(url) = remote::url(out) {
        return Ok(Location::open(url, env).map(drop)?);
    }
    let existing = out.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !existing.is_dir() {
        return Err(Error::Input(format!(
            "{} needs a folder, and {} is a file",
            interface::option("out"),
            existing.display()
        )));
    }
    tempfile::tempfile_in(existing).map_err(evalpipe_store::Error::writing(out))?;
    let inputs: Vec<_> = inputs.filter_map(|file| file.as_ref().canonicalize().ok()).collect();
    for variant in variants {
        let folder = out.join(variant.unwrap_or_default());
        let is_input = |file: &std::path::PathBuf| {
            file.canonicalize().is_ok_and(|file| inputs.contains(&file))
        };
        if let Some(file) = OUTPUT_FILES.iter().map(|name| folder.join(name)).find(is_input) {
            return Err(Error::Input(format!(
                "{} would overwrite the input {}. Name another folder",
                interface::option("out"),
                file.display()
            )));
        }
    }
    Ok(())
}

/// Gives the reason if the tracking server lacks the runs. The files come first, so that no server delays them.
pub(crate) async fn publish(
    project: &Project,
    runs: &mut [Run],
    out: Option<&Path>,
    progress: &Progress,
) -> Result<Option<String>> {
    let mut exported = Ok(());
    if let Some(out) = out {
        exported = project.export(runs, out, progress).await;
        progress.check()?;
    }
    let tracking_error = if runs[0].summary.data.shard.is_none() {
        track(project, runs, progress).await?
    } else {
        None
    };
    if let Some(out) = out.filter(|_| runs.iter().any(|run| run.summary.tracking.is_some()))
        && exported.is_ok()
    {
        exported = progress.unless_stopped(export_summaries(runs, out, &project.env)).await?;
    }
    exported.map_err(|error| {
        let (id, folder) = (&runs[0].summary.id, runs[0].folder.display());
        Error::Internal(format!("{error}. The run is safe in the store as {id}, in {folder}"))
    })?;
    Ok(tracking_error)
}

/// Tracking adds the server's id and link to each.
async fn export_summaries(runs: &[Run], out: &Path, env: &Env) -> Result<()> {
    if let Some(url) = remote::url(out) {
        return remote::upload(runs, url, |_| vec![SUMMARY], env).await;
    }
    for run in runs {
        let summary = std::fs::read(run.folder.join(SUMMARY))?;
        evalpipe_store::write_atomically(&run.out_folder(out).join(SUMMARY), &summary)?;
    }
    Ok(())
}

pub(super) async fn track(
    project: &Project,
    runs: &mut [Run],
    progress: &Progress,
) -> Result<Option<String>> {
    let Some(tracker) = &project.tracker else { return Ok(None) };
    progress.stage("Tracking", None);
    for run in runs.iter() {
        project.add_report(run);
    }
    project.add_decision(runs);
    let synced = progress.unless_stopped(tracker.sync(runs)).await;
    let synced =
        synced.inspect_err(|_| tracing::warn!("the run is stored; `evalpipe sync` tracks it"))?;
    Ok(synced.err().map(|error| error.to_string()))
}
