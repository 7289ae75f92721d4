//! Building variants from their specs.

use evalpipe_config::{Program, PromptSpec, StepKind, StepSpec, VariantSource, VariantSpec};
use evalpipe_core::Role;
use evalpipe_variant::{Action, Http, PromptAction, Source, Step, Variant};

use super::{Planner, Purpose};

impl Planner<'_> {
    pub(super) async fn variant(&mut self, spec: &VariantSpec) -> Option<Variant> {
        let source = match &spec.source {
            VariantSource::Column(column) => Source::Column(column.clone()),
            VariantSource::Steps(specs) => {
                let mut steps = Vec::new();
                for step in specs {
                    steps.push(self.step(step).await);
                }
                Source::Steps(steps.into_iter().collect::<Option<_>>()?)
            }
        };
        let name = Some(spec.name.clone()).filter(|_| !self.is_callers_target(spec));
        Some(Variant {
            name,
            axes: spec.axes.clone(),
            repeats: spec.repeats,
            on_error: spec.on_error,
            source,
        })
    }

    /// The Python package's `target` has no name, so its files lie in `--out` itself.
    fn is_callers_target(&self, spec: &VariantSpec) -> bool {
        let ([StepSpec { kind: StepKind::Code(code), .. }], Some(caller)) =
            (spec.steps(), &self.caller)
        else {
            return false;
        };
        self.pipeline.variants.len() == 1
            && matches!(&code.program, Program::Python { target, .. } if caller.serves(target))
    }

    async fn step(&mut self, spec: &StepSpec) -> Option<Step> {
        let path = &Vec::from_iter(spec.path.iter().map(String::as_str));
        let action: Box<dyn Action> = match &spec.kind {
            StepKind::Prompt(prompt) => {
                Box::new(self.prompt_action(path, prompt, spec.output.as_deref()).await?)
            }
            StepKind::Code(code) => Box::new(self.pool(path, code).await?),
            StepKind::Http(http) => {
                let http = Http::new(http, self.executor.env(), self.executor.halting());
                Box::new(self.checker.accept(path, http)?)
            }
        };
        Some(Step { action, output: spec.output.clone() })
    }

    async fn prompt_action(
        &mut self,
        path: &[&str],
        spec: &PromptSpec,
        output: Option<&str>,
    ) -> Option<PromptAction> {
        let prompt = self.prompt(path, &spec.prompt).await?;
        let model = self.model(path, spec.model.as_deref(), Purpose::Variant, Some(&prompt))?;
        let is_response = output.is_none_or(|column| Role::named(column) == Some(Role::Response));
        Some(PromptAction { prompt, model, is_response })
    }
}
