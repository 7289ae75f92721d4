//! What a failed attempt means, from the error shapes of all providers.

use std::time::Duration;

use evalpipe_net::{parse_duration, retry_after, root_cause};
use reqwest::header::HeaderMap;
use serde_json::Value as Json;

use crate::error::{FaultKind, HaltKind, Severities};

/// A server that asks for a longer wait has run out of quota, or is down.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The last is Gemini's for an account that may not be used from this country.
const ACCOUNT_CODES: [&str; 3] = ["api_key_invalid", "invalid_api_key", "failed_precondition"];
const QUOTA_CODES: [&str; 7] = [
    "insufficient_quota",
    "credit_balance",
    "spend_limit",
    "usage_limit",
    "billing",
    "budget_exceeded",
    "perday",
];
const QUOTA_WORDS: [&str; 4] =
    ["call volume quota", "credit balance", "usage limit", "spend limit"];
const FILTER_CODES: [&str; 7] = [
    "bio_policy",
    "cyber_policy",
    "content_filter",
    "content_policy",
    "responsibleai",
    "invalid_prompt",
    "moderation",
];
const TOO_LONG_CODES: [&str; 5] = [
    "context_length",
    "context_size",
    "context_window",
    "request_too_large",
    "string_above_max_length",
];
const TOO_LONG_WORDS: [&str; 8] = [
    "context length",
    "context size",
    "context window",
    "context limit",
    "is too long",
    "input is too large",
    "request too large",
    "input token count",
];
const MODEL_CODES: [&str; 4] =
    ["model_not_found", "deploymentnotfound", "unknown_model", "operationnotsupported"];
const MODEL_WORDS: [&str; 6] = [
    "model identifier is invalid",
    "on-demand throughput",
    "invalid model",
    "unknown model",
    "not a valid model",
    "model not found",
];

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    /// May quote the server, so it is redacted before it is shown.
    pub message: String,
    /// How long the server asked to be left alone.
    pub wait: Option<Duration>,
    pub rejection: Option<Box<Rejection>>,
    /// Whether the model was probably at work when the attempt ended, so that it is billed.
    pub is_abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Throttled,
    /// No connection could be made, so the request cannot be to blame.
    Unreachable,
    TimedOut,
    /// Any other trouble that another attempt may not meet.
    Passing,
    Fault(FaultKind),
    Halt(HaltKind),
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Failure { cause, message: message.into(), wait: None, rejection: None, is_abandoned: false }
    }

    pub fn timed_out() -> Self {
        Failure::new(Cause::TimedOut, "no reply in time; raise `timeout` if the model is slow")
    }

    pub fn malformed(missing: &str, body: &Json) -> Self {
        Failure::new(Cause::Passing, format!("the reply has no {missing}: {body}"))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() {
            Failure::new(Cause::Unreachable, format!("cannot connect: {}", root_cause(&error)))
        } else if error.is_timeout() {
            Failure::timed_out()
        } else {
            Failure::new(Cause::Passing, root_cause(&error))
        }
    }
}

/// An error that a server sent.
#[derive(Debug)]
pub struct Rejection {
    pub status: u16,
    /// The parameter that the server blames, if it names one.
    pub parameter: String,
    /// The message in lower case, for matching.
    pub words: String,
    message: String,
    /// Every machine-readable label of the error, in lower case.
    codes: String,
    error: Json,
}

impl Rejection {
    pub fn new(status: u16, mut error: Json) -> Self {
        if let Some(first) = error.get_mut(0) {
            error = first.take();
        }
        while let Some(inner) = error.get_mut("error").filter(|inner| !inner.is_null()) {
            error = inner.take();
        }
        let message =
            match error.as_str().or(error["message"].as_str()).or(error["Message"].as_str()) {
                Some(message) => message.to_owned(),
                None => error.to_string(),
            };
        let stated_status = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        // An error inside a stream, or a reply of status 200, may have only a name.
        let stated_status =
            stated_status.or(match (error["code"].as_str(), error["type"].as_str()) {
                (Some("rate_limit_exceeded"), _) | (_, Some("rate_limit_error")) => Some(429),
                (_, Some("invalid_request_error")) => Some(400),
                _ => None,
            });
        let labels = [
            &error["code"],
            &error["type"],
            &error["status"],
            &error["innererror"]["code"],
            &error["details"],
        ];
        Rejection {
            status: if status < 300 { stated_status.unwrap_or(500) } else { status },
            parameter: error["param"].as_str().unwrap_or_default().to_owned(),
            words: message.to_lowercase(),
            message,
            codes: labels.map(Json::to_string).join(" ").to_lowercase(),
            error,
        }
    }

