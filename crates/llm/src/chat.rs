//! A chat request as a [`Call`]: merged with the model's defaults, adapted and translated.

use std::borrow::Cow;

use reqwest::Url;
use serde_json::Value as Json;

use crate::adapt::{self, Change, Changes, LIMITS, Parameters};
use crate::failure::{Cause, Failure, Rejection};
use crate::ledger::Tokens;
use crate::model::Inner;
use crate::providers::ChatApi;
use crate::send::{Answer, Call, Verdict};
use crate::{CallError, Content, Part};
use crate::{FaultKind, Finish, Halt, Reply, Request, RowFault};

/// Ours to set. A stream, in particular, could not be read.
const RESERVED: [&str; 4] = ["model", "messages", "stream", "stream_options"];

pub(crate) struct Chat<'a> {
    model: &'a Inner,
    api: &'static ChatApi,
    request: &'a Request,
    /// As asked for, in the order of their names.
    pub parameters: Parameters,
    pub sent: Adapted,
}

/// How a request was last sent.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Adapted {
    changes: Changes,
    parameters: Parameters,
    /// Whether it asks the system under test, whose token limit is part of what is tested.
    #[serde(skip)]
    is_under_test: bool,
}

impl<'a> Chat<'a> {
    pub fn new(model: &'a Inner, request: &'a Request) -> Result<Self, CallError> {
        for message in &request.messages {
            let Content::Parts(parts) = &message.content else { continue };
            for (media_type, _) in parts.iter().filter_map(Part::inline) {
                model
                    .check_media(&media_type)
                    .map_err(|cause| RowFault::new(FaultKind::Other, cause))?;
            }
        }
        let mut parameters = model.settings.parameters.clone();
        if LIMITS.iter().any(|name| request.parameters.contains_key(*name)) {
            parameters.retain(|name, _| !LIMITS.contains(&name.as_str()));
        }
        parameters.extend(request.parameters.clone());
        parameters.retain(|name, value| {
            let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
            !is_empty && !RESERVED.contains(&name.as_str())
        });
        parameters.sort_keys();
        Ok(Chat { model, api: model.chat_api()?, request, parameters, sent: Adapted::default() })
    }

    pub fn under_test(model: &'a Inner, request: &'a Request) -> Result<Self, CallError> {
        let sent = Adapted { is_under_test: true, ..Adapted::default() };
        Ok(Chat { sent, ..Chat::new(model, request)? })
    }
}

impl Call for Chat<'_> {
    type Output = Reply;

    fn url(&self) -> Url {
        (self.api.url)(&self.model.address.model_root, &self.model.name)
    }

    fn estimate(&self) -> Tokens {
        Tokens::estimate(self.request, adapt::limit(&self.parameters))
    }

    fn body(&mut self) -> Vec<u8> {
        let (model, api) = (self.model, self.api);
        let mut parameters = self.parameters.clone();
        for name in api.lacks.iter().filter(|name| parameters.contains_key(**name)) {
            model.learn(Change::Without((*name).to_owned()));
        }
        (api.prepare)(&mut parameters, model.address.official);
        let (mut changes, is_under_test) = (model.changes(), self.sent.is_under_test);
        changes.0.retain(|change| !is_under_test || !matches!(change, Change::Room(_)));
        let mut messages = Cow::Borrowed(self.request.messages.as_slice());
        changes.apply(&mut messages, &mut parameters);
        self.sent = Adapted { changes, parameters: parameters.clone(), is_under_test };
        (api.body)(&model.name, messages, parameters)
    }

    fn read(&mut self, body: Json) -> Result<Answer<Reply>, Failure> {
        self.sent.read(self.model, &body)
    }

    fn adapt(&mut self, rejection: &Rejection) -> bool {
        self.sent.adapt(self.model, rejection)
    }
}

impl Adapted {
    pub fn read(&self, model: &Inner, body: &Json) -> Result<Answer<Reply>, Failure> {
        let unserved = |halt: Halt| Failure::new(Cause::Halt(halt.kind), halt.message);
        let mut answer = (model.chat_api().map_err(unserved)?.read)(body)?;
        let Verdict::Done(reply) = &mut answer.verdict else { return Ok(answer) };
        if reply.model.is_empty() {
            reply.model.clone_from(&model.name);
        }
        if self.is_under_test {
            return Ok(answer);
        }
        reply.redact(&model.shared.env.secrets);
        if reply.finish == Finish::Refusal {
            answer.verdict = Verdict::Fault(RowFault::new(FaultKind::Refused, &reply.text));
            return Ok(answer);
        }
        let only_thought =
            reply.finish == Finish::Length && reply.text.is_empty() && reply.tool_calls.is_empty();
        if let Some(change) = self.changes.more_room(&self.parameters).filter(|_| only_thought) {
            model.learn(change);
            answer.verdict = Verdict::Again;
        }
        Ok(answer)
    }

    pub fn adapt(&self, model: &Inner, rejection: &Rejection) -> bool {
        let change = self.changes.remedy(rejection, &self.parameters);
        let change =
            change.filter(|change| !self.is_under_test || !matches!(change, Change::Room(_)));
        change.map(|change| model.learn(change)).is_some()
    }
}
