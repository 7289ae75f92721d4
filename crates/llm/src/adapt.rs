//! The changes that evalpipe may make to a request which a model refuses.
//!
//! It changes what it added itself, and respells the rest. The user's own values are what is being
//! tested, so one that is refused is an error.

use std::borrow::Cow;

use evalpipe_providers::failure::Rejection;
use evalpipe_providers::parameters::{EFFORT, LIMITS, Parameters, ask_for_json, limit, schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::Message;

/// Tokens added to the limit of a judge that thinks before it answers, in the order tried.
const ROOM: [u64; 2] = [4096, 16_384];
/// The lowest cap on `top_logprobs` among the providers.
const FEW_LOGPROBS: u64 = 5;
/// How servers say that a model, or its tools, need the Responses API. The last is Azure's.
const NEEDS_RESPONSES: [&str; 4] =
    ["/responses", "responses api", "not a chat model", "chatcompletion operation does not work"];
const FORMAT_NAMES: [&str; 8] = [
    "responseformat",
    "jsonschema",
    "jsonobject",
    "jsonmode",
    "outputconfig",
    "outputformat",
    "structuredoutput",
    "textformat",
];
const FORMAT_WORDS: [&str; 5] =
    ["json mode", "structured output", "output format", "text.format", "grammar"];
const CACHE_WORDS: [&str; 4] = ["cache_control", "prompt_cache", "cachepoint", "prompt caching"];

/// They are applied in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Change {
    Without(String),
    /// No temperature, because the price table says that the model has no use for one.
    FixedTemperature,
    FewerLogprobs,
    /// The token limit goes under the other of its two names.
    NotLimitName(String),
    Room(u64),
    /// Plain JSON mode, with the schema in the prompt.
    NoSchema,
    /// No `response_format` at all, with the wish for JSON in the prompt.
    NoFormat,
    NoSystemRole,
    Responses,
    NoStream,
    NoCacheMarks,
}

impl Change {
    /// What the user is told, after the model's name. `None` if the replies are not affected.
    pub fn notice(&self) -> Option<String> {
        let varies = "so it is left out, and replies may vary from call to call";
        Some(match self {
            Change::Without(name) if name == "temperature" => {
                format!("does not take `temperature`, {varies}")
            }
            Change::Without(name) => format!("does not take `{name}`, so it is left out"),
            Change::FixedTemperature => format!("has no use for a judge's `temperature`, {varies}"),
            Change::FewerLogprobs => {
                format!("limits `top_logprobs`, so it is asked for {FEW_LOGPROBS}")
            }
            Change::NotLimitName(name) => {
                format!("does not take `{name}`, so the limit goes under its other name")
            }
            Change::Room(tokens) => format!(
                "used up its token limit before answering, so the limit is raised by {tokens}"
            ),
            Change::NoSchema => "does not take a JSON schema, so the prompt states it".into(),
            Change::NoFormat => {
                "does not take `response_format`, so the prompt asks for JSON".into()
            }
            Change::NoSystemRole => "takes no system message, so it goes as the user's".into(),
            Change::Responses => "asks for the Responses API, so that is used".into(),
            Change::NoStream | Change::NoCacheMarks => return None,
        })
    }
}

/// In the order in which they were learnt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Changes(pub Vec<Change>);

impl Changes {
    pub fn has(&self, change: &Change) -> bool {
        self.0.contains(change)
    }

    /// Whether it is new.
    pub fn add(&mut self, change: Change) -> bool {
        let is_new = !self.has(&change);
        if is_new {
            self.0.push(change);
        }
        is_new
    }

    pub fn merge(&mut self, others: &Changes) {
        for change in &others.0 {
            self.add(change.clone());
        }
    }

    pub fn sorted(&self) -> Vec<&Change> {
        let mut sorted = Vec::from_iter(&self.0);
        sorted.sort();
        sorted
    }

