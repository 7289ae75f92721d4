//! One turn of the monitor. Until its commit, it changes nothing but what has been spent.

use std::time::Duration;

use evalpipe_core::{Error, Outcome, Result};
use evalpipe_engine::Metric;
use evalpipe_llm::Meter;
use evalpipe_stats::DriftStatus;
use jiff::Timestamp;
use tokio::task::block_in_place;

use super::{Feed, Monitor};
use crate::export::{Export, low_scores};
use crate::line::Line;
use crate::scorer::{Reading, Scorer};
use crate::settings::Followed;
use crate::tally::Window;
use crate::track;

/// The malformed lines that one process names. Later ones are only counted.
const MOST_NAMED: u64 = 5;

impl Monitor<'_> {
    /// Gives whether more may be waiting.
    pub(super) async fn step(&mut self, each: &mut impl FnMut(&Window)) -> Result<bool> {
        let (scorer, progress) = (self.take_scorer().await?, self.progress);
        let mut cursor = self.state.cursor.clone();
        let (mut lines, has_more) = match &mut self.feed {
            Feed::Logs(logs) => {
                let most = scorer.lines_at_once(&self.settings);
                block_in_place(|| logs.read(&mut cursor.logs, most))
            }
            Feed::Traces(traces) => {
                progress.unless_stopped(traces.read(&mut cursor.traces, &self.settings)).await??
            }
        };
        if matches!(self.settings.followed, Followed::Otlp) {
            for text in lines.iter_mut().flat_map(|line| &mut line.text) {
                *text = self.pipeline.env.secrets.unseal(text).into_owned();
            }
        }
        let (mut chosen, mut subjects, mut malformed) = (Vec::new(), Vec::new(), Vec::new());
        let mut unfiltered = self.state.unfiltered_in_a_row;
        for (line, reading) in lines.iter().zip(scorer.read(&lines, &self.settings)) {
            match reading {
                Reading::Malformed(cause) => malformed.push((line, cause)),
                Reading::LeftOut => {}
                Reading::Unfiltered => unfiltered += 1,
                Reading::Chosen(subject) => {
                    unfiltered = 0;
                    chosen.push(line);
                    subjects.push(*subject);
                }
            }
        }
        // Replies to a step that fails or is stopped are in the cache.
        let meter = Meter::default();
        let scored = scorer.plan.score(&subjects, &meter).await;
        let usage = meter.usage();
        // The budget keeps what is known, also once a call without a price has made the sum unknown.
        let known = [self.state.spent.cost, usage.cost].into_iter().flatten().reduce(|a, b| a + b);
        self.state.spent += usage;
        self.state.spent.cost = known;
        self.state.totals.usage += usage;
        let (scored, metrics) = (scored?, &scorer.plan.metrics);
        let rows = || chosen.iter().copied().zip(scored.all.chunks(metrics.len()));
        if let Feed::Traces(traces) = &self.feed {
            let assessed = track::assess(&traces.server, rows(), metrics, &self.state.tally);
            progress.unless_stopped(assessed).await??;
        }

        self.alerts().moving();
        if cursor != self.state.cursor {
            self.state.cursor = cursor;
            self.count(lines.len(), chosen.len(), &malformed, scored.over_budget as u64);
            let window = self.settings.window;
            self.alerts().unfiltered(unfiltered, window);
            if let Feed::Logs(logs) = &mut self.feed {
                for lost in std::mem::take(&mut logs.lost) {
                    let problem = self.alerts().lost(lost);
                    self.missed.extend(problem);
                }
            }
            self.export.iter_mut().for_each(Export::notice_edits);
            let windows = self.tally(rows(), metrics, scored.over_budget > 0)?;
            self.state.commit(&self.saved)?;
            self.export.iter_mut().for_each(Export::note_written);
            windows.iter().for_each(each);
        }
        self.scorer = Some(scorer);
        Ok(has_more)
    }

    /// Renews the budget when its period is over.
    async fn take_scorer(&mut self) -> Result<Scorer> {
        let (now, state) = (Timestamp::now(), &mut self.state);
        let age = Duration::try_from(now.duration_since(state.period)).unwrap_or_default();
        if age >= self.settings.budget_period {
            if std::mem::take(&mut state.spent).requests > 0 {
                self.scorer = None;
            }
            (state.period, self.is_budget_spent) = (now, false);
            self.alerts().period_ended();
        }
        if let Some(scorer) = self.scorer.take() {
            return Ok(scorer);
        }
        let scorer =
            Scorer::new(&self.pipeline, &self.settings, self.state.spent, self.progress).await?;
        // Its prompts and code have been read again.
        self.state.tally.fit_to(&scorer.plan.metrics);
        self.alerts().forget_stale();
        Ok(scorer)
    }

    fn count(&mut self, read: usize, rows: usize, malformed: &[(&Line, String)], over_budget: u64) {
        let window = self.settings.window;
        self.alerts().lines(read, malformed.len(), window);
        let totals = &mut self.state.totals;
        for (line, cause) in malformed {
            totals.malformed += 1;
            match totals.malformed - self.at_start.malformed {
                MOST_NAMED => tracing::warn!(
                    "skipped {}, and any more are only counted: {}",
                    line.place(),
                    self.pipeline.env.redact(cause)
                ),
                ..MOST_NAMED => {
                    tracing::warn!("skipped {}: {}", line.place(), self.pipeline.env.redact(cause))
                }
                _ => {}
            }
        }
        totals.read += read as u64;
        totals.rows += rows as u64;
        totals.left_out += (read - rows - malformed.len()) as u64;
        totals.over_budget += over_budget;
        if over_budget > 0 && !std::mem::replace(&mut self.is_budget_spent, true) {
            let renewal =
                self.state.period.checked_add(self.settings.budget_period).unwrap_or_default();
            self.alerts().budget_spent(format!(
                "the budget is spent, so judges skip rows until {renewal:.0}. Under [monitor], lower `sample` or raise `max_requests` or `max_cost`"
            ));
        }
    }

    /// Adds rows to the windows and the export, and gives the windows that they complete.
    fn tally<'a>(
        &mut self,
        rows: impl Iterator<Item = (&'a Line, &'a [Outcome])>,
        metrics: &[Metric],
        is_over_budget: bool,
    ) -> Result<Vec<Window>> {
        let (mut windows, mut history, mut exported) = (Vec::new(), String::new(), String::new());
        for (line, outcomes) in rows {
            windows.extend(self.state.tally.push(
                metrics,
                outcomes,
                is_over_budget,
                &self.settings,
            ));
            if let Some(export) = &mut self.export
                && let Some(low) = low_scores(metrics, outcomes, &self.state.tally)
                && let Some(low) = export.line(line, low)
            {
                exported += &self.pipeline.env.secrets.redact_data(&low);
                self.state.totals.exported += 1;
            }
        }
        for window in &windows {
            self.alerts().window(window);
            for (name, figures) in &window.metrics {
                self.has_alarmed |= figures.drift == Some(DriftStatus::Drifted);
                if figures.is_out == Some(true) && !self.were_out.contains(name) {
                    self.were_out.push(name.clone());
                }
            }
            history += &serde_json::to_string(window)
                .map_err(|cause| Error::Internal(cause.to_string()))?;
            history.push('\n');
        }
        self.state.append(&self.outlets.history, history);
        if let Some(export) = &self.export {
            self.state.append(&export.path, exported);
        }
        Ok(windows)
    }
}
