//! Whom a merge tells how it ended. A shard keeps no webhook's URL, which is a secret.

use std::path::Path;

use evalpipe_config::Pipeline;
use evalpipe_core::interface;
use evalpipe_tracker::Tracker;
use reqwest::Url;
use serde_json::{Value as Json, json};

use super::MergeOptions;
use super::shards::Named;
use crate::notifier::Notifier;
use crate::run::Manifest;

/// Made from any one shard, so that a set which lacks others, or has unfinished ones, is news too.
pub(super) fn notifier(options: &MergeOptions, found: &[Named]) -> Option<Notifier> {
    let shard = found.iter().find_map(|(_, runs)| Some((&runs[0], Manifest::read(&runs[0]).ok()?)));
    let scheduled =
        options.scheduled || shard.as_ref().is_some_and(|(run, _)| run.summary.origin.is_scheduled);
    if options.baseline.is_some() && !scheduled {
        return None;
    }
    let load = |file: &Path| Pipeline::load(file, &[]).ok();
    let Some((run, manifest)) = shard else {
        return Notifier::new(&load(options.pipeline.as_ref()?)?, scheduled);
    };
    if !manifest.whole.is_complete {
        // The shards were someone's trial on part of the rows.
        return None;
    }
    let file = options.pipeline_file(run);
    let is_theirs = |pipeline: &Pipeline| options.pipeline.is_some() || manifest.is_of(pipeline);
    let pipeline = file.as_deref().and_then(load).filter(is_theirs).or_else(|| {
        let tables: Json = toml::from_str(manifest.sources.values().next()?).ok()?;
        let folder = file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        Pipeline::from_value(json!({"notify": tables.get("notify")?}), folder, &[]).ok()
    })?;
    if pipeline.config.notify.given().any(|url| url.contains("***") || Url::parse(url).is_err()) {
        tracing::warn!(
            "no notification is sent, since a webhook's URL is not known here. Set its variable, \
             or give the shards' pipeline file as {}",
            interface::option("pipeline")
        );
        return None;
    }
    let tracker = Tracker::new(&options.tracking(&manifest), &pipeline.env).ok().flatten();
    Some(Notifier {
        experiment: run.summary.experiment.clone(),
        tracker,
        ..Notifier::new(&pipeline, scheduled)?
    })
}