    pub fn apply(&self, messages: &mut Cow<'_, [Message]>, parameters: &mut Parameters) {
        for change in self.sorted() {
            match change {
                Change::Without(name) => {
                    parameters.shift_remove(name);
                    if name == "logprobs" {
                        parameters.shift_remove("top_logprobs");
                    }
                }
                Change::FixedTemperature => drop(parameters.shift_remove("temperature")),
                Change::FewerLogprobs => {
                    if let Some(count) = parameters.get_mut("top_logprobs") {
                        *count = FEW_LOGPROBS.into();
                    }
                }
                Change::NotLimitName(name) => {
                    if let Some(limit) = parameters.shift_remove(name) {
                        parameters.entry(LIMITS[usize::from(name == LIMITS[0])]).or_insert(limit);
                    }
                }
                Change::Room(tokens) => {
                    let name = LIMITS.into_iter().find(|name| parameters.contains_key(*name));
                    if let Some((name, limit)) = name.zip(limit(parameters)) {
                        parameters.insert(name.into(), (limit + tokens).into());
                    }
                }
                Change::NoSchema if schema(parameters).is_some() => {
                    ask_for_json(messages, parameters);
                    parameters.insert("response_format".into(), json!({"type": "json_object"}));
                }
                Change::NoFormat => {
                    if !self.has(&Change::NoSchema) {
                        ask_for_json(messages, parameters);
                    }
                    parameters.shift_remove("response_format");
                }
                Change::NoSystemRole => {
                    for message in
                        messages.to_mut().iter_mut().filter(|message| message.is_system())
                    {
                        message.role = "user".into();
                    }
                }
                Change::NoSchema | Change::Responses | Change::NoStream | Change::NoCacheMarks => {}
            }
        }
    }
}

/// How a request was sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sending {
    pub changes: Changes,
    pub parameters: Parameters,
    pub is_responses: bool,
    /// Whether the Responses API is there to turn to.
    pub may_switch: bool,
    /// The key of its [`Profile`](crate::profile::Profile).
    pub profile: [u8; 32],
    #[serde(skip)]
    pub streams: bool,
    /// Whether it asks the system under test, and not a judge.
    #[serde(skip)]
    pub is_under_test: bool,
}

impl Sending {
    /// More room for a judge's thinking, while there is any left to give.
    pub fn more_room(&self) -> Option<Change> {
        limit(&self.parameters).filter(|_| !self.is_under_test)?;
        ROOM.map(Change::Room).into_iter().find(|change| !self.changes.has(change))
    }

    /// The change that a rejection calls for, if it is one that evalpipe may make.
    pub fn remedy(&self, rejection: &Rejection) -> Option<Change> {
        if self.may_switch
            && matches!(rejection.status, 400 | 404)
            && rejection.says(&NEEDS_RESPONSES)
        {
            return Some(Change::Responses);
        }
        if !matches!(rejection.status, 400 | 403 | 422) {
            return None;
        }
        let blame = Blame::of(rejection);
        let mut remedies =
            self.omissions(&blame).chain(self.respellings(&blame)).chain(self.for_judges(&blame));
        remedies.find(|change| !self.changes.has(change))
    }

    /// The parameter of the user's own that a rejection is about.
    pub fn refused(&self, rejection: &Rejection) -> Option<&str> {
        let blame = Blame::of(rejection);
        let is_blamed = |name: &&str| match *name {
            EFFORT => blame.is_on_effort(),
            "response_format" => blame.is_on_format(),
            "tools" => false,
            name => blame.is_on(name),
        };
        self.parameters
            .keys()
            .map(String::as_str)
            .find(is_blamed)
            .filter(|_| matches!(rejection.status, 400 | 422))
    }

