//! Trying a request again: pauses that double, or as long as the server asks for.
//!
//! Model calls have their own loop in `evalpipe-llm`, because their retries are tied to pacing.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::HeaderMap;

/// How often a request is tried, and how long the pauses are.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    pub attempts: u32,
    pub first_pause: Duration,
    /// No pause is longer, whatever the server asks for.
    pub longest_pause: Duration,
}

/// Whether a failed attempt is worth another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    No,
    /// With the pause that the server asked for, if it did.
    Yes(Option<Duration>),
}

impl RetryPolicy {
    /// The first success, or else the last error. `decide` also gets the number of failures so far.
    pub async fn run<T, E, F: Future<Output = Result<T, E>>>(
        self,
        attempt: impl FnMut() -> F,
        mut decide: impl FnMut(&E, u32) -> Retry,
    ) -> Result<T, E> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(self.first_pause)
            .with_max_delay(self.longest_pause)
            .with_max_times(self.attempts.saturating_sub(1) as usize);
        let mut failures = 0;
        let pause = move |error: &E, usual: Option<Duration>| {
            failures += 1;
            match decide(error, failures) {
                Retry::No => None,
                Retry::Yes(asked) => {
                    Some(asked.unwrap_or_default().max(usual?).min(self.longest_pause))
                }
            }
        };
        attempt.retry(pauses).adjust(pause).await
    }
}

/// The wait that a response asks for, in any of the forms that servers use.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let millis = header("retry-after-ms").and_then(parse_duration).map(|seconds| seconds / 1000);
    millis
        .or_else(|| {
            let text = header("retry-after")?;
            parse_duration(text).or_else(|| {
                let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
                date.duration_since(jiff::Timestamp::now()).try_into().ok()
            })
        })
        .or_else(|| header("ratelimit")?.split(',').filter_map(until_reset).max())
}

/// The wait in one item of the IETF's `RateLimit` header, such as `"api";r=0;t=55`, if none remain.
fn until_reset(item: &str) -> Option<Duration> {
    let parameter = |wanted: &str| {
        let mut pairs = item.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.trim() == wanted)?.1.trim().parse::<u32>().ok()
    };
    parameter("t")
        .filter(|_| parameter("r") == Some(0))
        .map(|seconds| Duration::from_secs(seconds.into()))
}

/// Reads `1.5`, `38s`, `250ms` or `6m0s`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_used_up_rate_limit_says_how_long_to_wait() {
        let cases = [
            (r#""api";r=0;t=55"#, Some(55)),
            (r#""a"; r=9; t=80, "b"; r=0; t=3"#, Some(3)),
            (r#""api";r=1;t=55"#, None),
        ];
        for (value, seconds) in cases {
            let mut headers = HeaderMap::new();
            headers.insert("ratelimit", value.parse().unwrap());
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[tokio::test]
    async fn attempts_end_at_the_limit_or_when_they_are_no_use() {
        let pause = Duration::from_millis(1);
        let policy = RetryPolicy { attempts: 4, first_pause: pause, longest_pause: pause };
        let an_hour = Retry::Yes(Some(Duration::from_secs(3600)));
        for (retry, expected) in [(Retry::No, 1), (Retry::Yes(None), 4), (an_hour, 4)] {
            let mut made = 0;
            let attempt = || {
                made += 1;
                std::future::ready(Err::<(), _>(made))
            };
            assert_eq!(policy.run(attempt, |_, _| retry).await, Err(expected));
        }
    }
}
