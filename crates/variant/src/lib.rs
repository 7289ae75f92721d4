//! The system under test: what produces a row's response.

mod action;
mod code;
mod http;
mod journalled;
mod output;
mod prompt;
mod reply;
mod request;
mod reusable;
mod step;
mod tool_loop;
mod tools;
mod traced;

use std::collections::{BTreeMap, BTreeSet};

use evalpipe_config::OnError;
use evalpipe_core::{Answer, Cell, Role, Row, Transcript};
use evalpipe_store::{REPEATS_COLUMN, RESPONSES_SETTING, StepRecord, StoredTry, Summary};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

pub use self::action::{Action, CallContext, Called, Checkpoints};
pub use self::http::Http;
pub use self::output::{FINISH_REASON, FinishReason, TryFailure, VARIANT_SCORES, VariantOutput};
pub use self::prompt::PromptAction;
pub use self::step::Step;
pub use self::tool_loop::{TOOL_STATE, ToolLoop};
pub use self::tools::Tools;
pub use self::traced::Traced;
pub use journalled::Journalled;
pub use reusable::Reusable;

/// The roles that a variant may give.
pub const GIVEN_ROLES: [Role; 3] = [Role::Response, Role::Context, Role::ToolCalls];

/// The `status` of a simulated conversation that broke off.
pub const BROKE_OFF: &str = "failed";

/// One version of the system under test, ready to be called.
pub struct Variant {
    pub name: Option<String>,
    /// What it takes from each list of its table.
    pub axes: IndexMap<String, String>,
    pub repeats: usize,
    pub on_error: OnError,
    pub source: Source,
}

pub enum Source {
    Steps(Vec<Step>),
    Column(String),
    /// The rows are a stored run's results, which already hold what its variant gave.
    Stored(Box<evalpipe_store::Summary>),
    /// The rows are the conversations that a simulation had with it.
    Recorded,
}

/// How one step ended for a row, as the journal keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepResult {
    Ok(VariantOutput),
    /// A model or an endpoint was out of reach, which a resume always tries again.
    #[serde(rename = "Err")]
    Outage(String),
    /// The application said that a service was out of reach.
    Disconnected(String),
    /// The application itself failed, after it came this far.
    Crashed(String, VariantOutput),
}

impl StepResult {
    pub fn into_output(self) -> VariantOutput {
        let blank = VariantOutput::default();
        match self {
            StepResult::Ok(given) => given,
            StepResult::Outage(cause) | StepResult::Disconnected(cause) => {
                blank.failed(cause, false)
            }
            StepResult::Crashed(cause, given) => given.failed(cause, true),
        }
    }
}

/// One entry per try, or why the row could not be tried.
pub type Answers = Result<Vec<VariantOutput>, String>;

impl Variant {
    /// The variant whose responses a stored run has.
    pub fn stored(run: &Summary) -> Variant {
        let (name, axes) = (run.variant.clone(), run.origin.axes.clone());
        Variant {
            name,
            axes,
            repeats: 1,
            on_error: OnError::Error,
            source: Source::Stored(Box::new(run.clone())),
        }
    }

    pub fn steps(&self) -> &[Step] {
        if let Source::Steps(steps) = &self.source { steps } else { &[] }
    }

    /// Whether this column may come from it, and not from the dataset.
    pub fn may_give(&self, name: &str) -> bool {
        match &self.source {
            Source::Stored(summary) => summary.data.given.iter().any(|given| {
                given == name
                    || Role::named(given).is_some_and(|role| Role::named(name) == Some(role))
            }),
            _ => self.steps().iter().any(|step| step.may_give(name)),
        }
    }

    /// Every name that its steps may read. `None` if they get the whole row, or if it has none.
    pub fn reads(&self) -> Option<BTreeSet<String>> {
        match &self.source {
            Source::Steps(steps) => Some(
                steps
                    .iter()
                    .map(|step| step.action.reads())
                    .collect::<Option<Vec<_>>>()?
                    .concat()
                    .into_iter()
                    .collect(),
            ),
            Source::Stored(summary) => summary.origin.reads.clone(),
            Source::Column(_) | Source::Recorded => None,
        }
    }

    /// Changes with what its endpoints are sent as headers, apart from keys.
    pub fn headers_digest(&self) -> String {
        self.steps().iter().filter_map(|step| step.action.headers_digest()).collect()
    }

    /// How the journal names one step of one repeat. No metric's key starts with `@`.
    pub fn journal_key(repeat: usize, step: usize) -> String {
        format!("@{repeat}.{step}")
    }

    /// The repeat and the step that a key of the journal names.
    pub fn of_journal_key(key: &str) -> Option<(usize, usize)> {
        let (repeat, step) = key.strip_prefix('@')?.split_once('.')?;
        repeat.parse().ok().zip(step.parse().ok())
    }

    /// Each step with the files that its code has read so far.
    pub fn step_records(&self) -> Vec<StepRecord> {
        let record = |step: &Step| StepRecord {
            identity: step.identity.clone(),
            timeout: step.timeout,
            files: step.action.read_files().map(|files| files.digests()).unwrap_or_default(),
        };
        self.steps().iter().map(record).collect()
    }

