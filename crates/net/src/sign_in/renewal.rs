//! A credential that is fetched on first use and renewed as it expires.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

/// It is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(120);
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
/// Any outcome is kept this long, so that the waiting calls do not each sign in.
const PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Renewed<T>(Mutex<Option<Held<T>>>);

struct Held<T> {
    outcome: Result<T, String>,
    renew_at: Instant,
    expires_at: Instant,
}

impl<T: Clone> Renewed<T> {
    pub fn new() -> Self {
        Renewed(Mutex::new(None))
    }

    /// `fetch` gives a credential and how long it lasts. It runs only if one is needed.
    pub async fn get(
        &self,
        fetch: impl Future<Output = Result<(T, Duration), String>>,
    ) -> Result<T, String> {
        let mut held = self.0.lock().await;
        if let Some(held) = held.as_ref().filter(|held| Instant::now() < held.renew_at) {
            return held.outcome.clone();
        }
        let (fetched, now) = (Box::pin(fetch).await, Instant::now());
        let (outcome, expires_at) = match (fetched, held.take().filter(|old| now < old.expires_at))
        {
            (Ok((credential, life)), _) => (Ok(credential), now + life.min(LONGEST_LIFE)),
            // One failed renewal must not end a run whose credential still works.
            (Err(_), Some(old)) => (old.outcome, old.expires_at),
            (Err(cause), None) => (Err(cause), now),
        };
        let renew_at = now + (expires_at - now).saturating_sub(MARGIN).max(PAUSE);
        *held = Some(Held { outcome: outcome.clone(), renew_at, expires_at });
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_renewal_keeps_the_credential_until_it_expires() {
        let renewed = Renewed::new();
        for (left, expected) in [(MARGIN, Ok("old")), (Duration::ZERO, Err("reset".to_owned()))] {
            let now = Instant::now();
            *renewed.0.lock().await =
                Some(Held { outcome: Ok("old"), renew_at: now, expires_at: now + left });
            assert_eq!(renewed.get(async { Err("reset".to_owned()) }).await, expected);
        }
    }
}