    fn omissions(&self, blame: &Blame) -> impl Iterator<Item = Change> {
        let blamed = self
            .parameters
            .iter()
            .filter(|(name, value)| blame.is_on(name) && may_omit(name, value, self.is_under_test));
        blamed.map(|(name, value)| match name.as_str() {
            "top_logprobs" if value.as_u64() > Some(FEW_LOGPROBS) => Change::FewerLogprobs,
            "top_logprobs" => Change::Without("logprobs".into()),
            _ => Change::Without(name.clone()),
        })
    }

    fn respellings(&self, blame: &Blame) -> impl Iterator<Item = Change> {
        let is_refused = |name: &&str| {
            self.parameters.contains_key(*name) && blame.is_on(name) && blame.is_unsupported()
        };
        let is_bad_value = blame.rejection.says(&["too large", "at most", "maximum", "less than"]);
        let limit = LIMITS.into_iter().find(is_refused).filter(|_| !is_bad_value);
        let is_on_stream =
            ["stream", "stream_options", "streaming"].iter().any(|name| blame.is_on(name));
        let stream = (self.streams && is_on_stream).then_some(Change::NoStream);
        limit.map(|name| Change::NotLimitName(name.into())).into_iter().chain(stream)
    }

    /// A judge's prompt, format and limit serve only to get a score out of it.
    fn for_judges(&self, blame: &Blame) -> Option<Change> {
        let rejection = blame.rejection;
        let is_too_low = blame.is_on("max_output_tokens") && rejection.says(&["minimum", ">="]);
        if self.is_under_test {
            None
        } else if is_too_low || rejection.says(&["output limit was reached"]) {
            self.more_room()
        } else if rejection.says(&CACHE_WORDS) {
            Some(Change::NoCacheMarks)
        } else if self.parameters.contains_key("response_format") && blame.is_on_format() {
            // A mistake in the user's schema is to be reported.
            let change = if schema(&self.parameters).is_some() {
                Change::NoSchema
            } else {
                Change::NoFormat
            };
            (!rejection.says(&["invalid schema"])).then_some(change)
        } else {
            let is_on_role = rejection.says(&[
                "'system'",
                "system role",
                "developer instruction",
                "system messages",
            ]);
            (is_on_role && blame.is_unsupported()).then_some(Change::NoSystemRole)
        }
    }
}

/// Whether a request without this parameter still asks what its author meant.
pub(crate) fn may_omit(name: &str, value: &Json, is_under_test: bool) -> bool {
    let is = |usual: f64| value.as_f64() == Some(usual);
    match name {
        // A judge's 0 is evalpipe's own default, whoever repeats it.
        "temperature" => is(1.0) || (is(0.0) && !is_under_test),
        "top_p" | "n" => is(1.0),
        "frequency_penalty" | "presence_penalty" => is(0.0),
        "parallel_tool_calls" => *value == true,
        "logit_bias" => *value == json!({}),
        "response_format" => value["type"] == "text",
        "store" => *value == false,
        // These do not change the answer.
        "logprobs" | "top_logprobs" | "user" => true,
        _ => false,
    }
}

/// The names that a rejection blames.
struct Blame<'a> {
    rejection: &'a Rejection,
    /// Providers spell one parameter as `top_p`, `topP` or `generation_config.top_p`.
    words: Vec<String>,
}