    /// A row's answers, from what `done` says that each repeat gave.
    pub fn answers(&self, row: &Row, done: impl FnMut(usize) -> VariantOutput) -> Answers {
        let with = |columns| VariantOutput { columns, ..Default::default() };
        let answers = match &self.source {
            Source::Column(name) => {
                let cell = row.path(name).ok_or_else(|| format!("the row has no `{name}`"))?;
                // A spreadsheet holds a provider's reply as text.
                let reply =
                    cell.structure().filter(|value| Transcript::read_reply(value).is_some());
                let is_plain = reply.is_none() && Answer::of_text(cell.as_str()).is_none();
                let mut given = with(Map::from_iter([(
                    Role::Response.to_string(),
                    reply.unwrap_or_else(|| cell.to_json()),
                )]));
                if !is_plain {
                    given.read_response(&posed(row)?)?;
                }
                Ok(vec![given])
            }
            Source::Recorded => broke_off(row).map_or(Ok(Vec::new()), Err),
            Source::Stored(summary) => match StoredTry::of_row(row) {
                tries
                    if !tries.is_empty()
                        && summary.data.given.iter().any(|name| name == REPEATS_COLUMN) =>
                {
                    let restored = |StoredTry { columns, error, scored_worst, .. }| VariantOutput {
                        failure: error.map(|cause| TryFailure {
                            cause,
                            is_crash: scored_worst,
                            scores_worst: scored_worst,
                        }),
                        ..with(columns)
                    };
                    Ok(tries.into_iter().map(restored).collect())
                }
                _ if summary.data.given.is_empty() || row.role(Role::Response).is_none() => {
                    Ok(Vec::new())
                }
                _ => {
                    let value = |name: &String| {
                        (name.clone(), row.get(name).map(Cell::to_json).unwrap_or_default())
                    };
                    Ok(vec![with(summary.data.given.iter().map(value).collect())])
                }
            },
            Source::Steps(_) => Ok((0..self.repeats).map(done).collect()),
        };
        let mut answers: Vec<VariantOutput> = answers?;
        for failure in answers.iter_mut().filter_map(|given| given.failure.as_mut()) {
            failure.scores_worst |= failure.is_crash && self.on_error == OnError::Fail;
        }
        // The calls in the data are another application's.
        if row.role(Role::ToolCalls).is_some() {
            for given in &mut answers {
                given.columns.entry(Role::ToolCalls.name()).or_insert(Json::Array(Vec::new()));
            }
        }
        Ok(answers)
    }

    /// What a comparison names when it differs between runs, and what `--resume` needs unchanged.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        match &self.source {
            Source::Column(name) => {
                settings.insert("variant.column".to_owned(), name.clone());
            }
            Source::Recorded => {}
            Source::Stored(summary) => {
                settings = summary.origin.settings.clone();
                settings.retain(|name, _| name.starts_with("variant."));
                // The run that got them, however often they have been scored since.
                let first = summary.origin.settings.get(RESPONSES_SETTING).unwrap_or(&summary.id);
                settings.insert(RESPONSES_SETTING.to_owned(), first.clone());
            }
            Source::Steps(steps) => {
                for (position, step) in steps.iter().enumerate() {
                    let prefix = if steps.len() > 1 {
                        format!("variant.step{}", position + 1)
                    } else {
                        "variant".to_owned()
                    };
                    settings.extend(
                        step.settings()
                            .into_iter()
                            .map(|(name, value)| (format!("{prefix}.{name}"), value)),
                    );
                }
                settings.extend(
                    (self.on_error == OnError::Fail)
                        .then(|| ("variant.on_error".to_owned(), "fail".to_owned())),
                );
                settings.extend(
                    (self.repeats > 1)
                        .then(|| ("variant.repeats".to_owned(), self.repeats.to_string())),
                );
            }
        }
        settings
    }

    pub fn prompts(&self) -> BTreeMap<String, String> {
        if let Source::Stored(summary) = &self.source {
            return summary.origin.prompts.clone();
        }
        let mut prompts = BTreeMap::new();
        for (position, step) in self.steps().iter().enumerate() {
            if let Some(prompt) = step.prompt() {
                let is_taken = prompts.contains_key(prompt.name());
                let name = if is_taken {
                    format!("{} (step {})", prompt.name(), position + 1)
                } else {
                    prompt.name().to_owned()
                };
                prompts.insert(name, prompt.source().to_owned());
            }
        }
        prompts
    }
}

/// The row as a variant gets it. A chat ends where the assistant is to speak, and gives the query.
pub fn posed<'a>(row: &'a Row) -> Result<Row<'a>, String> {
    let mut posed = row.borrowed();
    posed.read_inputs()?;
    posed.pose();
    Ok(posed)
}

/// Why a recorded conversation broke off, if it did. Its missing turns may have been its worst.
fn broke_off(row: &Row) -> Option<String> {
    let text = |name| row.get(name).map(Cell::as_str);
    (text("status")? == BROKE_OFF)
        .then(|| format!("the conversation broke off: {}", text("error").unwrap_or_default()))
}
