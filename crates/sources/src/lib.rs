//! What a data path names: files, objects, files on the Hugging Face hub, or an MLflow dataset.

mod objects;

use std::fs::File;
use std::io::Cursor;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use evalpipe_core::{Env, Error, Progress, Result};
use evalpipe_hub::{DatasetFile, Download, Hub};
use evalpipe_ingest::{Dataset, ReadOptions, Source};
use evalpipe_net::objects::is_object_url;
use evalpipe_tracker::Tracker;
use serde_json::Value as Json;
use tokio::runtime::Handle;

pub use evalpipe_tracker::mlflow_dataset;

const HUB: &str = "hf://";

/// Files or objects that are yet to be read.
pub struct Sources {
    pub all: Vec<Source>,
    /// Why a download broke off.
    outage: Arc<OnceLock<String>>,
}

impl From<Vec<Source>> for Sources {
    fn from(all: Vec<Source>) -> Self {
        Sources { all, outage: Arc::default() }
    }
}

impl Sources {
    pub fn singly(self) -> impl Iterator<Item = Sources> {
        self.all
            .into_iter()
            .map(move |source| Sources { all: vec![source], outage: self.outage.clone() })
    }

    /// A download that was stopped or broke off is no fault of the data.
    pub fn read(self, options: ReadOptions, progress: &Progress) -> Result<Dataset> {
        let read = Dataset::read(self.all, options);
        progress.check()?;
        read.map_err(|error| self.outage.get().cloned().map_or(error.into(), Error::Unreachable))
    }
}

/// Whether a path names data that is not on this machine.
pub fn is_remote(path: &str) -> bool {
    is_object_url(path) || path.starts_with(HUB) || mlflow_dataset(path).is_some()
}

/// As [`Source::find`], and for remote data too. It blocks, so call it outside the runtime's tasks.
pub fn find_sources(
    pattern: &str,
    folder: &Path,
    env: &Env,
    tracker: Option<&Tracker>,
    progress: &Progress,
) -> Result<Sources> {
    if is_object_url(pattern) {
        objects::find(pattern, env, progress)
    } else if pattern.starts_with(HUB) {
        Handle::current().block_on(progress.unless_stopped(on_hub(pattern, env, progress)))?
    } else if let Some(name) = mlflow_dataset(pattern) {
        Handle::current().block_on(
            progress.unless_stopped(on_server(name, evalpipe_tracker::required(tracker)?)),
        )?
    } else {
        Ok(Source::find(pattern, folder)?.into())
    }
}

async fn on_hub(url: &str, env: &Env, progress: &Progress) -> Result<Sources> {
    let progress = progress.clone();
    let report = move |Download { done, total, .. }| match done {
        0 => progress.stage("Downloading (MiB)", Some((total >> 20) as usize)),
        _ => progress.advance((done >> 20) as usize),
    };
    let files = Hub::for_datasets(env, Arc::new(report)).dataset_files(url).await?;
    let source = |DatasetFile { url, path }| {
        let size = path.metadata().ok().map(|about| about.len());
        Source::stream(url, size, move || Ok(Box::new(File::open(path)?)))
    };
    Ok(Vec::from_iter(files.into_iter().map(source)).into())
}

async fn on_server(name: &str, tracker: &Tracker) -> Result<Sources> {
    let missing = || Error::Input(format!("there is no dataset `{name}` on {}", tracker.uri()));
    let id = tracker.find_dataset(name).await?.ok_or_else(missing)?;
    let records = tracker.dataset_records(&id).await?;
    let lines = String::from_iter(
        records.iter().map(|record| format!("{}\n", Json::from(record.to_row()))),
    );
    // The closing mark keeps a name such as `cases.csv` from being taken for a format.
    let title = format!("the MLflow dataset `{name}`");
    Ok(vec![Source::stream(title, None, || Ok(Box::new(Cursor::new(lines))))].into())
}
