//! A chat request as a [`Call`]: merged with the model's defaults, adapted and translated.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use evalpipe_providers::apis::{Answer, Caching, ChatApi, Target, Verdict, to_bytes};
use evalpipe_providers::failure::{Cause, Failure};
use evalpipe_providers::parameters::{EFFORT, LIMITS, Parameters, limit};
use evalpipe_providers::tokens::Tokens;
use reqwest::Url;
use serde_json::Value as Json;

use super::Inner;
use super::send::Call;
use crate::adapt::{Change, Changes, Sending, may_omit};
use crate::cache::Key;
use crate::patience::Timing;
use crate::profile::Profile;
use crate::truncation::was_truncated;
use crate::{
    CallError, Content, FaultKind, Finish, Message, Meter, OpenAiApi, Part, Provider, Reply,
    Request, RowFault, lock,
};

/// Ours to set.
const RESERVED: [&str; 4] = ["model", "messages", "stream", "stream_options"];
/// Anthropic's client refuses to ask for more tokens than this without a stream.
const LONG_REPLY: u64 = 21_333;
/// How often a judge is asked again when the server finds that its JSON is broken.
const RESAMPLES: u8 = 2;

/// Who is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asked {
    /// The sample's number tells equal requests apart.
    Judge {
        sample: u32,
    },
    SystemUnderTest,
}

/// How a request travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Direct,
    /// Directly, to learn what the model refuses before a batch is sent.
    Trial,
    Batch,
}

pub(crate) struct Chat<'a> {
    model: &'a Inner,
    request: &'a Request,
    asked: Asked,
    /// As asked for, in the order of their names.
    pub parameters: Cow<'a, Parameters>,
    /// Stands for the request as it was asked for.
    pub key: Key,
    pub profile: Arc<Profile>,
    pub route: Route,
    /// This request's own changes. Others take them up only once it has been answered with them,
    /// so that one odd row changes no other.
    pub untried: Changes,
    /// The latest attempt.
    pub sent: Sending,
    estimate: Tokens,
    caching: Option<Caching>,
    resamples: u8,
}

impl<'a> Chat<'a> {
    pub fn new(model: &'a Inner, request: &'a Request, asked: Asked) -> Result<Self, CallError> {
        model.chat_api(false)?;
        let parameters = merged(&model.settings.parameters, &request.parameters);
        let api =
            if model.settings.api == Some(OpenAiApi::Responses) { "responses" } else { "chat" };
        let key = match asked {
            Asked::Judge { sample } => model.key(&(api, &request.messages, &parameters, sample)),
            Asked::SystemUnderTest => Key::default(),
        };
        // Each sample has a seed of its own, and a model takes all seeds or none.
        let form = Vec::from_iter(
            parameters.iter().map(|(name, value)| (name, (name != "seed").then_some(value))),
        );
        let profile =
            model.key(&("profile", model.settings.api, form, asked == Asked::SystemUnderTest));
        let chat = Chat {
            profile: model.profile(profile),
            estimate: Tokens::estimate(request, limit(&parameters)),
            route: Route::Direct,
            untried: Changes::default(),
            sent: Sending::default(),
            caching: None,
            resamples: 0,
            model,
            request,
            asked,
            parameters,
            key,
        };
        let mut known = chat.profile.changes();
        chat.fit_api(&mut known)?;
        chat.profile.learn(&known);
        Ok(chat)
    }

    /// The cache key of the request as it is sent with these changes.
    pub fn key_with(&self, changes: &Changes) -> Key {
        if changes.0.is_empty() {
            return self.key;
        }
        blake3::keyed_hash(&self.key, &to_bytes(&changes.sorted())).into()
    }

    /// Each form in which the request may have been sent before, the latest first.
    pub fn earlier_forms(&self) -> impl Iterator<Item = (Key, Changes)> {
        let Changes(learnt) = self.profile.changes();
        (0..=learnt.len()).rev().map(move |count| {
            let changes = Changes(learnt[..count].to_vec());
            (self.key_with(&changes), changes)
        })
    }

    /// Adds the request, as it was sent with these changes, and its reply to the row's exchanges.
    pub fn record(&self, changes: &Changes, outcome: Result<&Reply, &RowFault>, meter: &Meter) {
        let Ok(api) = self.model.chat_api(self.is_responses(changes)) else { return };
        let (messages, mut parameters) = self.adapted(api, changes);
        let secrets = &self.model.shared.env.secrets;
        for (_, value) in parameters.iter_mut().filter(|(name, _)| *name != "response_format") {
            secrets.redact_json(value);
        }
        let mut sent = Request { messages: messages.into_owned(), parameters };
        // A judge's messages have lost their secrets already.
        if self.is_under_test()
            && let Cow::Owned(redacted) = sent.redacted(secrets)
        {
            sent = redacted;
        }
        meter.record(sent, outcome);
    }

    /// The same for the latest attempt, if its error cost the row.
    pub fn record_failure(&self, error: &CallError, meter: &Meter) {
        if let CallError::Row(fault) = error {
            self.record(&self.sent.changes, Err(fault), meter);
        }
    }

