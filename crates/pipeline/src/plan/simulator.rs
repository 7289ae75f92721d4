//! The plan of a simulation, which has no metrics and may have a model of its own.

use evalpipe_judge::Prompt;
use evalpipe_llm::Model;

use super::models::Purpose;
use super::{Plan, PlanOptions, Planner};
use crate::{Pipeline, Result, Watch};

/// The model that writes questions and plays users.
pub(crate) struct Simulator {
    pub model: Model,
    /// In place of the built-in one.
    pub prompt: Option<Prompt>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Score,
    Simulate { needs_model: bool },
}

impl Plan {
    pub async fn for_simulation(
        pipeline: Pipeline,
        options: PlanOptions<'_>,
        needs_model: bool,
        watch: &Watch,
    ) -> Result<Plan> {
        Plan::build(pipeline, options, Goal::Simulate { needs_model }, watch).await
    }
}

impl Planner<'_> {
    pub(super) async fn simulator(&mut self, goal: Goal) -> Option<Simulator> {
        let is_needed = goal == Goal::Simulate { needs_model: true };
        let config = self.pipeline.config.simulate.as_ref().filter(|_| is_needed)?;
        let path = ["simulate"];
        let prompt = match &config.prompt {
            Some(file) => Some(self.prompt(&path, Some(file), None).await?),
            None => None,
        };
        let model =
            self.model(&path, config.model.as_deref(), Purpose::Simulator, prompt.as_ref())?;
        Some(Simulator { model, prompt })
    }
}
