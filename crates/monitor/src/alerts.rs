//! What a monitor has to announce.

use evalpipe_core::{Error, count, round};
use evalpipe_notify::{Condition, Finding, Kind, Notice};
use evalpipe_stats::DriftStatus;

use crate::checkpoint::Checkpoint;
use crate::counts::Counts;
use crate::logs::Lost;
use crate::tally::{Figures, Window};

pub(crate) const SKIPPED_HINT: &str = "Do the rows still have all that it reads?";
pub(crate) const UNFILTERED: &str =
    "the latest lines all lack a column that the filter reads, so none is scored";
const OUTAGE: Condition = Condition::Outage(None);

pub(crate) struct Alerts<'a> {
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
            match figures.is_out {
                Some(true) if open.insert(outage()) => {
                    let (Counts { errors, skipped, .. }, rows) =
                        (figures.counts, count(window.rows, "row"));
                    out.push(found(match &figures.last_error {
                        Some(cause) => format!(
                            "failed on {errors} of {rows} in window {}: {cause}",
                            window.window
                        ),
                        None => format!(
                            "skipped {skipped} of {rows} in window {}. {SKIPPED_HINT}",
                            window.window
                        ),
                    }))
                }
                Some(false) if open.remove(&outage()) => {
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

    /// One that runs out in every period is one condition, and is announced once.
    pub fn budget_spent(&mut self, note: String) {
        self.state.has_run_out = true;
        match self.state.board.open.insert(Condition::Budget) {
            true => self.post(Kind::Outage, Vec::new(), Some(note)),
            false => tracing::warn!("{note}"),
        }
    }

    pub fn period_ended(&mut self) {
        let has_lasted = !std::mem::take(&mut self.state.has_run_out);
        if has_lasted && self.state.board.open.remove(&Condition::Budget) {
            self.post(Kind::Recovery, Vec::new(), Some("the budget lasted its period".to_owned()));
        }
    }

    /// Malformed lines fill no window, so a log that changed its format would go unnoticed.
    pub fn lines(&mut self, read: usize, malformed: usize, window: usize) {
        let Checkpoint { malformed_in_a_row: streak, board, .. } = self.state;
        *streak = if read > malformed { 0 } else { *streak + malformed };
        if *streak >= window && board.open.insert(Condition::Malformed) {
            let note = format!("the last {} are malformed", count(*streak, "line"));
            self.post(Kind::Outage, Vec::new(), Some(note));
        } else if *streak == 0 && board.open.remove(&Condition::Malformed) {
            self.post(Kind::Recovery, Vec::new(), Some("the log has rows again".to_owned()));
        }
    }

    /// Nor do lines that the filter cannot read, as after its column was renamed.
    pub fn unfiltered(&mut self, streak: usize, window: usize) {
        let Checkpoint { unfiltered_in_a_row, totals, board, .. } = self.state;
        *unfiltered_in_a_row = streak;
        let usual_gap = (totals.read - streak as u64).div_ceil(totals.rows.max(1)) as usize;
        if streak >= window * usual_gap.max(1) && board.open.insert(Condition::Unfiltered) {
            self.post(Kind::Outage, Vec::new(), Some(UNFILTERED.to_owned()));
        } else if streak == 0 && board.open.remove(&Condition::Unfiltered) {
            self.post(Kind::Recovery, Vec::new(), Some("rows pass the filter again".to_owned()));
        }
    }

    /// Gives the problem, if rows are known to be missed.
    pub fn lost(&mut self, Lost { path, had_unread_rows }: Lost) -> Option<String> {
        let missed = match had_unread_rows {
            true => "its unread rows",
            false => "any rows added since it was last read",
        };
        let note = format!(
            "{} was moved away, deleted or emptied, so {missed} are not scored. If you have it, put \
             it back in its folder, with `.1` after its name",
            path.display()
        );
        self.state.totals.lost_logs += 1;
        match had_unread_rows {
            true => self.post(Kind::Outage, Vec::new(), Some(note.clone())),
            false => tracing::warn!("{note}"),
        }
        had_unread_rows.then_some(note)
    }

    /// Drops the conditions of metrics that are gone, or that have a new reference.
    pub fn forget_stale(&mut self) {
        let Checkpoint { board, tally, .. } = self.state;
        let known = tally.totals();
        board.open.retain(|condition| match condition {
            Condition::Outage(metric) => {
                metric.as_ref().is_none_or(|name| known.contains_key(name))
            }
            Condition::Budget | Condition::Malformed | Condition::Unfiltered => true,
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
    if let Some(events) = &figures.rare_events {
        return format!("{events}, as of window {}", window.window);
    }
    let [now, then] = [figures.mean, figures.reference].map(|mean| round(mean.unwrap_or(f64::NAN)));
    format!(
        "the mean in production is {now} in window {}, against {then} in the reference",
        window.window
    )
}
