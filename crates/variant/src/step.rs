//! One step of a variant: a prompt, a function or program, or an HTTP call.

use std::time::Duration;

use evalpipe_config::StepSpec;
use evalpipe_core::{Role, Row, Span, SpanKind, StableHash};
use evalpipe_llm::Model;
use evalpipe_prompt::Prompt;
use evalpipe_worker::Failure;
use serde_json::{Map, Value as Json};

use crate::action::{Action, Called};
use crate::reply::is_envelope;
use crate::{CallContext, GIVEN_ROLES, VariantOutput};

/// One call in a variant's chain, and where its result goes.
pub struct Step {
    pub action: Box<dyn Action>,
    /// The column that gets the whole result.
    pub output: Option<String>,
    /// Equal for steps that do the same.
    pub identity: String,
    pub timeout: Option<Duration>,
}

impl Step {
    pub fn new(action: Box<dyn Action>, spec: &StepSpec) -> Step {
        let output = spec.output.clone();
        let identity =
            StableHash::of_json(&(action.settings(), action.headers_digest(), &output)).hex(16);
        Step { action, output, identity, timeout: spec.kind.timeout() }
    }

    /// Changes with the step, and with what it reads of this row.
    pub fn key(&self, row: &Row) -> String {
        let text = |name: &str| row.get(name).map(|cell| cell.as_str());
        let mut cells: Vec<_> = match self.action.reads() {
            Some(names) => names.iter().map(|name| (name.as_str(), text(name))).collect(),
            None => row.variables().map(|(name, cell)| (name, Some(cell.as_str()))).collect(),
        };
        cells.sort_unstable();
        let chat = row.chat().and_then(|_| row.value(Role::Messages.name()));
        // The store's copy of a file is named by its content.
        let files = Vec::from_iter(
            row.files
                .iter()
                .map(|file| file.content.file_name().map(|name| name.to_string_lossy())),
        );
        StableHash::of_json(&(&self.identity, cells, chat, files)).hex(16)
    }

    /// The names that every row must supply.
    pub fn needs(&self) -> &[String] {
        self.action.needs()
    }

    /// Whether the step may add this column for later steps and metrics.
    pub fn may_give(&self, name: &str) -> bool {
        if name == evalpipe_core::STEPS && self.may_give(Role::ToolCalls.name()) {
            return true;
        }
        let role = Role::named(name);
        let is_result = match &self.output {
            Some(output) => output == name || (role.is_some() && Role::named(output) == role),
            None if self.action.names_columns() => role.is_none_or(is_output_role),
            None => role == Some(Role::Response),
        };
        is_result || self.action.may_add(name, role)
    }

    /// False only where the step surely ignores this role.
    pub fn may_read(&self, role: Role) -> bool {
        self.action
            .reads()
            .is_none_or(|names| names.iter().any(|name| Role::named(name) == Some(role)))
    }

    pub fn prompt(&self) -> Option<&Prompt> {
        self.action.prompted().map(|(prompt, _)| prompt)
    }

    pub fn model(&self) -> Option<&Model> {
        self.action.prompted().map(|(_, model)| model)
    }

    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = self.action.settings();
        settings.extend(self.output.clone().map(|output| ("output", output)));
        settings
    }

    pub async fn call(
        &self,
        row: &Row<'_>,
        context: CallContext<'_>,
    ) -> Result<VariantOutput, Failure> {
        if let Some(missing) = self.needs().iter().find(|name| row.get(name).is_none()) {
            return Err(Failure::Row(format!("the row has no `{missing}`")));
        }
        let Called { result, mut output } = self.action.call(row, context).await?;
        if output.failure.is_some() {
            return Ok(output);
        }
        if let Some(result) = result {
            self.place(result, &mut output.columns)?;
        }
        output.read_response(row).map_err(Failure::Row)?;
        Ok(output)
    }

    /// The span of a call that has just ended, and that reported none of its own.
    pub fn span(&self, output: &VariantOutput) -> Span {
        let (kind, name) = match (self.prompt(), output.columns.contains_key(Role::Context.name()))
        {
            (Some(prompt), _) => (SpanKind::Model, prompt.name().to_owned()),
            (None, true) => (SpanKind::Retrieval, self.action.settings().swap_remove(0).1),
            (None, false) => (SpanKind::Other, self.action.settings().swap_remove(0).1),
        };
        let names = [
            self.output.as_deref().map(column_name),
            Some(Role::Context.name()),
            Some(Role::Response.name()),
        ];
        let result = names.into_iter().flatten().find_map(|name| output.columns.get(name));
        let end = Span::now();
        let span = Span::between(end - output.seconds.unwrap_or(0.0), end, kind, &name);
        Span {
            output: result.cloned().unwrap_or_default(),
            model: self.model().map(|model| model.identity().to_owned()),
            ..span.with_usage(output.usage)
        }
    }

    /// What a dry run uses in place of the step's result. `label` makes each differ, as real ones would.
    pub fn placeholder(&self, label: &str) -> VariantOutput {
        let column = self.output.as_deref().map_or(Role::Response.name(), column_name);
        let columns = [column, Role::Context.name()].into_iter().filter(|name| self.may_give(name));
        VariantOutput {
            columns: columns
                .map(|name| (name.to_owned(), format!("<{name} {label}>").into()))
                .collect(),
            ..Default::default()
        }
    }

    fn place(&self, result: Json, columns: &mut Map<String, Json>) -> Result<(), Failure> {
        match (&self.output, result) {
            (_, Json::Null) => return Err(Failure::Row("it returned nothing".to_owned())),
            (Some(output), whole) => drop(columns.insert(column_name(output).to_owned(), whole)),
            (None, Json::Object(named)) if self.action.names_columns() && !is_envelope(&named) => {
                // A role's own name wins over its other names.
                let is_own =
                    |name: &str| named.contains_key(column_name(name)) && column_name(name) != name;
                let kept = named.iter().filter(|(name, _)| !is_own(name));
                columns.extend(
                    kept.map(|(name, value)| (column_name(name).to_owned(), value.clone())),
                );
            }
            (None, whole) => drop(columns.insert(Role::Response.to_string(), whole)),
        }
        Ok(())
    }
}

fn is_output_role(role: Role) -> bool {
    GIVEN_ROLES.contains(&role) || role == Role::Messages
}

fn column_name(name: &str) -> &str {
    Role::named(name).filter(|role| is_output_role(*role)).map_or(name, |role| role.name())
}
