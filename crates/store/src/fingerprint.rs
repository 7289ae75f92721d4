//! What must be unchanged for a run to be resumed, or for shards to be merged.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Fingerprint {
    Data,
    /// Those of an HTTP variant, which runs of format 1 lack.
    Headers,
    /// The metric with this key.
    Metric(String),
    Variant,
}

/// The stored spelling, which messages use too.
impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> String {
        match fingerprint {
            Fingerprint::Data => "data".to_owned(),
            Fingerprint::Headers => "headers".to_owned(),
            Fingerprint::Metric(key) => format!("metric `{key}`"),
            Fingerprint::Variant => "variant".to_owned(),
        }
    }
}

impl From<String> for Fingerprint {
    fn from(stored: String) -> Fingerprint {
        match stored.strip_prefix("metric `").and_then(|rest| rest.strip_suffix('`')) {
            Some(key) => Fingerprint::Metric(key.to_owned()),
            None if stored == "data" => Fingerprint::Data,
            None if stored == "headers" => Fingerprint::Headers,
            None => Fingerprint::Variant,
        }
    }
}