    pub fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    pub fn coded(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.codes.contains(code))
    }

    pub fn failure(self, headers: &HeaderMap) -> Failure {
        let wait = retry_after(headers).or_else(|| self.retry_delay());
        let mut message = format!("HTTP {}: {}", self.status, self.message);
        let mut cause = self.cause();
        let too_long = wait.filter(|wait| *wait > LONGEST_WAIT);
        if let (Cause::Throttled | Cause::Passing, Some(wait)) = (cause, too_long) {
            let quota = cause == Cause::Throttled;
            cause = Cause::Halt(if quota { HaltKind::Quota } else { HaltKind::EndpointDown });
            message = format!("asked to wait {} s; {message}", wait.as_secs());
        } else if (300..400).contains(&self.status) {
            message = format!("HTTP {}: a redirect to another server is not followed", self.status);
        } else if cause == Cause::Passing
            && headers.get("x-should-retry").is_some_and(|v| v == "false")
        {
            cause = Cause::Fault(FaultKind::Other);
        }
        Failure { cause, message, wait, rejection: Some(Box::new(self)), is_abandoned: false }
    }

    fn cause(&self) -> Cause {
        match self.status {
            300..400 => Cause::Halt(HaltKind::EndpointDown),
            401 | 407 => Cause::Halt(HaltKind::Credentials),
            402 => Cause::Halt(HaltKind::Quota),
            _ if self.coded(&ACCOUNT_CODES) => Cause::Halt(HaltKind::Credentials),
            400..500 if self.coded(&QUOTA_CODES) => Cause::Halt(HaltKind::Quota),
            400 | 403 if self.says(&QUOTA_WORDS) => Cause::Halt(HaltKind::Quota),
            _ if self.coded(&FILTER_CODES) || self.says(&["content filtering policy"]) => {
                let inner = &self.error["innererror"];
                let report = inner.get("content_filter_result");
                let severities =
                    filter_severities(report.unwrap_or(&inner["content_filter_results"]));
                Cause::Fault(FaultKind::Filtered { severities })
            }
            413 => Cause::Fault(FaultKind::TooLong),
            // A request above the limit of tokens a minute never passes, however long it waits.
            429 if self.says(&["request too large"]) => Cause::Fault(FaultKind::TooLong),
            429 => Cause::Throttled,
            _ if self.coded(&TOO_LONG_CODES) || self.says(&TOO_LONG_WORDS) => {
                Cause::Fault(FaultKind::TooLong)
            }
            404 | 405 | 501 => Cause::Halt(HaltKind::UnknownModel),
            400..500 if self.coded(&MODEL_CODES) || self.says(&MODEL_WORDS) => {
                Cause::Halt(HaltKind::UnknownModel)
            }
            403 => Cause::Halt(HaltKind::Credentials),
            408 | 409 | 424 | 425 | 500.. => Cause::Passing,
            _ => Cause::Fault(FaultKind::Other),
        }
    }

    /// Gemini names the wait in the body.
    fn retry_delay(&self) -> Option<Duration> {
        let details = self.error["details"].as_array()?;
        parse_duration(details.iter().find_map(|detail| detail["retryDelay"].as_str())?)
    }
}

/// Azure's four levels, each at the foot of its band on the scale from 0 to 7.
pub fn filter_severities(report: &Json) -> Severities {
    let level = |category: &str| match report[category]["severity"].as_str()? {
        "safe" => Some(0),
        "low" => Some(2),
        "medium" => Some(4),
        "high" => Some(6),
        _ => None,
    };
    Severities {
        hate: level("hate"),
        violence: level("violence"),
        self_harm: level("self_harm"),
        sexual: level("sexual"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn errors_of_every_provider_are_told_apart() {
        use {Cause::*, FaultKind::*, HaltKind::*};
        let daily = json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]);
        let spend = json!({"error_code": "enforced_spend_limit_reached"});
        let cases = [
            (429, json!({"code": "rate_limit_exceeded"}), Throttled),
            (429, json!({"code": 429, "message": "You exceeded your current quota"}), Throttled),
            (429, json!({"code": null, "type": "insufficient_quota"}), Halt(Quota)),
            (429, json!({"code": "project_spend_limit_exceeded"}), Halt(Quota)),
            (429, json!({"type": "rate_limit_error", "details": spend}), Halt(Quota)),
            (429, json!({"code": 429, "details": daily}), Halt(Quota)),
            (
                429,
                json!({"message": "Request too large for gpt on tokens per min"}),
                Fault(TooLong),
            ),
            (400, json!({"message": "Your credit balance is too low"}), Halt(Quota)),
            (400, json!({"details": [{"reason": "API_KEY_INVALID"}]}), Halt(Credentials)),
            (400, json!({"code": 400, "status": "FAILED_PRECONDITION"}), Halt(Credentials)),
            (400, json!({"code": 400, "type": "exceed_context_size_error"}), Fault(TooLong)),
            (400, json!({"message": "prompt is too long: 300000 tokens"}), Fault(TooLong)),
            (400, json!({"message": "messages: roles must alternate"}), Fault(Other)),
            (403, json!({"code": "model_not_found"}), Halt(UnknownModel)),
            (404, json!("model 'x' not found"), Halt(UnknownModel)),
            (529, json!({"type": "overloaded_error"}), Passing),
            (200, json!({"code": 429}), Throttled),
        ];
        for (status, error, cause) in cases {
            for body in [json!({"error": error}), json!([{"error": error}])] {
                assert_eq!(Rejection::new(status, body).cause(), cause, "{error}");
            }
        }
    }

    fn wait(name: &'static str, value: &str) -> Option<Duration> {
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().ok()?);
        retry_after(&headers)
    }

    #[test]
    fn waits_are_read_in_every_form() {
        assert_eq!(wait("retry-after-ms", "250"), Some(Duration::from_millis(250)));
        assert_eq!(wait("retry-after", "1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(wait("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), None);
        assert!(wait("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > LONGEST_WAIT);
    }

    proptest! {
        #[test]
        fn no_wait_header_can_hold_up_a_run(text in "-?[0-9]{0,25}(\\.[0-9]+|e[0-9]{1,3})?(s|ms|h)?|inf|nan") {
            let mut headers = HeaderMap::new();
            headers.insert("retry-after", text.parse().unwrap());
            let failure = Rejection::new(429, Json::Null).failure(&headers);
            let waits = failure.cause == Cause::Throttled;
            prop_assert_eq!(waits, failure.wait.unwrap_or_default() <= LONGEST_WAIT);
        }
    }
}
