//! The last steps of `run` and `merge`: saving gated runs, updating their baselines, and publishing them.

use std::path::Path;

use evalpipe_analysis::ScoredRun;
use evalpipe_config::Rules;
use evalpipe_core::{Progress, Result};
use evalpipe_report::Report;
use evalpipe_store::{Decision, Experiment, RunLock};
use tokio::task::block_in_place;

use super::publish::publish;
use crate::baseline;
use crate::baseline::Choice;
use crate::project::Project;

/// A command's runs, scored and gated but not yet saved.
pub(crate) struct Gated {
    pub runs: Vec<ScoredRun>,
    /// With their baselines as they were scored again.
    pub choices: Vec<Choice>,
    pub decision: Decision,
    /// The runs show as running until these are dropped.
    pub locks: Vec<RunLock>,
}

impl Gated {
    pub async fn finish(
        mut self,
        project: &Project,
        rules: &Rules,
        out: Option<&Path>,
        progress: &Progress,
    ) -> Result<Report> {
        for summary in self.runs.iter_mut().map(|scored| &mut scored.run.summary) {
            if let Some(comparison) = &mut summary.comparison {
                evalpipe_why::git::list_commits(
                    &mut comparison.changes,
                    &summary.origin,
                    &project.env,
                );
            }
        }
        let mut runs = Vec::from_iter(self.runs.iter().map(|scored| scored.run.clone()));
        if runs.len() > 1 {
            Experiment::new(&runs, self.decision).save(&runs[0])?;
        }
        for (scored, choice) in self.runs.iter().zip(&self.choices) {
            scored.run.save()?;
            block_in_place(|| baseline::update(project, rules, choice, scored))?;
        }
        for run in runs.iter().filter(|run| !run.is_resumable()) {
            if let Err(error) = block_in_place(|| run.compact()) {
                tracing::warn!("run {} takes more room than it needs: {error}", run.summary.id);
            }
        }
        drop(self.locks);
        let tracking_error = publish(project, &mut runs, out, progress).await?;
        Ok(Report { tracking_error, ..Report::of(&runs) })
    }
}
