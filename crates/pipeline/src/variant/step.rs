//! One step of a variant: a prompt, a function or program, or an HTTP call.

use evalpipe_core::{REASONING, Role, Row, excerpt};
use evalpipe_judge::Prompt;
use evalpipe_llm::{CallError, FaultKind, Finish, Meter, Model, Reply, StreamEvent, assemble};
use serde_json::{Map, Value as Json};

use super::reply::{is_envelope, reported_error};
use super::{Ending, FINISH_REASON, GIVEN_ROLES, Given, Http};
use crate::worker::{Failure, Pool};

pub(crate) struct Step {
    pub action: Action,
    /// The column that gets the whole result.
    pub output: Option<String>,
}

pub(crate) enum Action {
    Prompt(Prompt, Model),
    /// With its `args`, as they may be shown.
    Worker(Box<Pool>, Option<String>),
    Http(Box<Http>),
}

impl Step {
    /// The names that every row must supply.
    pub fn needs(&self) -> &[String] {
        match &self.action {
            Action::Prompt(prompt, _) => prompt.variables(),
            Action::Worker(pool, _) => &pool.greeting.needs,
            Action::Http(http) => &http.template.variables.needed,
        }
    }

    /// Whether the step may add this column for later steps and metrics.
    pub fn may_give(&self, name: &str) -> bool {
        let role = Role::named(name);
        let is_output = match &self.output {
            Some(output) => output == name || (role.is_some() && Role::named(output) == role),
            None => role == Some(Role::Response),
        };
        is_output
            || match &self.action {
                Action::Prompt(..) => role == Some(Role::ToolCalls) || name == REASONING,
                Action::Worker(..) => {
                    self.output.is_none()
                        && role.is_none_or(|role| {
                            GIVEN_ROLES.contains(&role) || role == Role::Messages
                        })
                }
                Action::Http(http) => role.is_some_and(|role| http.may_give(role)),
            }
    }

    /// False only where the step surely ignores this role.
    pub fn may_read(&self, role: Role) -> bool {
        let names = match &self.action {
            Action::Prompt(prompt, _) => Some(prompt.all_variables()),
            Action::Worker(pool, _) => pool.greeting.reads.as_deref(),
            Action::Http(http) => Some(http.template.variables.read.as_slice()),
        };
        names.is_none_or(|names| names.iter().any(|name| Role::named(name) == Some(role)))
    }

    pub fn model(&self) -> Option<&Model> {
        if let Action::Prompt(_, model) = &self.action { Some(model) } else { None }
    }

    pub fn concurrency(&self) -> usize {
        match &self.action {
            Action::Prompt(_, model) => model.concurrency(),
            Action::Worker(pool, _) => pool.concurrency,
            Action::Http(http) => http.concurrency,
        }
    }

    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = match &self.action {
            Action::Prompt(prompt, model) => {
                let own = [
                    ("prompt", prompt.digest().to_owned()),
                    ("model", model.identity().to_owned()),
                ];
                let parameters = Some(model.parameters()).filter(|all| !all.is_empty());
                own.into_iter()
                    .chain(
                        parameters.map(|all| ("parameters", Json::from(all.clone()).to_string())),
                    )
                    .collect()
            }
            Action::Worker(pool, args) => {
                let own = [("program", pool.launch.title.clone()), ("code", pool.digest())];
                own.into_iter().chain(args.clone().map(|args| ("args", args))).collect()
            }
            Action::Http(http) => http.settings.clone(),
        };
        settings.extend(self.output.clone().map(|output| ("output", output)));
        settings
    }

    pub async fn call(&self, row: &Row<'_>, meter: &Meter) -> Result<Given, Failure> {
        if let Some(missing) = self.needs().iter().find(|name| row.get(name).is_none()) {
            return Err(Failure::Row(format!("the row has no `{missing}`")));
        }
        let mut given = Given::default();
        let result = match &self.action {
            Action::Prompt(prompt, model) => {
                let reply =
                    model.generate(&prompt.request_for(row).map_err(Failure::Row)?, meter).await?;
                given = of_model(&reply, self.may_give(Role::Response.name()));
                Some(reply.text.into())
            }
            Action::Worker(pool, _) => {
                let (result, took) = pool.call(row).await?;
                given.seconds = Some(took.as_secs_f64());
                Some(joined(result)?)
            }
            Action::Http(http) => {
                given = http.call(row).await?;
                given.columns.shift_remove(Role::Response.name())
            }
        };
        if let Some(result) = result {
            self.place(result, &mut given.columns)?;
        }
        given.read_response(row).map_err(Failure::Row)?;
        Ok(given)
    }

    /// What a dry run uses in place of the step's result. `label` makes each differ, as real ones would.
    pub fn placeholder(&self, label: &str) -> Given {
        let column = self.output.as_deref().map_or(Role::Response.name(), column_name);
        let columns = [column, Role::Context.name()].into_iter().filter(|name| self.may_give(name));
        Given {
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
            (None, Json::Object(named))
                if matches!(self.action, Action::Worker(..)) && !is_envelope(&named) =>
            {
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

/// What a function returned, with a provider's chunks put together. An error in place of an answer fails the row.
fn joined(result: Json) -> Result<Json, Failure> {
    let is_blank = |name: &&str| result.get(name).is_some_and(|own| own.is_null() || own == "");
    if let Some(error) = reported_error(&result["error"])
        && Role::Response.names().iter().any(is_blank)
    {
        return Err(Failure::Row(format!(
            "it returned an error: {}",
            excerpt(&error.to_string(), 200)
        )));
    }
    match result.as_array().and_then(|chunks| assemble(&StreamEvent::of_list(chunks))) {
        Some(whole) => Ok(whole.map_err(Failure::Unavailable)?.body),
        None => Ok(result),
    }
}

/// All of a model's reply but its text. `is_response` says whether that is the row's response.
fn of_model(reply: &Reply, is_response: bool) -> Given {
    let mut columns = Map::new();
    if !reply.tool_calls.is_empty() {
        columns.insert(Role::ToolCalls.to_string(), reply.tool_calls.clone().into());
    }
    if is_response && !reply.reasoning.is_empty() {
        columns.insert(REASONING.to_owned(), reply.reasoning.as_str().into());
    }
    let ending = match reply.finish {
        Finish::Length => Some(Ending::CutOff),
        Finish::Refusal | Finish::Filtered => Some(Ending::Refused),
        Finish::Stop | Finish::ToolCalls => None,
    };
    columns.extend(ending.map(|ending| (FINISH_REASON.to_owned(), ending.name().into())));
    // A filter's block comes as an error, whose time and tokens say nothing about the model.
    let is_timed = reply.finish != Finish::Filtered;
    let (seconds, usage) =
        (is_timed.then_some(reply.latency.as_secs_f64()), is_timed.then_some(reply.usage));
    Given { columns, seconds, usage, first_token: None }
}

fn column_name(name: &str) -> &str {
    Role::named(name)
        .filter(|role| GIVEN_ROLES.contains(role) || *role == Role::Messages)
        .map_or(name, |role| role.name())
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Row(fault) if fault.kind == FaultKind::CutOff => Failure::Row(fault.message),
            CallError::Row(fault) => Failure::Unavailable(fault.message),
            CallError::Halt(halt) => Failure::Halt(halt),
            CallError::Deferred => Failure::Deferred,
        }
    }
}