impl Blame<'_> {
    fn of(rejection: &Rejection) -> Blame<'_> {
        // The Responses API blames `include` for the log-probabilities that it lists.
        let is_named = !matches!(rejection.parameter.as_str(), "" | "include");
        let text = if is_named { &rejection.parameter } else { &rejection.words };
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        Blame { rejection, words: words.map(|word| word.replace('_', "").to_lowercase()).collect() }
    }

    fn is_on(&self, name: &str) -> bool {
        // These are also ordinary words.
        if matches!(name, "n" | "user") {
            let is_quoted = |quote| self.rejection.words.contains(&format!("{quote}{name}{quote}"));
            return self.rejection.parameter == name || ['\'', '"', '`'].into_iter().any(is_quoted);
        }
        let name = name.replace('_', "");
        let forms = [format!("response{name}"), format!("{name}sequences"), name];
        self.words.iter().any(|word| forms.contains(word))
    }

    fn is_on_effort(&self) -> bool {
        self.is_on(EFFORT) || self.rejection.says(&["effort", "thinking"])
    }

    /// Anthropic has the effort and the format in one table.
    fn is_on_format(&self) -> bool {
        let is_named = FORMAT_NAMES.iter().any(|name| self.is_on(name))
            || self.rejection.parameter.starts_with("text.format");
        (is_named || self.rejection.says(&FORMAT_WORDS)) && !self.rejection.says(&["effort"])
    }

    fn is_unsupported(&self) -> bool {
        let words = ["support", "unrecognized", "unknown", "not permitted", "not enabled"];
        self.rejection.coded(&["unsupported", "unknown_parameter"]) || self.rejection.says(&words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_evalpipe_added_is_changed_and_the_rest_is_blamed() {
        let parameters = json!({
            "temperature": 0, "max_tokens": 1, "logprobs": true, "top_logprobs": 20, "n": 1,
            "frequency_penalty": 0, "top_p": 0.5, "reasoning_effort": "minimal",
            "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        });
        let without = |name: &str| Ok(Change::Without(name.into()));
        let renamed = Ok(Change::NotLimitName("max_tokens".into()));
        let both = |outcome: Result<Change, Option<&'static str>>| [outcome.clone(), outcome];
        // What a judge's request comes to, and what a variant's.
        let cases = [
            (
                "`temperature` is deprecated for this model.",
                [without("temperature"), Err(Some("temperature"))],
            ),
            (
                "Unknown name \"frequencyPenalty\": Cannot find field.",
                both(without("frequency_penalty")),
            ),
            ("Logprobs is not enabled for this model", both(without("logprobs"))),
            ("'top_logprobs' must be less than or equal to 5", both(Ok(Change::FewerLogprobs))),
            ("Unsupported parameter: 'n'", both(without("n"))),
            ("'top_p' is not supported with this model", both(Err(Some("top_p")))),
            ("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", both(renamed)),
            (
                "max_tokens or model output limit was reached",
                [Ok(Change::Room(4096)), Err(Some("max_tokens"))],
            ),
            (
                "'max_output_tokens': integer below minimum value",
                [Ok(Change::Room(4096)), Err(None)],
            ),
            (
                "max_tokens is too large: this model supports at most 4096",
                both(Err(Some("max_tokens"))),
            ),
            (
                "This response_format type is unavailable now",
                [Ok(Change::NoSchema), Err(Some("response_format"))],
            ),
            (
                "The compiled grammar is too large",
                [Ok(Change::NoSchema), Err(Some("response_format"))],
            ),
            ("Invalid schema for response_format 'x'", both(Err(Some("response_format")))),
            ("'messages[0].role' does not support 'system'", [Ok(Change::NoSystemRole), Err(None)]),
            (
                "'reasoning_effort' does not support 'minimal' with this model",
                both(Err(Some(EFFORT))),
            ),
            (
                "output_config.effort: Input should be 'low', 'medium' or 'high'",
                both(Err(Some(EFFORT))),
            ),
            ("Thinking level is not supported for this model.", both(Err(Some(EFFORT)))),
            (
                "Function tools with reasoning_effort are not supported. Use /v1/responses",
                both(Ok(Change::Responses)),
            ),
            ("seed is not supported", both(Err(None))),
        ];
        for (message, expected) in cases {
            let rejection = Rejection::new(400, json!({"error": {"message": message}}));
            for (is_under_test, expected) in [false, true].into_iter().zip(expected) {
                let parameters = parameters.as_object().unwrap().clone();
                let sent =
                    Sending { parameters, is_under_test, may_switch: true, ..Sending::default() };
                assert_eq!(
                    sent.remedy(&rejection).ok_or_else(|| sent.refused(&rejection)),
                    expected,
                    "{message}"
                );
            }
        }
    }
}