    fn is_under_test(&self) -> bool {
        self.asked == Asked::SystemUnderTest
    }

    fn is_responses(&self, changes: &Changes) -> bool {
        self.model.settings.api == Some(OpenAiApi::Responses) || changes.has(&Change::Responses)
    }

    /// Adds the changes that are known without asking, or says why the API cannot take the request.
    fn fit_api(&self, changes: &mut Changes) -> Result<&'static ChatApi, CallError> {
        let model = self.model;
        let api = model.chat_api(self.is_responses(changes))?;
        for message in &self.request.messages {
            let Content::Parts(parts) = &message.content else { continue };
            for (media_type, _) in parts.iter().filter_map(Part::inline) {
                model
                    .check_media(api, &media_type)
                    .map_err(|cause| RowFault::new(FaultKind::Other, cause))?;
            }
        }
        for (name, value) in
            self.parameters.iter().filter(|(name, _)| api.lacks.contains(&name.as_str()))
        {
            if !may_omit(name, value, self.is_under_test()) {
                return Err(model
                    .fault(FaultKind::Other, &not_left_out(name, "its API has no such parameter"))
                    .into());
            }
            changes.add(Change::Without(name.clone()));
        }
        let is_fixed = model.pricing.listing.is_some_and(|listing| listing.has_fixed_temperature);
        if let Some(temperature) = self.parameters.get("temperature").filter(|_| is_fixed) {
            if !self.is_under_test() && may_omit("temperature", temperature, false) {
                changes.add(Change::FixedTemperature);
            } else {
                model.notice("is made for one temperature, and may ignore or refuse the `temperature` that is set");
            }
        }
        Ok(api)
    }

    fn target(&self, streams: bool, caching: Caching) -> Target<'a> {
        let Inner { address, name, pricing, .. } = self.model;
        let (root, model_root) = (&address.root, &address.model_root);
        Target {
            root,
            model_root,
            model: name,
            is_official: address.official,
            listing: pricing.listing,
            streams,
            caching,
        }
    }

    fn adapted(&self, api: &ChatApi, changes: &Changes) -> (Cow<'a, [Message]>, Parameters) {
        let mut parameters = Parameters::clone(&self.parameters);
        (api.prepare)(&mut parameters, &self.target(false, Caching::Usual));
        let mut messages = Cow::Borrowed(self.request.messages.as_slice());
        changes.apply(&mut messages, &mut parameters);
        (messages, parameters)
    }

    /// A stream costs more to read, so it is kept for replies that may be long in coming.
    fn wants_stream(&self) -> bool {
        let may_be_slow = || {
            let thinks = match self.parameters.get(EFFORT).and_then(Json::as_str) {
                Some(effort) => !matches!(effort, "none" | "minimal" | "low"),
                None if self.parameters.contains_key("thinking")
                    || self.parameters.contains_key("reasoning") =>
                {
                    true
                }
                None => {
                    self.is_under_test()
                        && self.model.pricing.listing.is_some_and(|listing| listing.reasons)
                }
            };
            thinks
                || limit(&self.parameters) > Some(LONG_REPLY)
                || lock(&self.profile.timing).needs_stream()
        };
        self.route != Route::Batch && self.model.settings.stream.unwrap_or_else(may_be_slow)
    }

    fn may_stream(&self, api: &ChatApi, changes: &Changes) -> bool {
        api.can_stream && !changes.has(&Change::NoStream) && self.wants_stream()
    }

    fn caching(&mut self, changes: &Changes) -> Caching {
        if self.is_under_test() || changes.has(&Change::NoCacheMarks) {
            return Caching::Usual;
        }
        *self.caching.get_or_insert_with(|| {
            lock(&self.model.served.system_texts).caching(&self.request.messages)
        })
    }
}

