//! Building variants from their specs.

use std::sync::Arc;

use evalpipe_collector::{Delivery, RowCollector};
use evalpipe_config::{
    CodeSpec, Program, PromptSpec, StepKind, StepSpec, ToolsSpec, VariantSource, VariantSpec,
};
use evalpipe_core::{OptionError, Role};
use evalpipe_variant::{
    Action, Http, PromptAction, Source, Step, ToolLoop, Tools, Traced, Variant,
};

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
        let collector =
            if spec.is_traced { Some(self.collector(path, &spec.kind).await?) } else { None };
        let mut action: Box<dyn Action> = match &spec.kind {
            StepKind::Prompt(prompt) => {
                let asking = self.prompt_action(path, prompt, spec.output.as_deref()).await?;
                match &prompt.tools {
                    Some(tools) => Box::new(self.tool_loop(path, asking, tools).await?),
                    None => Box::new(asking),
                }
            }
            StepKind::Code(code) => {
                Box::new(self.traced_pool(path, code, collector.as_deref()).await?)
            }
            StepKind::Http(http) => {
                let http = Http::new(http, self.executor.env(), self.executor.halting());
                Box::new(self.checker.accept(path, http)?)
            }
        };
        if let Some(collector) = collector {
            let delivery = match &spec.kind {
                StepKind::Code(CodeSpec { program: Program::Python { .. }, .. }) => {
                    Delivery::BeforeReply
                }
                StepKind::Code(_) => Delivery::Soon,
                _ => Delivery::Batched,
            };
            action = Box::new(Traced { action, collector, delivery });
        }
        Some(Step::new(action, spec))
    }

    async fn tool_loop(
        &mut self,
        path: &[&str],
        asking: PromptAction,
        spec: &ToolsSpec,
    ) -> Option<ToolLoop> {
        let python = match &spec.code {
            Some(code) => Some(self.pool(path, code).await?),
            None => None,
        };
        Some(ToolLoop::new(asking, Tools { python, canned: spec.canned.clone() }, spec.max_steps))
    }

    /// A process that evalpipe starts is told where to send its spans. A server knows only the usual place.
    async fn collector(&mut self, path: &[&str], kind: &StepKind) -> Option<Arc<RowCollector>> {
        let is_server = matches!(kind, StepKind::Http(_)) && !self.executor.options.is_dry;
        let port = if is_server { evalpipe_collector::usual_port(self.executor.env()) } else { 0 };
        let found = RowCollector::on_port(port).await.map_err(|error| {
        let remedy = "Set OTEL_EXPORTER_OTLP_ENDPOINT to a free port on 127.0.0.1, here and for the application";
        OptionError::at("trace", format!("cannot receive spans on port {port}: {error}. {remedy}"))
    });
        self.checker.accept(path, found)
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
        Some(PromptAction { prompt, model, parameters: spec.parameters.clone(), is_response })
    }
}
