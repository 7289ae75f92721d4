//! A step that sends a prompt to a model.

use evalpipe_core::{REASONING, Role, Row};
use evalpipe_llm::{CallError, Finish, Meter, Model, Reply, Request};
use evalpipe_prompt::Prompt;
use evalpipe_worker::Failure;
use futures::future::BoxFuture;
use serde_json::{Map, Value as Json};

use crate::{Action, CallContext, Called, Checkpoints, FINISH_REASON, FinishReason, VariantOutput};

pub struct PromptAction {
    pub prompt: Prompt,
    pub model: Model,
    /// The variant's own, which win over the prompt's and the model's.
    pub parameters: Map<String, Json>,
    /// Whether the model's text is the row's response, and not a column for a later step.
    pub is_response: bool,
}

impl PromptAction {
    pub(crate) fn request(&self, row: &Row) -> Result<Request, String> {
        let mut request = self.prompt.request_for(row)?;
        request.parameters.extend(self.parameters.clone());
        Ok(request)
    }

    /// If a halt comes between a cut-off reply and its retry, a checkpoint saves a resume the first.
    pub(crate) async fn ask(
        &self,
        request: &Request,
        checkpoints: &dyn Checkpoints,
        name: &str,
        meter: &Meter,
    ) -> Result<Reply, Failure> {
        let mut cut_off =
            checkpoints.recall(name).and_then(|usage| serde_json::from_value(usage).ok());
        let reply = self.model.generate_from(request, &mut cut_off, meter).await;
        if let (Err(CallError::Halt(_)), Some(usage)) = (&reply, cut_off) {
            checkpoints.record(name, &serde_json::json!(usage), &Meter::default());
        }
        Ok(reply?)
    }
}

impl Action for PromptAction {
    fn needs(&self) -> &[String] {
        self.prompt.variables()
    }

    fn reads(&self) -> Option<&[String]> {
        Some(self.prompt.all_variables())
    }

    fn may_add(&self, name: &str, role: Option<Role>) -> bool {
        role == Some(Role::ToolCalls) || name == REASONING
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = vec![
            ("prompt", self.prompt.digest().to_owned()),
            ("model", self.model.identity().to_owned()),
        ];
        if self.model.is_on_responses() {
            settings.push(("api", "responses".to_owned()));
        }
        let mut parameters = self.model.parameters().clone();
        parameters.extend(self.parameters.clone());
        if !parameters.is_empty() {
            settings.push(("parameters", Json::from(parameters).to_string()));
        }
        settings
    }

    fn prompted(&self) -> Option<(&Prompt, &Model)> {
        Some((&self.prompt, &self.model))
    }

    fn concurrency(&self) -> usize {
        self.model.concurrency()
    }

    fn call<'a>(
        &'a self,
        row: &'a Row<'a>,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Called, Failure>> {
        Box::pin(async move {
            let request = self.request(row).map_err(Failure::Row)?;
            let reply = self.ask(&request, context.checkpoints, "cut off", context.meter).await?;
            Ok(Called {
                output: of_model(&reply, self.is_response),
                result: Some(reply.text.into()),
            })
        })
    }
}

/// All of a model's reply but its text. `is_response` says whether that is the row's response.
pub(crate) fn of_model(reply: &Reply, is_response: bool) -> VariantOutput {
    let mut columns = Map::new();
    if !reply.tool_calls.is_empty() {
        columns.insert(Role::ToolCalls.to_string(), reply.tool_calls.clone().into());
    }
    if is_response && !reply.reasoning.is_empty() {
        columns.insert(REASONING.to_owned(), reply.reasoning.as_str().into());
    }
    let ending = match reply.finish {
        Finish::Length => Some(FinishReason::CutOff),
        Finish::Refusal | Finish::Filtered => Some(FinishReason::Refused),
        Finish::Stop | Finish::ToolCalls => None,
    };
    columns.extend(ending.map(|ending| (FINISH_REASON.to_owned(), ending.name().into())));
    // A filter's block comes as an error, whose time and tokens say nothing about the model.
    let is_timed = reply.finish != Finish::Filtered;
    let (seconds, usage) =
        (is_timed.then_some(reply.latency.as_secs_f64()), is_timed.then_some(reply.usage));
    VariantOutput { columns, seconds, usage, ..Default::default() }
}
