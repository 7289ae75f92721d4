//! What a monitor has to announce.

use evalpipe_stats::DriftStatus;

use super::checkpoint::Checkpoint;
use super::tally::{Figures, Window};
use crate::notify::{Condition, Finding, Kind, Notice};
use crate::{Error, count, round};

/// A metric is out when it fails on over this share of a window, and back at or below the next.
pub(super) const OUT_ABOVE: f64 = 0.5;
const BACK_AT: f64 = 0.1;
/// The same two for a safety metric, whose failed rows are likely to be the worst.
const OF_SAFETY: (f64, f64) = (0.05, 0.01);
const OUTAGE: Condition = Condition::Outage(None);

pub(super) struct Alerts<'a> {
    pub state: &'a mut Checkpoint,
    pub experiment: &'a str,
}

impl Alerts<'_> {
    pub fn window(&mut self, window: &Window) {
        let [mut worse, mut out, mut mended] = [const { Vec::new() }; 3];
        let open = &mut self.state.board.open;
        for (name, figures) in &window.metrics {
            let found = |reason| Finding { metric: name.clone(), reason, ..Default::default() };
            let moved = || Finding {
                delta: figures.delta,
                ci: figures.delta_ci,
                ..found(change(window, figures))
            };
            let drift = || Condition::Regression { variant: None, metric: name.clone() };
            match figures.drift {
                Some(DriftStatus::Drifted) if open.insert(drift()) => worse.push(moved()),
                Some(DriftStatus::Recovered) if open.remove(&drift()) => mended.push(moved()),
                _ => {}
            }
            let outage = || Condition::Outage(Some(name.clone()));
            let (out_above, back_at) =
                if figures.is_safety { OF_SAFETY } else { (OUT_ABOVE, BACK_AT) };
            match figures.counts.error_rate() {
                Some(rate) if rate > out_above && open.insert(outage()) => {
                    let (errors, rows) = (figures.counts.errors, count(window.rows, "row"));
                    let cause = figures.last_error.as_deref().unwrap_or_default();
                    out.push(found(format!(
                        "failed on {errors} of {rows} in window {}: {cause}",
                        window.window
                    )))
                }
                Some(rate) if rate <= back_at && open.remove(&outage()) => {
                    mended.push(found("it is scoring rows again".to_owned()))
                }
                _ => {}
            }
        }
        for (kind, findings) in
            [(Kind::Recovery, mended), (Kind::Regression, worse), (Kind::Outage, out)]
        {
            if !findings.is_empty() {
                self.post(kind, findings, None);
            }
        }
    }

    /// No row could be read or scored. The rows wait.
    pub fn stalled(&mut self, error: &Error) {
        if self.state.board.open.insert(OUTAGE) {
            self.post(Kind::Outage, Vec::new(), Some(format!("the monitor cannot go on: {error}")));
        }
    }

    pub fn moving(&mut self) {
        if self.state.board.open.remove(&OUTAGE) {
            self.post(Kind::Recovery, Vec::new(), Some("the outage is over".to_owned()));
        }
    }

    /// Drops the conditions of metrics that are gone, or that have a new reference.
    pub fn forget_stale(&mut self) {
        let Checkpoint { board, tally, .. } = self.state;
        let known = tally.totals();
        board.open.retain(|condition| match condition {
            Condition::Outage(metric) => {
                metric.as_ref().is_none_or(|name| known.contains_key(name))
            }
            Condition::Regression { metric, .. } => tally.is_drifted(metric),
        });
    }

    fn post(&mut self, kind: Kind, metrics: Vec<Finding>, note: Option<String>) {
        let notice = Notice {
            metrics,
            notes: note.into_iter().collect(),
            ..Notice::new(kind, self.experiment)
        };
        match kind {
            Kind::Recovery => tracing::info!("{}. {}", notice.title(), notice.lines().join("; ")),
            _ => tracing::warn!("{}. {}", notice.title(), notice.lines().join("; ")),
        }
        self.state.board.post(notice);
    }
}

fn change(window: &Window, figures: &Figures) -> String {
    let [now, then] = [figures.mean, figures.reference].map(|mean| round(mean.unwrap_or(f64::NAN)));
    format!(
        "the mean in production is {now} in window {}, against {then} in the reference",
        window.window
    )
}
