//! One question to one model: asked, read, and asked once more if the reply cannot be read.

use std::borrow::Cow;

use evalpipe_core::excerpt;
use evalpipe_llm::{
    CallError, Content, FaultKind, Finish, Halt, Message, Meter, Model, Part, Reply, Request,
    RowFault,
};
use serde_json::Value as Json;

use crate::reply::Ending;

const LIMIT_NAMES: [&str; 2] = ["max_tokens", "max_completion_tokens"];

/// A token limit this low is meant to let through a score and nothing else.
const SCORE_LIMIT: u64 = 5;

/// The least room that a second attempt gets after a reply was cut off.
const RAISED_LIMIT: u64 = 4096;

/// How much of an unreadable reply a row's error shows.
const SHOWN_REPLY: usize = 2000;

/// Why a row cannot be scored now, though nothing is wrong with the row.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Stop {
    /// The run must end.
    #[error(transparent)]
    Halt(Halt),
    /// The request waits in a batch, or this is a dry run.
    #[error("the request has not been answered yet")]
    Deferred,
}

pub(super) fn row_fault(message: impl Into<String>) -> CallError {
    CallError::Row(RowFault { message: message.into(), kind: FaultKind::Other })
}

pub(super) struct Question<'a> {
    pub model: &'a Model,
    pub request: &'a Request,
    pub sample: u32,
    /// What the second attempt adds to the prompt.
    pub reminder: &'a str,
    pub meter: &'a Meter,
}

impl Question<'_> {
    pub async fn ask<T>(
        &self,
        read: impl Fn(&Reply, Ending) -> Result<T, String> + Sync,
    ) -> Result<T, CallError> {
        let Question { model, sample, meter, .. } = *self;
        let request = &*self.seeded();
        // Even an unreadable first reply is kept, or a rerun would pay for it again on its way to
        // the second. An unreadable second reply is not, so a rerun does ask afresh.
        let first = model.judge(request, sample, &|_| true, meter).await?;
        if let Ok(answer) = read(&first, ending(request, &first)) {
            return Ok(answer);
        }
        let again = self.rephrased(request.clone(), &first);
        let read = |reply: &Reply| read(reply, ending(&again, reply));
        let second = model.judge(&again, sample, &|reply| read(reply).is_ok(), meter).await?;
        read(&second).map_err(|cause| {
            let shown = excerpt(&second.text, SHOWN_REPLY);
            row_fault(format!("cannot use the judge's reply, as {cause}: {shown}"))
        })
    }

    /// With one seed, every sample would be the same reply.
    fn seeded(&self) -> Cow<'_, Request> {
        let mut request = Cow::Borrowed(self.request);
        let seed = self.request.parameters.get("seed").or(self.model.parameters().get("seed"));
        if let Some(seed) = seed.and_then(Json::as_i64).filter(|_| self.sample > 0) {
            let sample_seed = seed.wrapping_add(self.sample.into());
            request.to_mut().parameters.insert("seed".into(), sample_seed.into());
        }
        request
    }

    fn rephrased(&self, mut request: Request, first: &Reply) -> Request {
        add_user_text(&mut request, self.reminder);
        let limit = token_limit(&request);
        if first.finish == Finish::Length || limit.is_some_and(|limit| limit <= SCORE_LIMIT) {
            let used = limit.unwrap_or(first.usage.output_tokens);
            let name = LIMIT_NAMES.into_iter().find(|name| request.parameters.contains_key(*name));
            let raised = used.saturating_mul(2).max(RAISED_LIMIT);
            request.parameters.insert(name.unwrap_or(LIMIT_NAMES[0]).into(), raised.into());
        }
        request
    }
}

fn token_limit(request: &Request) -> Option<u64> {
    LIMIT_NAMES.iter().find_map(|name| request.parameters.get(*name).and_then(Json::as_u64))
}

fn ending(request: &Request, reply: &Reply) -> Ending {
    match (reply.finish, token_limit(request)) {
        (Finish::Length, Some(..=SCORE_LIMIT)) => Ending::AtScoreLimit,
        (Finish::Length, _) => Ending::CutOff,
        _ => Ending::Finished,
    }
}

/// Extends a final user message, since some chat templates refuse two in a row.
pub(super) fn add_user_text(request: &mut Request, text: &str) {
    let last = request.messages.last_mut().filter(|message| message.role == "user");
    match last.map(|message| &mut message.content) {
        Some(Content::Text(content)) => content.extend(["\n\n", text]),
        Some(Content::Parts(parts)) => parts.push(Part::text(text)),
        None => request.messages.push(Message::user(text)),
    }
}

/// The row faults among the results, unless one of them stops the run or waits for a batch.
pub(super) fn settle<T>(
    results: Vec<Result<T, CallError>>,
) -> Result<Vec<Result<T, RowFault>>, CallError> {
    if let Some(Err(halt)) = results.iter().find(|result| matches!(result, Err(CallError::Halt(_))))
    {
        return Err(halt.clone());
    }
    let each = results.into_iter().map(|result| match result {
        Ok(answer) => Ok(Ok(answer)),
        Err(CallError::Row(fault)) => Ok(Err(fault)),
        Err(stop) => Err(stop),
    });
    each.collect()
}
