//! Outcomes gathered into windows, and each score's reference and drift test.

use evalpipe_analysis::scale;
use evalpipe_core::{Description, Name, Outcome, Score, ScoreId, Shape, excerpt};
use evalpipe_engine::Metric;
use evalpipe_stats as stats;
use evalpipe_stats::{Drift, DriftStatus, Estimate, Kind};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::counts::Counts;
use crate::coverage::{Coverage, is_failing};
use crate::rare::RareEvents;
use crate::settings::Settings;

/// A function that invents a name for each row would otherwise grow without end.
const MOST_COLUMNS: usize = 256;
/// The share of a score's alpha that each of its tests of coverage and of rare events gets.
const SIDE_TEST_SHARE: f64 = 0.1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub windows: u64,
    /// In the open window.
    rows: usize,
    /// Whether a spent budget kept judges from some of them.
    #[serde(default)]
    is_over_budget: bool,
    columns: IndexMap<String, Column>,
}

#[derive(Default, Serialize, Deserialize)]
struct Column {
    /// The key of the metric that gives it.
    metric: String,
    /// Scores with another signature or direction say nothing about these.
    meaning: (String, bool),
    /// The open window's.
    scores: Vec<f64>,
    counts: Counts,
    last_error: Option<String>,
    /// Over all time, with the sum and number of the numeric scores.
    total: Counts,
    sum: (f64, u64),
    /// The reference so far, until it is complete.
    gathered: Vec<f64>,
    test: Option<(Estimate, Drift)>,
    #[serde(default)]
    rare: RareEvents,
    #[serde(default)]
    coverage: Coverage,
    /// Whether the last window ended in an alarm.
    #[serde(default)]
    was_alarmed: bool,
}

/// One line of the monitor's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    /// From 1. It is the step on the tracking server.
    pub window: u64,
    pub at: Timestamp,
    pub rows: usize,
    pub metrics: IndexMap<String, Figures>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub mean: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ci: Option<[f64; 2]>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The reference's mean. It and `drift` are absent while the reference is being gathered.
    pub reference: Option<f64>,
    pub drift: Option<DriftStatus>,
    /// A window's mean less the reference's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta_ci: Option<[f64; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Whether the window shows that the metric has stopped scoring its rows, or is back.
    #[serde(skip)]
    pub(crate) is_out: Option<bool>,
    /// What an alarm is about, if not the mean.
    #[serde(skip)]
    pub(crate) rare_events: Option<String>,
}

impl Tally {
    /// Forgets the scores of metrics that are gone or have changed.
    pub fn fit_to(&mut self, metrics: &[Metric]) {
        self.columns.retain(|name, column| {
            let metric = metrics.iter().find(|metric| metric.key == column.metric);
            let is_changed = metric.is_some_and(|metric| meaning(metric) != column.meaning);
            if is_changed {
                tracing::warn!("`{name}` has changed, so it takes a new reference");
            }
            metric.is_some() && !is_changed
        });
        for metric in metrics {
            self.column(&metric.key, metric);
        }
    }

    pub fn reset_references(&mut self) {
        for column in self.columns.values_mut() {
            (column.gathered, column.test, column.was_alarmed) = (Vec::new(), None, false);
            (column.rare, column.coverage) = Default::default();
        }
    }

    pub fn is_drifted(&self, name: &str) -> bool {
        self.columns.get(name).is_some_and(Column::is_alarmed)
    }

    /// The column of a score; `None` for a detail beside one.
    pub fn name_of(&self, metric: &Metric, score: &Score) -> Option<String> {
        let is_taken =
            |name: &str| self.columns.get(name).is_some_and(|column| column.metric != metric.key);
        let id = ScoreId { metric: &metric.key, name: &score.name };
        (!matches!(score.name, Name::Detail(_))).then(|| id.column(is_taken))
    }

