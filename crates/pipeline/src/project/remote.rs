//! Results outside the store: in object storage, or in a folder.

use std::path::{Component, Path};

use evalpipe_core::{Env, Error, Progress, Result, interface};
use evalpipe_net::objects::{Location, Object, is_object_url};
use evalpipe_store::{OUTPUT_FILES, Run, SHARD, SUMMARY};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::block_in_place;

use super::Project;

const DOWNLOADS_AT_ONCE: usize = 8;

pub(crate) fn url(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| is_object_url(text))
}

/// Sends these files of each run, as `--out` lays them out. No summary goes before all the rest has.
pub(crate) async fn upload(
    runs: &[Run],
    url: &str,
    files: fn(&Run) -> Vec<&'static str>,
    env: &Env,
) -> Result<()> {
    let location = Location::open(url, env)?;
    let mut all: Vec<_> =
        runs.iter().flat_map(|run| files(run).into_iter().map(move |file| (run, file))).collect();
    all.sort_by_key(|(_, file)| *file == SUMMARY);
    for (run, file) in all {
        let name =
            run.summary.variant.as_ref().map_or(file.into(), |variant| format!("{variant}/{file}"));
        location.upload_file(&name, &run.folder.join(file)).await?;
    }
    Ok(())
}

/// Copies the runs that `--out` wrote at or below a URL.
pub(crate) async fn download(url: &str, to: &Path, env: &Env) -> Result<()> {
    let location = Location::open(url, env)?;
    let mut objects = location.list(true).await?;
    objects.retain(|object| {
        let path = Path::new(&object.name);
        path.components().all(|part| matches!(part, Component::Normal(_)))
            && OUTPUT_FILES.iter().chain([&SHARD]).any(|file| path.ends_with(file))
    });
    if !objects.iter().any(|object| object.name.ends_with(SUMMARY)) {
        return Err(Error::Input(format!(
            "{url} has no {SUMMARY}. Name a folder that {} wrote",
            interface::option("out")
        )));
    }
    let location = &location;
    let fetch = |object: Object| async move {
        let path = to.join(&object.name);
        std::fs::create_dir_all(path.parent().unwrap_or(to))?;
        location.download(&object.name, &path).await
    };
    Ok(stream::iter(objects).map(Ok).try_for_each_concurrent(DOWNLOADS_AT_ONCE, fetch).await?)
}

impl Project {
    /// Writes the runs' output files to a folder or a URL.
    pub async fn export(&self, runs: &[Run], out: &Path, progress: &Progress) -> Result<()> {
        let Some(url) = url(out) else {
            progress.stage("Writing files", None);
            return Ok(block_in_place(|| Run::export(runs, out))?);
        };
        progress.stage("Uploading", None);
        let scratch = tempfile::tempdir_in(self.store.scratch()?)?;
        let with_files = |run: &Run| run.with_files(&run.out_folder(scratch.path()));
        let runs = block_in_place(|| runs.iter().map(with_files).collect::<Result<Vec<_>, _>>())?;
        progress.unless_stopped(upload(&runs, url, Run::output_files, &self.env)).await?
    }
}
