//! Events too rare to move a mean: a defect where there were none, or a score far beyond all others.

use evalpipe_core::Description;
use evalpipe_stats::Drift;
use serde::{Deserialize, Serialize};

/// A score without a scale is extreme when it is beyond the reference's worst by this many times
/// the reference's size.
const EXTREME: f64 = 3.0;
/// An incident is over after this many of its usual gaps between defects.
const QUIET_GAPS: u64 = 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RareEvents {
    /// The reference's size so far, and its lowest and highest score.
    seen: usize,
    range: Option<(f64, f64)>,
    /// The score from which a row is an event, and the test of their rate.
    test: Option<(f64, Drift)>,
    /// For a metric that tolerates no defect.
    incident: Option<Incident>,
}

/// Counted from its first defect.
#[derive(Default, Serialize, Deserialize)]
struct Incident {
    rows: u64,
    defects: u64,
    rows_since_defect: u64,
}

impl RareEvents {
    pub fn is_alarmed(&self) -> bool {
        self.incident.is_some() || self.test.as_ref().is_some_and(|(_, drift)| drift.is_drifted())
    }

    /// Takes each score as it comes, so that a leak need not wait for its window to fill.
    pub fn push_score(&mut self, score: f64, description: &Description, reference: usize) {
        if !description.tolerates_no_defect {
            return;
        }
        if description.defect_at.is_some_and(|severity| score >= severity) {
            let incident = self.incident.get_or_insert_default();
            (incident.defects, incident.rows_since_defect) = (incident.defects + 1, 0);
        }
        let Some(incident) = &mut self.incident else { return };
        incident.rows += 1;
        incident.rows_since_defect += 1;
        let usual_gap = (incident.rows - incident.rows_since_defect) / incident.defects;
        if incident.rows_since_defect > (QUIET_GAPS * usual_gap).max(reference as u64) {
            self.incident = None;
        }
    }

    pub fn push_window(
        &mut self,
        scores: &[f64],
        description: &Description,
        reference: usize,
        alpha: f64,
    ) {
        if let Some((limit, drift)) = &mut self.test {
            let is_event = |score: &f64| {
                if description.higher_is_better { score <= limit } else { score >= limit }
            };
            drift.push(&Vec::from_iter(scores.iter().map(|score| f64::from(is_event(score)))));
        } else if self.seen < reference {
            for &score in scores {
                self.range = Some(
                    self.range
                        .map_or((score, score), |(low, high)| (low.min(score), high.max(score))),
                );
            }
            self.seen += scores.len();
            let limit = self.limit(description).filter(|_| self.seen >= reference);
            // The reference had none, so about one in as many rows is all that it allows.
            self.test =
                limit.map(|limit| (limit, Drift::of_events(1.0 / (self.seen + 1) as f64, alpha)));
        }
    }

    /// What an alarm is about.
    pub fn describe(&self, description: &Description) -> Option<String> {
        if let Some(incident) = &self.incident {
            return Some(format!(
                "{} in production",
                evalpipe_core::count(incident.defects as usize, "defect")
            ));
        }
        let (limit, _) = self.test.as_ref().filter(|(_, drift)| drift.is_drifted())?;
        Some(match description.defect_at {
            Some(_) => {
                "defects keep appearing in production, and the reference had none".to_owned()
            }
            None => format!(
                "scores beyond {} keep appearing in production, far from any in the reference",
                evalpipe_core::round(*limit)
            ),
        })
    }

    fn limit(&self, description: &Description) -> Option<f64> {
        let (low, high) = self.range?;
        let margin = EXTREME * (high - low).max(low.abs()).max(high.abs());
        match description.defect_at {
            Some(severity) => {
                (high < severity && !description.tolerates_no_defect).then_some(severity)
            }
            None if description.scale.is_some() || margin == 0.0 => None,
            None if description.higher_is_better => Some(low - margin),
            None => Some(high + margin),
        }
    }
}
