//! What a kind of step must provide. A new kind is a file like `prompt.rs`, and a line in `plan/variants.rs`.

use evalpipe_collector::Ticket;
use evalpipe_core::{Role, Row};
use evalpipe_llm::{Meter, Model};
use evalpipe_prompt::Prompt;
use evalpipe_worker::{Failure, ReadFiles};
use futures::future::BoxFuture;
use serde_json::Value as Json;

use crate::VariantOutput;

/// The call that a step makes.
pub trait Action: Send + Sync {
    /// The names that every row must supply.
    fn needs(&self) -> &[String];

    /// Every name that it may read. `None` if it gets the whole row.
    fn reads(&self) -> Option<&[String]>;

    /// Whether it may add this column beside its result. `role` is the one that goes by that name.
    fn may_add(&self, name: &str, role: Option<Role>) -> bool;

    /// Whether a result that is an object holds columns by name.
    fn names_columns(&self) -> bool {
        false
    }

    /// What a comparison names when it differs between runs.
    fn settings(&self) -> Vec<(&'static str, String)>;

    /// Changes with the headers that it sends, apart from keys.
    fn headers_digest(&self) -> Option<String> {
        None
    }

    /// Its prompt and model, if evalpipe itself asks the model.
    fn prompted(&self) -> Option<(&Prompt, &Model)> {
        None
    }

    /// How many of its calls may be in flight at once.
    fn concurrency(&self) -> usize;

    /// The project's files that its code has read so far.
    fn read_files(&self) -> Option<&ReadFiles> {
        None
    }

    /// What it depends on that evalpipe cannot see into, in words.
    fn unseen(&self) -> Option<String> {
        None
    }

    /// Lets its processes end as scripts do.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn call<'a>(
        &'a self,
        row: &'a Row<'a>,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Called, Failure>>;
}

/// What one call gave.
pub struct Called {
    /// `None` if `output` already has all of it.
    pub result: Option<Json>,
    /// The columns beside the result, and what the call took.
    pub output: VariantOutput,
}

/// What a call has besides its row.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub meter: &'a Meter,
    pub checkpoints: &'a dyn Checkpoints,
    /// Present if the call's spans are collected.
    pub ticket: Option<&'a Ticket>,
}

/// Where a step that makes several calls keeps each one's result, so that a resume repeats none.
pub trait Checkpoints: Send + Sync {
    fn recall(&self, name: &str) -> Option<Json>;

    /// `meter` has that call alone.
    fn record(&self, name: &str, result: &Json, meter: &Meter);
}
