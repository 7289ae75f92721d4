//! `shard.json`: what a merge needs to know that a run's other files do not say.

use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Result};
use evalpipe_engine::{Plan, Whole};
use evalpipe_results::{Placement, Writer};
use evalpipe_store::{Run, SHARD, write_atomically};
use evalpipe_tracker::Settings;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The run that it belongs to.
    pub id: String,
    pub whole: Whole,
    pub writer: Writer,
    pub placement: Placement,
    pub is_pairwise: Vec<bool>,
    /// The pipeline's `[tracking]`, without credentials.
    pub tracking: Settings,
    /// The pipeline's text, and then the prompts and code that it refers to, by file name.
    pub sources: IndexMap<String, String>,
}

impl Manifest {
    pub fn new(plan: &Plan, run: &Run, whole: Whole, writer: Writer, placement: Placement) -> Self {
        let mut tracking = plan.pipeline().config.tracking.clone();
        let server = plan.pipeline().tracker.as_ref().map(|tracker| tracker.uri().to_owned());
        tracking.uri = tracking.uri.and(server);
        tracking.tags.values_mut().for_each(|value| *value = plan.env().redact(value).into_owned());
        let identity = (plan.pipeline().file_name().to_owned(), plan.pipeline().source());
        let others = plan.sources.iter().filter_map(|(name, content)| {
            Some((name.clone(), String::from_utf8(content.clone()).ok()?))
        });
        Manifest {
            id: run.summary.id.clone(),
            whole,
            writer,
            placement,
            is_pairwise: plan.metrics.iter().map(|metric| metric.is_pairwise()).collect(),
            tracking,
            sources: std::iter::once(identity).chain(others).collect(),
        }
    }

    pub fn save(&self, run: &Run) -> Result<()> {
        let text = serde_json::to_vec(self).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(write_atomically(&run.folder.join(SHARD), &text)?)
    }

    /// Whether this is the very text that the shard ran.
    pub fn is_of(&self, pipeline: &Pipeline) -> bool {
        self.sources.values().next() == Some(&pipeline.source())
    }

    pub fn read(run: &Run) -> Result<Manifest, String> {
        let read = std::fs::read(run.folder.join(SHARD));
        read.and_then(|text| Ok(serde_json::from_slice(&text)?))
            .map_err(|cause| format!("its {SHARD} cannot be read ({cause})"))
    }
}
