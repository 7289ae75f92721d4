//! Delivering notices. Nothing here can fail a run, and no message holds a webhook's URL.

use std::time::Duration;

use evalpipe_config::{NotifyConfig, WebhookFormat};
use evalpipe_core::{Env, StableHash};
use evalpipe_net::{Retry, RetryPolicy};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value as Json;

use super::{Board, Notice};

const RETRIES: RetryPolicy = RetryPolicy {
    attempts: 4,
    first_pause: Duration::from_millis(500),
    longest_pause: Duration::from_secs(10),
};
const TIMEOUT: Duration = Duration::from_secs(5);

/// The webhooks that get a pipeline's notices.
pub struct Webhooks {
    targets: Vec<(Url, WebhookFormat)>,
    env: Env,
}

struct Refusal {
    cause: String,
    retry: Retry,
}

impl Webhooks {
    pub fn new(config: &NotifyConfig, env: &Env) -> Webhooks {
        let urls = config.given().filter_map(|url| Url::parse(url).ok());
        let target = |url: Url| {
            let format = config.format.unwrap_or_else(|| usual_format(&url));
            (url, format)
        };
        Webhooks { targets: urls.map(target).collect(), env: env.clone() }
    }

    /// Sends what is waiting, in order. What a webhook does not take stays for the next call.
    pub async fn deliver(&self, board: &mut Board) {
        let keys: Vec<_> = self
            .targets
            .iter()
            .map(|(url, _)| StableHash::of_json(&url.as_str()).hex(16))
            .collect();
        for ((url, format), key) in self.targets.iter().zip(&keys) {
            for (notice, taken) in board.waiting.iter_mut().filter(|(_, by)| !by.contains(key)) {
                if let Err(cause) = post(url, &self.redacted(notice).shaped(*format)).await {
                    let host = url.host_str().unwrap_or_default();
                    tracing::warn!("the webhook at {host} {cause}. The notice is kept for later");
                    break;
                }
                taken.push(key.clone());
            }
        }
        board.waiting.retain(|(_, taken)| !keys.iter().all(|key| taken.contains(key)));
    }

    fn redacted(&self, notice: &Notice) -> Notice {
        let mut notice = notice.clone();
        let reasons = notice.metrics.iter_mut().map(|finding| &mut finding.reason);
        reasons
            .chain(&mut notice.notes)
            .chain(&mut notice.changes)
            .chain(&mut notice.why)
            .for_each(|text| *text = self.env.redact(text).into());
        notice
    }
}

fn usual_format(url: &Url) -> WebhookFormat {
    let host = format!(".{}", url.host_str().unwrap_or_default());
    let teams = [".webhook.office.com", ".logic.azure.com", ".api.powerplatform.com"];
    let slack = [".hooks.slack.com", ".hooks.slack-gov.com"];
    if slack.contains(&host.as_str()) && url.path().starts_with("/services/") {
        WebhookFormat::Slack
    } else if teams.iter().any(|ending| host.ends_with(ending)) {
        WebhookFormat::Teams
    } else {
        WebhookFormat::Json
    }
}

async fn post(url: &Url, body: &Json) -> Result<(), String> {
    // A redirect would turn the POST into a GET, whose success would mean nothing.
    let builder = evalpipe_net::http_client_builder_for(url.as_str())
        .redirect(reqwest::redirect::Policy::none());
    let client =
        builder.timeout(TIMEOUT).build().map_err(|_| "needs TLS, which failed to start")?;
    let sent = RETRIES.run(|| attempt(&client, url, body), |refusal, _| refusal.retry).await;
    sent.map_err(|refusal| refusal.cause)
}

async fn attempt(client: &Client, url: &Url, body: &Json) -> Result<(), Refusal> {
    let mut response = client.post(url.clone()).json(body).send().await.map_err(|error| {
        let cause = if error.is_timeout() { "did not answer in time" } else { "cannot be reached" };
        Refusal { cause: cause.to_owned(), retry: Retry::Yes(None) }
    })?;
    let (status, asked) = (response.status(), evalpipe_net::retry_after(response.headers()));
    let start = response.chunk().await.ok().flatten().unwrap_or_default();
    let status = status_in_text(&start).unwrap_or(status);
    if status.is_success() {
        return Ok(());
    }
    let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    // Slack names the cause in a word such as `channel_is_archived`. Other text might quote the URL.
    let is_code = |text: &&str| {
        (1..=40).contains(&text.len()) && text.chars().all(|c| c.is_ascii_lowercase() || c == '_')
    };
    let code = str::from_utf8(&start).ok().filter(is_code).map(|code| format!(" ({code})"));
    Err(Refusal {
        cause: format!("answered {status}{}", code.unwrap_or_default()),
        retry: if may_pass { Retry::Yes(asked) } else { Retry::No },
    })
}

/// A Teams connector answers 200 even when it has not posted the message.
fn status_in_text(body: &[u8]) -> Option<StatusCode> {
    let (_, rest) = str::from_utf8(body).ok()?.split_once("Teams endpoint returned HTTP error ")?;
    rest.get(..3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chat_services_are_known_by_their_addresses() {
        let format = |url| usual_format(&Url::parse(url).unwrap());
        assert_eq!(format("https://hooks.slack.com/services/T/B/x"), WebhookFormat::Slack);
        assert_eq!(format("https://prod-1.westus.logic.azure.com:443/w"), WebhookFormat::Teams);
        assert_eq!(format("https://example.com/hooks.slack.com"), WebhookFormat::Json);
    }
}