    /// Takes one row's outcomes, and gives the window that it completes.
    pub fn push(
        &mut self,
        metrics: &[Metric],
        outcomes: &[Outcome],
        is_over_budget: bool,
        settings: &Settings,
    ) -> Option<Window> {
        self.is_over_budget |= is_over_budget;
        for (metric, outcome) in metrics.iter().zip(outcomes) {
            for score in outcome.scores() {
                let name = self.name_of(metric, score);
                let Some(column) = name.and_then(|name| self.column(&name, metric)) else {
                    continue;
                };
                match score.value.number() {
                    Some(number) => {
                        column.counts.n += 1;
                        column.scores.push(number);
                        column.rare.push_score(number, &metric.description, settings.reference);
                    }
                    // A word among numbers is a row that the mean leaves out.
                    None if column.sum.1 > 0 || !column.scores.is_empty() => {
                        column.counts.skipped += 1
                    }
                    None => column.counts.n += 1,
                }
            }
            let of_metric = self.columns.values_mut().filter(|column| column.metric == metric.key);
            match outcome {
                Outcome::Scored(_) => {}
                Outcome::Skipped | Outcome::Withheld => {
                    of_metric.for_each(|column| column.counts.skipped += 1)
                }
                Outcome::Failed(cause) => of_metric.for_each(|column| {
                    column.counts.errors += 1;
                    column.last_error = Some(excerpt(cause, 500));
                }),
            }
        }
        self.rows += 1;
        (self.rows >= settings.window).then(|| self.close(metrics, settings))
    }

    /// Each score over all time, the open window included.
    pub fn totals(&self) -> IndexMap<String, Figures> {
        let total = |column: &Column| {
            let (sum, numbers) = column.sum_with_window();
            Figures {
                mean: (numbers > 0).then(|| sum / numbers as f64),
                counts: column.total.plus(column.counts),
                drift: match column.is_alarmed() {
                    true => Some(DriftStatus::StillDrifted),
                    false => column.test.as_ref().map(|_| DriftStatus::Steady),
                },
                ..column.figures()
            }
        };
        let shown = self.columns.iter().filter(|(name, _)| !self.is_superseded(name));
        shown.map(|(name, column)| (name.clone(), total(column))).collect()
    }

    /// Whether this is the key of a metric that gives all its scores under other names.
    fn is_superseded(&self, name: &str) -> bool {
        let column = &self.columns[name];
        column.total.n + column.counts.n == 0
            && self.columns.iter().any(|(other, column)| column.metric == name && other != name)
    }

    fn column(&mut self, name: &str, metric: &Metric) -> Option<&mut Column> {
        if !self.columns.contains_key(name)
            && (self.columns.len() < MOST_COLUMNS || name == metric.key)
        {
            let column = Column {
                metric: metric.key.clone(),
                meaning: meaning(metric),
                ..Default::default()
            };
            self.columns.insert(name.to_owned(), column);
        }
        self.columns.get_mut(name)
    }

    fn close(&mut self, metrics: &[Metric], settings: &Settings) -> Window {
        let is_shown: Vec<_> = self.columns.keys().map(|name| !self.is_superseded(name)).collect();
        let alpha = settings.alpha / is_shown.iter().filter(|&&is| is).count().max(1) as f64;
        let is_over_budget = std::mem::take(&mut self.is_over_budget);
        let close = |((name, column), is_shown): ((&String, &mut Column), bool)| {
            let metric = metrics.iter().find(|metric| metric.key == column.metric)?;
            let is_safety = metric.description.defect_at.is_some();
            // Rows that a spent budget skipped have an alert of their own.
            let is_out =
                match is_over_budget && (metric.paid().is_some() || !metric.reads.is_empty()) {
                    true => is_failing(column.counts, is_safety).then_some(true),
                    false => column.coverage.push(
                        column.counts,
                        is_safety,
                        settings.reference,
                        alpha * SIDE_TEST_SHARE,
                    ),
                };
            let figures =
                Figures { is_out, ..column.close(&metric.description, settings.reference, alpha) };
            is_shown.then(|| (name.clone(), figures))
        };
        let metrics = self.columns.iter_mut().zip(is_shown).filter_map(close).collect();
        self.windows += 1;
        Window {
            window: self.windows,
            at: Timestamp::now(),
            rows: std::mem::take(&mut self.rows),
            metrics,
        }
    }
}

