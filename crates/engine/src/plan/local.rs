//! Loading the models of the metrics that run on this machine.

use std::sync::{Arc, Mutex};

use evalpipe_core::{Description, Env, OptionError, Progress, nearest};
use evalpipe_encoder::{Download, Models, Spec};

use super::{MetricKind, Planner};

/// Each download of a megabyte or more is a stage of its own.
pub(super) fn models(env: &Env, progress: &Progress) -> Models {
    let (progress, announced) = (progress.clone(), Mutex::new(String::new()));
    let report = move |Download { file, done, total }| {
        if total >> 20 == 0 {
            return;
        }
        if announced
            .lock()
            .is_ok_and(|mut last| std::mem::replace(&mut *last, file.clone()) != file)
        {
            tracing::info!("downloading {file} ({} MB)", total / 1_000_000);
            progress.stage("Downloading (MiB)", Some((total >> 20) as usize));
        }
        progress.advance((done >> 20) as usize);
    };
    Models::new(env, Arc::new(report))
}

impl Planner<'_> {
    /// A dry run checks a model that is at hand, and downloads none.
    pub(super) async fn local(
        &mut self,
        key: &str,
        spec: Spec,
        models: &Models,
    ) -> Option<(Description, MetricKind)> {
        let (path, download) = (["metrics", key], spec.download(models).map(str::to_owned));
        let hosted = self.pipeline.config.models.keys().map(String::as_str);
        let meant = spec.model_name().filter(|name| !name.contains('/'));
        let hint = meant
            .and_then(|name| nearest(name, hosted))
            .map(|meant| format!(". Or did you mean the pipeline's model `{meant}`?"));
        if !self.checker.is_clean() || (self.executor.options.is_dry && download.is_some()) {
            return Some((
                Description::new(String::new(), &spec.roles()),
                MetricKind::Unloaded(download),
            ));
        }
        let loaded = spec.load(models).await;
        let loaded = loaded.map_err(|error| {
            let message = error.to_string() + &hint.unwrap_or_default();
            OptionError::at(error.option, message)
        });
        let metric = self.checker.accept(&path, loaded)?;
        Some((metric.description().clone(), MetricKind::Encoder(metric.into())))
    }
}
