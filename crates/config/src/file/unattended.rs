//! The tables for work that nobody watches: `[schedule]`, `[notify]` and `[monitor]`.

use std::ops::Range;

use evalpipe_core::Env;
use evalpipe_llm::Timeout;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Checker, OneOrMany};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ScheduleConfig {
    /// Minute, hour, day, month and weekday, such as "0 2 * * *". Seconds may come first.
    pub cron: Option<String>,
    /// An IANA name such as "Europe/Berlin". The default is the machine's zone.
    pub timezone: Option<String>,
    /// Whether a scheduled run that fails a gate looks for the cause, as `evalpipe why` does.
    pub why: bool,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NotifyConfig {
    /// A URL or a list of them, best given as "${VARIABLE}". An empty one is left out.
    pub webhook: OneOrMany,
    /// The shape of the message. By default Slack and Teams are known by their addresses.
    pub format: Option<WebhookFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    Json,
    Slack,
    Teams,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MonitorConfig {
    /// The JSON Lines log, or a glob. The default is `path` under `[data]`.
    pub path: Option<String>,
    /// In place of a log, the MLflow experiment whose traces are scored.
    pub experiment: Option<String>,
    /// The share of rows that are scored. The default is 1.
    pub sample: Option<f64>,
    /// The scored rows in a window. The default is 100.
    pub window: Option<usize>,
    /// How many of a metric's first scores are its reference. The default is 1,000.
    pub reference: Option<usize>,
    /// The chance of ever raising a false alarm, over all metrics. The default is 0.05.
    pub alpha: Option<f64>,
    /// The most model calls in a budget period. With no limit here or at the top, 10,000.
    pub max_requests: Option<u64>,
    /// The most that is spent in a budget period. It needs the models' prices.
    pub max_cost: Option<f64>,
    /// How often the budget is renewed. The default is "24h".
    pub budget_period: Option<Timeout>,
    /// A JSON Lines file to which low-scoring rows are added.
    pub export: Option<String>,
    /// The pause when there is nothing new. The default is "1s" for logs and "10s" for traces.
    pub poll: Option<Timeout>,
    /// How long after its start a trace may reach the server. The default is "10m".
    pub lookback: Option<Timeout>,
}

impl NotifyConfig {
    /// Also makes each URL a secret, whatever the variable that it came from is called.
    pub(crate) fn check(&self, env: &Env, checker: &mut Checker) {
        for url in self.given() {
            env.secrets.add("webhook", url);
            if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                checker.report(
                    &["notify", "webhook"],
                    "must be an http(s):// URL. To read it from a variable, write \"${NAME}\"",
                );
            }
        }
    }

    pub fn given(&self) -> impl Iterator<Item = &str> {
        self.webhook.as_slice().iter().map(|url| url.trim()).filter(|url| !url.is_empty())
    }
}

impl std::fmt::Debug for NotifyConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NotifyConfig").field("format", &self.format).finish_non_exhaustive()
    }
}

/// The URLs typed into `[notify]`. It goes by lines, since text that does not parse is shown too.
pub(super) fn typed_webhooks(text: &str) -> Vec<Range<usize>> {
    let (mut places, mut start, mut in_table, mut in_list) = (Vec::new(), 0, false, false);
    for line in text.split_inclusive('\n') {
        let head = line.trim_start_matches(|c: char| !c.is_alphanumeric()).to_ascii_lowercase();
        let is_about_it = ["notif", "webhook"].iter().any(|name| head.starts_with(name))
            || head.starts_with("set=notify");
        if line.trim_start().starts_with('[') {
            in_table = is_about_it;
        }
        if in_table || in_list || is_about_it {
            let is_end = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
            for (at, scheme) in line.match_indices("://") {
                let from = at + scheme.len();
                let length = line[from..].find(is_end).unwrap_or(line.len() - from);
                places.push(start + from..start + from + length);
            }
            in_list = !line.contains(']') && (in_list || line.contains('['));
        }
        start += line.len();
    }
    places
}

#[cfg(test)]
mod tests {
    use super::typed_webhooks;

    #[test]
    fn only_the_urls_of_webhooks_are_found() {
        let text = "notify.webhook = [\n'http://a/1',\n]\nx = 'http://no'\n[notify]\n\
                    url = \"https://b/2?x=1&sig=é\n[tracking]\nuri = \"http://no\"";
        let found: Vec<_> = typed_webhooks(text).into_iter().map(|place| &text[place]).collect();
        assert_eq!(found, ["a/1", "b/2?x=1&sig=é"]);
    }
}
