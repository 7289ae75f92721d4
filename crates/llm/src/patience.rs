//! How long a reply is waited for, and when it is worth streaming.

use std::time::Duration;

/// How long a model may be silent. The vendors' own clients wait as long.
const SILENCE: Duration = Duration::from_secs(600);
/// A stream that never ends is given up after this.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);
/// A first attempt is taken as hung after this, if several answers all took a twentieth of it.
const HUNG: Duration = Duration::from_secs(60);
/// Gateways cut idle connections from about 30 seconds on.
const SLOW: Duration = Duration::from_secs(15);

/// How the answers to one kind of request have come so far.
#[derive(Default)]
pub(crate) struct Timing {
    answers: u64,
    slowest: Duration,
    output_tokens: u64,
    /// Whether a connection was cut while the model was at work.
    pub was_cut: bool,
}

impl Timing {
    pub fn answered(&mut self, latency: Duration, output_tokens: u64) {
        self.answers += 1;
        self.slowest = self.slowest.max(latency);
        self.output_tokens += output_tokens;
    }

    pub fn needs_stream(&self) -> bool {
        self.was_cut || self.slowest > SLOW
    }

    pub fn mean_output(&self) -> Option<u64> {
        self.output_tokens.checked_div(self.answers)
    }

    /// How much longer to wait for an attempt that has lasted `waited`, the last `silent` of it
    /// without a byte. `is_retry` says that an earlier attempt ran out of time.
    pub fn time_left(&self, waited: Duration, silent: Duration, is_retry: bool) -> Duration {
        let is_quick = self.answers >= 3 && self.slowest <= HUNG / 20;
        let patience = if is_quick && !is_retry { HUNG } else { SILENCE };
        patience.saturating_sub(silent).min(LONGEST_STREAM.saturating_sub(waited))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_model_that_is_known_to_be_quick_is_given_up_early() {
        let seconds = Duration::from_secs;
        // The answers so far, the seconds waited and silent, whether it is a retry, and the time left.
        let cases: [(&[u64], _, _, _, _); 7] = [
            (&[], 70, 70, false, 530),
            (&[1, 1], 70, 70, false, 530),
            (&[1, 1, 9], 70, 70, false, 530),
            (&[1, 1, 1], 70, 70, false, 0),
            (&[1, 1, 1], 70, 70, true, 530),
            (&[], 2000, 5, false, 595),
            (&[], 3600, 5, false, 0),
        ];
        for (answers, waited, silent, is_retry, left) in cases {
            let mut timing = Timing::default();
            for latency in answers {
                timing.answered(seconds(*latency), 1);
            }
            assert_eq!(timing.time_left(seconds(waited), seconds(silent), is_retry), seconds(left));
        }
    }
}
