//! Whom a merge tells how it ended. A shard keeps no webhook's URL, which is a secret.

use std::path::Path;

use reqwest::Url;
use serde_json::{Value as Json, json};

use super::shards::Named;
use super::{Manifest, MergeOptions};
use crate::notify::Herald;
use crate::{Pipeline, RunOptions};

/// Made from any one shard, so that a set which lacks others, or has unfinished ones, is news too.
pub(super) fn herald(options: &MergeOptions, found: &[Named]) -> Option<Herald> {
    let shard = found.iter().find_map(|(_, runs)| Some((&runs[0], Manifest::read(&runs[0]).ok()?)));
    let scheduled =
        options.scheduled || shard.as_ref().is_some_and(|(run, _)| run.summary.origin.is_scheduled);
    let as_run = RunOptions { baseline: options.baseline.clone(), scheduled, ..Default::default() };
    let load = |file: &Path| Pipeline::load(file, &[]).ok();
    let Some((run, manifest)) = shard else {
        return Some(Herald::new(&load(options.pipeline.as_ref()?)?, &as_run));
    };
    if !manifest.whole.is_complete {
        // The shards were someone's trial on part of the rows.
        return None;
    }
    let file = options.pipeline_file(run);
    let is_theirs = |own: &Pipeline| options.pipeline.is_some() || manifest.is_of(own);
    let mut pipeline = file.as_deref().and_then(load).filter(is_theirs).or_else(|| {
        let tables: Json = toml::from_str(manifest.sources.values().next()?).ok()?;
        let folder = file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        Pipeline::from_value(json!({"notify": tables.get("notify")?}), folder, &[]).ok()
    })?;
    pipeline.config.name = Some(run.summary.experiment.clone());
    pipeline.config.tracking = options.tracking(&manifest);
    if pipeline.config.notify.given().any(|url| url.contains("***") || Url::parse(url).is_err()) {
        tracing::warn!(
            "no notification is sent, since a webhook's URL is not known here. Set its variable, \
             or give the shards' pipeline file as `--pipeline`"
        );
        return None;
    }
    Some(Herald::new(&pipeline, &as_run))
}
