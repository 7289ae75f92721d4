//! A step that calls the user's function or program.

use evalpipe_core::{Role, Row, excerpt};
use evalpipe_llm::{StreamEvent, assemble};
use evalpipe_worker::{Failure, Language, Pool, ReadFiles};
use futures::future::BoxFuture;
use serde_json::Value as Json;

use crate::reply::reported_error;
use crate::{Action, CallContext, Called, VariantOutput};

impl Action for Pool {
    fn needs(&self) -> &[String] {
        &self.greeting.needs
    }

    fn reads(&self) -> Option<&[String]> {
        self.greeting.reads.as_deref()
    }

    fn may_add(&self, _: &str, _: Option<Role>) -> bool {
        false
    }

    fn names_columns(&self) -> bool {
        true
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = vec![("program", self.launch.title.clone()), ("code", self.digest())];
        settings.extend(self.launch.shown_args.clone().map(|args| ("args", args)));
        settings
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn read_files(&self) -> Option<&ReadFiles> {
        Some(&self.read_files)
    }

    fn unseen(&self) -> Option<String> {
        let title = &self.launch.title;
        Some(match self.launch.language {
            Some(Language::Python) if self.launch.caller.is_none() => {
                format!("the packages, variables and services that `{title}` uses")
            }
            Some(Language::JavaScript) => {
                format!("the packages, variables, services and data files that `{title}` uses")
            }
            _ => format!("all that `{title}` reads or calls"),
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(Pool::close(self))
    }

    fn call<'a>(
        &'a self,
        row: &'a Row<'a>,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Called, Failure>> {
        Box::pin(async move {
            let (result, took) = Pool::call(self, row, context.ticket).await?;
            let output = VariantOutput { seconds: Some(took.as_secs_f64()), ..Default::default() };
            Ok(Called { result: Some(joined(result)?), output })
        })
    }
}

/// What a function returned, with a provider's chunks put together. An error in place of an answer fails the row.
fn joined(result: Json) -> Result<Json, Failure> {
    let is_blank =
        |name: &&str| result.get(name).is_some_and(|field| field.is_null() || field == "");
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
