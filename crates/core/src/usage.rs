//! What model calls have cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::round;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Calls that a model answered.
    pub requests: u64,
    /// Calls that were not made, because the reply was already known.
    pub cached: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// In US dollars. Absent if any of the tokens has no known price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The application's part, if it called a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application: Option<Share>,
    /// The rest, which the metrics took. Present with `application`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judges: Option<Share>,
}

/// A part of a run's [`Usage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub requests: u64,
    pub tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl Usage {
    /// The same, marked as the application's.
    pub fn of_application(self) -> Usage {
        let share = self.whole();
        if share == Share::default() {
            return self;
        }
        Usage { application: Some(share), judges: Some(Share::default()), ..self }
    }

    /// Such as `cost $0.12 (application $0.10, judges $0.02)`. `None` if no tokens were used.
    pub fn cost_in_words(&self) -> Option<String> {
        let parts = match (
            self.application.and_then(Share::in_words),
            self.judges.and_then(Share::in_words),
        ) {
            (Some(application), Some(judges)) if [&application, &judges] != [UNKNOWN; 2] => {
                format!(" (application {application}, judges {judges})")
            }
            (Some(_), None) if self.cost.is_some() => " (all the application's)".to_owned(),
            _ => String::new(),
        };
        Some(format!("cost {}{parts}", self.whole().in_words()?))
    }

    fn whole(&self) -> Share {
        Share {
            requests: self.requests,
            tokens: self.input_tokens + self.output_tokens,
            cost: self.cost,
        }
    }
}

const UNKNOWN: &str = "unknown";

impl Share {
    fn is_unpriced(self) -> bool {
        self.cost.is_none() && self.tokens > 0
    }

    fn in_words(self) -> Option<String> {
        (self.tokens > 0).then(|| self.cost.map_or(UNKNOWN.to_owned(), dollars))
    }

    fn plus(self, other: Share) -> Share {
        let known = [self.cost, other.cost].into_iter().flatten().reduce(|a, b| a + b);
        Share {
            requests: self.requests + other.requests,
            tokens: self.tokens + other.tokens,
            cost: known.filter(|_| !self.is_unpriced() && !other.is_unpriced()),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        if self.application.is_some() || other.application.is_some() {
            let judges = |usage: &Usage| usage.judges.unwrap_or(usage.whole());
            self.judges = Some(judges(self).plus(judges(&other)));
            self.application = Some(
                self.application.unwrap_or_default().plus(other.application.unwrap_or_default()),
            );
        }
        self.cost = self.whole().plus(other.whole()).cost;
        self.requests += other.requests;
        self.cached += other.cached;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
    }
}

/// A sum with its unit: cents, or two digits where it is less than ten of them.
pub fn dollars(amount: f64) -> String {
    match amount {
        0.1.. => format!("${amount:.2}"),
        0.001.. => format!("${amount:.*}", if amount < 0.01 { 4 } else { 3 }),
        _ => format!("${}", round(amount)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_is_unknown_if_any_of_its_tokens_has_no_price() {
        let call = |cost| Usage { requests: 1, input_tokens: 10, cost, ..Usage::default() };
        let hit = Usage { cached: 1, ..Usage::default() };
        let application = call(Some(1.5)).of_application();
        let cases = [
            (vec![hit], None),
            (vec![call(Some(0.002)), hit, call(Some(0.003))], Some("cost $0.0050")),
            (vec![call(None), call(Some(1.0)), call(Some(1.0))], Some("cost unknown")),
            (vec![application, hit], Some("cost $1.50 (all the application's)")),
            (
                vec![call(Some(0.02)), application],
                Some("cost $1.52 (application $1.50, judges $0.020)"),
            ),
            (
                vec![application, call(None)],
                Some("cost unknown (application $1.50, judges unknown)"),
            ),
        ];
        for (parts, expected) in cases {
            let mut sum = Usage::default();
            for part in parts {
                sum += part;
            }
            assert_eq!(sum.cost_in_words().as_deref(), expected);
        }
    }
}