impl Call for Chat<'_> {
    type Output = Reply;

    fn estimate(&self) -> Tokens {
        self.estimate
    }

    fn timing(&self) -> &Mutex<Timing> {
        &self.profile.timing
    }

    fn request(&mut self) -> Result<(Url, Vec<u8>), CallError> {
        let model = self.model;
        let mut changes = self.profile.changes();
        changes.merge(&self.untried);
        let api = self.fit_api(&mut changes)?;
        let (streams, caching) = (self.may_stream(api, &changes), self.caching(&changes));
        let (messages, parameters) = self.adapted(api, &changes);
        let is_responses = self.is_responses(&changes);
        self.sent = Sending {
            parameters: parameters.clone(),
            may_switch: !is_responses
                && model.settings.api.is_none()
                && model.api().responses.is_some(),
            profile: self.profile.key,
            is_under_test: self.is_under_test(),
            changes,
            is_responses,
            streams,
        };
        let target = self.target(streams, caching);
        let body = (api.body)(&target, messages, parameters)
            .map_err(|cause| model.fault(FaultKind::Other, &cause))?;
        Ok(((api.url)(&target), body))
    }

    fn read(&mut self, body: &Json) -> Result<Answer<Reply>, Failure> {
        let model = self.model;
        let (mut answer, change) = model.read_reply(&self.sent, body)?;
        match change {
            Some(change) => drop(self.untried.add(change)),
            None => self.profile.prove(&self.sent.changes),
        }
        let may_truncate = model.settings.provider == Provider::OpenAi && !model.address.official;
        match (answer.tokens, &answer.verdict) {
            (Some(Tokens { input, .. }), _)
                if may_truncate
                    && was_truncated(&self.request.messages, self.estimate.input, input) =>
            {
                let message = format!(
                    "the server read only {input} of about {} tokens. Give the model a longer context; \
                     for Ollama, set OLLAMA_CONTEXT_LENGTH",
                    self.estimate.input
                );
                answer.verdict = Verdict::Fault(RowFault::new(FaultKind::TooLong, message));
            }
            (None, Verdict::Done(reply)) => {
                let output = Tokens::in_text(&reply.text) + Tokens::in_text(&reply.reasoning);
                answer.tokens = Some(Tokens { output, ..self.estimate });
            }
            _ => {}
        }
        Ok(answer)
    }

    fn adapt(&mut self, failure: &mut Failure) -> bool {
        if failure.is_abandoned && failure.cause == Cause::Passing && !self.sent.streams {
            lock(&self.profile.timing).was_cut = true;
            let api = self.model.chat_api(self.sent.is_responses);
            return api.is_ok_and(|api| self.may_stream(api, &self.sent.changes));
        }
        let Some(rejection) = failure.rejection.as_deref() else { return false };
        // Groq checks the JSON after the model has written it. A variant's is a result of the test.
        if rejection.coded(&["json_validate_failed"]) {
            self.resamples += 1;
            return !self.is_under_test() && self.resamples <= RESAMPLES;
        }
        if let Some(change) = self.sent.remedy(rejection) {
            return self.untried.add(change);
        }
        if let Some(name) =
            self.sent.refused(rejection).filter(|_| failure.cause == Cause::Fault(FaultKind::Other))
        {
            failure.message = not_left_out(name, &failure.message);
            // A batch would be refused too.
            self.route = Route::Direct;
        }
        false
    }

    fn is_trial(&self) -> bool {
        self.route == Route::Trial
    }
}

impl Inner {
    /// What a reply says, and the change with which the request is to be sent again, if it is.
    pub fn read_reply(
        &self,
        sent: &Sending,
        body: &Json,
    ) -> Result<(Answer<Reply>, Option<Change>), Failure> {
        let api = self
            .chat_api(sent.is_responses)
            .map_err(|halt| Failure::new(Cause::Halt(halt.kind), halt.message))?;
        let mut answer = (api.read)(body)?;
        let Verdict::Done(reply) = &mut answer.verdict else { return Ok((answer, None)) };
        if reply.model.is_empty() {
            reply.model.clone_from(&self.name);
        }
        if sent.is_under_test {
            return Ok((answer, None));
        }
        reply.redact(&self.shared.env.secrets);
        if reply.finish == Finish::Refusal {
            let said = format!("{} {}", reply.text, reply.reasoning);
            answer.verdict = Verdict::Fault(RowFault::new(FaultKind::Refused, said.trim()));
            return Ok((answer, None));
        }
        let only_thought =
            reply.finish == Finish::Length && reply.text.is_empty() && reply.tool_calls.is_empty();
        let change = sent.more_room().filter(|_| only_thought);
        if change.is_some() {
            answer.verdict = Verdict::Again;
        }
        Ok((answer, change))
    }
}

/// The request's parameters over the model's, in the order of their names.
fn merged<'a>(of_model: &Parameters, of_request: &'a Parameters) -> Cow<'a, Parameters> {
    let is_sent = |name: &str, value: &Json| {
        !value.is_null()
            && !value.as_array().is_some_and(Vec::is_empty)
            && !RESERVED.contains(&name)
    };
    let is_plain =
        |(name, value): (&String, _)| is_sent(name, value) && name != "max_output_tokens";
    if of_model.is_empty() && of_request.keys().is_sorted() && of_request.iter().all(is_plain) {
        return Cow::Borrowed(of_request);
    }
    let mut parameters = Parameters::new();
    for layer in [of_model, of_request] {
        let is_limit = |name: &str| LIMITS.contains(&name) || name == "max_output_tokens";
        if layer.keys().any(|name| is_limit(name)) {
            parameters.retain(|name, _| !is_limit(name));
        }
        parameters.extend(layer.clone());
    }
    if let Some(limit) = parameters.shift_remove("max_output_tokens") {
        parameters.insert("max_tokens".into(), limit);
    }
    parameters.retain(|name, value| is_sent(name, value));
    parameters.sort_keys();
    Cow::Owned(parameters)
}

fn not_left_out(name: &str, cause: &str) -> String {
    format!("change or remove `{name}` in the prompt file or the pipeline ({cause})")
}
