//! Notices, and the record of which have been announced.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Past this many notices that a webhook has not taken, the oldest are dropped.
const MOST_WAITING: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Regression,
    Outage,
    Recovery,
}

/// What a plain JSON webhook receives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub event: Kind,
    /// The same in every attempt to deliver it.
    pub id: String,
    pub at: Timestamp,
    pub experiment: String,
    pub branch: Option<String>,
    pub run: Option<String>,
    /// The run's page on the tracking server.
    pub url: Option<String>,
    pub metrics: Vec<Finding>,
    /// Causes and other remarks, as sentences.
    pub notes: Vec<String>,
    /// For a regression, a line for each thing that differs from the baseline, and for each commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// The answer of `evalpipe why`, if the schedule asks for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    pub metric: String,
    pub variant: Option<String>,
    /// Now, less the baseline or the reference.
    pub delta: Option<f64>,
    pub ci: Option<[f64; 2]>,
    pub reason: String,
}

/// Something that is wrong until it is seen to be right.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// Of the whole job, or of one of a monitor's metrics.
    Outage(Option<String>),
    /// A monitor's budget does not last its period.
    Budget,
    /// Nothing in a monitor's log is a row any more.
    Malformed,
    /// No line of a monitor's log has what its filter reads any more.
    Unfiltered,
    Regression {
        variant: Option<String>,
        metric: String,
    },
}

/// What has been announced, and what has yet to reach a webhook.
#[derive(Default, Serialize, Deserialize)]
pub struct Board {
    pub open: BTreeSet<Condition>,
    /// Each with the digests of the webhooks that have taken it.
    pub waiting: Vec<(Notice, Vec<String>)>,
}

impl Notice {
    pub fn new(event: Kind, experiment: &str) -> Notice {
        Notice {
            event,
            id: evalpipe_store::new_id(),
            at: Timestamp::now(),
            experiment: experiment.to_owned(),
            branch: None,
            run: None,
            url: None,
            metrics: Vec::new(),
            notes: Vec::new(),
            changes: Vec::new(),
            why: None,
        }
    }
}

impl Board {
    pub fn post(&mut self, notice: Notice) {
        self.waiting.push((notice, Vec::new()));
        self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
    }
}