impl Column {
    fn is_alarmed(&self) -> bool {
        self.rare.is_alarmed() || self.test.as_ref().is_some_and(|(_, drift)| drift.is_drifted())
    }

    fn figures(&self) -> Figures {
        Figures {
            is_out: None,
            rare_events: None,
            mean: None,
            ci: None,
            counts: self.counts,
            reference: self.test.as_ref().map(|test| test.0.mean),
            drift: None,
            delta: None,
            delta_ci: None,
            last_error: self.last_error.clone(),
        }
    }

    fn sum_with_window(&self) -> (f64, u64) {
        (self.sum.0 + self.scores.iter().sum::<f64>(), self.sum.1 + self.scores.len() as u64)
    }

    fn close(&mut self, description: &Description, reference: usize, alpha: f64) -> Figures {
        let (estimated, mut figures) = (estimate(&self.scores, description), self.figures());
        let was_alarmed =
            self.was_alarmed || self.test.as_ref().is_some_and(|(_, drift)| drift.is_drifted());
        self.rare.push_window(&self.scores, description, reference, alpha * SIDE_TEST_SHARE);
        figures.rare_events = self.rare.describe(description);
        figures.mean = estimated.map(|estimate| estimate.mean);
        figures.ci = estimated.and_then(|estimate| estimate.ci).map(|ci| [ci.0, ci.1]);
        figures.last_error = figures.last_error.filter(|_| self.counts.errors > 0);
        if let Some((reference, drift)) = &mut self.test {
            drift.push(&self.scores);
            figures.drift = Some(DriftStatus::Steady);
            figures.delta = estimated.map(|estimate| estimate.mean - reference.mean);
            figures.delta_ci =
                estimated.and_then(|estimate| interval_of_difference(estimate, *reference));
        } else {
            self.gathered.extend(&self.scores);
            if self.gathered.len() >= reference {
                let scores = std::mem::take(&mut self.gathered);
                let drift =
                    Drift::new(&scores, scale(description), description.higher_is_better, alpha);
                self.test = estimate(&scores, description).zip(drift);
            }
        }
        self.was_alarmed = self.is_alarmed();
        figures.drift = match (was_alarmed, self.was_alarmed) {
            (false, true) => Some(DriftStatus::Drifted),
            (true, true) => Some(DriftStatus::StillDrifted),
            (true, false) => Some(DriftStatus::Recovered),
            (false, false) => figures.drift,
        };
        (self.total, self.sum) = (self.total.plus(self.counts), self.sum_with_window());
        self.counts = Counts::default();
        self.scores.clear();
        figures
    }
}

fn meaning(metric: &Metric) -> (String, bool) {
    (metric.description.signature.clone(), metric.description.higher_is_better)
}

fn estimate(scores: &[f64], description: &Description) -> Option<Estimate> {
    let scores: Vec<_> = scores.iter().copied().map(Some).collect();
    let kind = match description.shape {
        Shape::Continuous => Kind::Continuous,
        _ => Kind::infer(scores.iter().flatten().copied(), scale(description)),
    };
    stats::estimate(&scores, kind, None)
}

/// Newcombe's interval for independent samples, from their own intervals.
fn interval_of_difference(now: Estimate, then: Estimate) -> Option<[f64; 2]> {
    let (new, old, delta) = (now.ci?, then.ci?, now.mean - then.mean);
    let below = (now.mean - new.0).hypot(old.1 - then.mean);
    let above = (new.1 - now.mean).hypot(then.mean - old.0);
    Some([delta - below, delta + above])
}
