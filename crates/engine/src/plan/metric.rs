//! A metric, whichever kind it is.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use evalpipe_answer::Extractor;
use evalpipe_config::RowOptions;
use evalpipe_core::{Cell, Description, Input, Name, Outcome, Role, Row, Score, Shape};
use evalpipe_judge::Judge;
use evalpipe_llm::Model;
use evalpipe_prompt::Expr;
use evalpipe_worker::Pool;

use super::checks::Checks;

/// One metric of a plan, ready to score.
pub struct Metric {
    pub key: String,
    pub description: Description,
    /// The built-in that it is, if it is one.
    pub builtin: Option<&'static str>,
    /// Changes with whatever makes its journalled scores out of date.
    pub fingerprint: String,
    pub kind: MetricKind,
    /// The names of its scores, where it declares them.
    pub names: Vec<String>,
    /// For an expression, each variable that is another metric's score, with that metric's position.
    pub reads: Vec<(String, usize)>,
    /// True for the rows that it applies to.
    pub when: Option<Expr>,
    /// A judge's options, where they read the row.
    pub row_options: Option<RowOptions>,
    pub(super) extractor: Option<Extractor>,
    /// For a row's check, what stands for the row's reference.
    pub(super) reference: Option<Cell<'static>>,
    /// Checks that may ask for it on a row that `when` leaves out, each with this metric's position.
    pub(super) asked_by: Vec<(Arc<Checks>, usize)>,
}

/// What computes a metric's scores.
pub enum MetricKind {
    Code(Box<dyn evalpipe_metrics::Metric>),
    Expr(Expr),
    /// Locked for writing only while it learns the dataset's references.
    Encoder(std::sync::RwLock<Box<dyn evalpipe_encoder::Metric>>),
    Paid(PaidMetric),
    /// A local model that was not loaded, with its name if a dry run left out its download.
    Unloaded(Option<String>),
}

/// Whatever costs money or cannot be repeated for free. Its outcomes go to the journal.
pub enum PaidMetric {
    Judge(Box<Judge>),
    Embeddings(Box<evalpipe_encoder::Hosted>),
    Worker {
        pool: Box<Pool>,
        columns: BTreeMap<String, String>,
    },
    /// Paid only where a row's check asks a model.
    Checks(Arc<Checks>),
}

impl Metric {
    pub fn paid(&self) -> Option<&PaidMetric> {
        match &self.kind {
            MetricKind::Paid(PaidMetric::Checks(checks)) if !checks.is_paid() => None,
            MetricKind::Paid(paid) => Some(paid),
            _ => None,
        }
    }

    pub fn checks(&self) -> Option<&Checks> {
        if let MetricKind::Paid(PaidMetric::Checks(checks)) = &self.kind {
            Some(checks)
        } else {
            None
        }
    }

    /// The models that judge for it.
    pub fn judges(&self) -> Vec<Model> {
        match self.paid() {
            Some(PaidMetric::Judge(judge)) => judge.models().to_vec(),
            Some(PaidMetric::Checks(checks)) => checks.models(),
            _ => Vec::new(),
        }
    }

    /// The positions of the metrics whose scores it reads.
    pub(super) fn scores_read(&self) -> Vec<usize> {
        self.checks().map_or_else(
            || self.reads.iter().map(|(_, position)| *position).collect(),
            Checks::metrics_read,
        )
    }

    /// Whether `when` holds for the row, or one of the row's checks asks for this metric.
    pub fn applies_to(&self, row: &Row) -> Result<bool, String> {
        let Some(when) = &self.when else { return Ok(true) };
        Ok(self.asked_by.iter().any(|(checks, position)| checks.reads(row, *position))
            || when.holds(row)?)
    }

    pub(crate) fn changes_row(&self) -> bool {
        self.extractor.is_some() || self.reference.is_some()
    }

    /// The row as it is scored: with the extracted text as its response, and a check's own reference.
    pub(crate) fn shown<'r>(&'r self, row: &'r Row<'r>) -> Cow<'r, Row<'r>> {
        if !self.changes_row() {
            return Cow::Borrowed(row);
        }
        let mut shown = row.borrowed();
        if let Some(reference) = &self.reference {
            shown.give(Role::GroundTruth, Some(reference.borrowed()));
        }
        if let Some((extractor, response)) = self.extractor.as_ref().zip(row.text(Role::Response)) {
            shown.give(
                Role::Response,
                Some(Cell::Text(extractor.apply(response).unwrap_or_default())),
            );
        }
        Cow::Owned(shown)
    }

    /// Adds the extracted text to the outcome of a row that [`Metric::shown`] gave.
    pub(crate) fn with_extracted(&self, mut outcome: Outcome, shown: &Row) -> Outcome {
        let extracted = shown.text(Role::Response).filter(|_| self.extractor.is_some());
        let (Outcome::Scored(scores), Some(extracted)) = (&mut outcome, extracted) else {
            return outcome;
        };
        if let Some(first) = scores.first_mut().filter(|_| extracted.is_empty()) {
            let reason =
                first.reason.take().map(|reason| format!("; {reason}")).unwrap_or_default();
            first.reason = Some(format!("`extract` found nothing{reason}"));
        }
        scores.push(Score::new(extracted.to_owned()).named(Name::Detail(Name::EXTRACTED.into())));
        outcome
    }

    pub fn is_pairwise(&self) -> bool {
        self.description
            .inputs
            .iter()
            .any(|input| input.name() == evalpipe_judge::BASELINE_RESPONSE)
    }

    /// Whether its scores may depend on a column for which `is_meant` holds.
    pub fn may_read(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        let reads_more = match &self.kind {
            MetricKind::Expr(expr) => {
                expr.variables.iter().any(|variable| is_meant(&variable.name))
            }
            MetricKind::Paid(PaidMetric::Judge(judge)) => {
                judge.prompt().all_variables().iter().any(|variable| is_meant(variable))
            }
            MetricKind::Paid(PaidMetric::Worker { pool, .. }) => pool
                .greeting
                .reads
                .as_ref()
                .is_none_or(|names| names.iter().any(|name| is_meant(name))),
            // Any row may bring a check that reads anything.
            MetricKind::Paid(PaidMetric::Checks(_)) => true,
            _ => self.description.also_reads.iter().any(|name| is_meant(name)),
        };
        let mut conditions = self.when.iter().flat_map(|when| &when.variables);
        reads_more
            || self.asked_by.iter().any(|(checks, _)| is_meant(&checks.column))
            || conditions.any(|condition| is_meant(&condition.name))
            || self.description.inputs.iter().any(|input| is_meant(input.name()))
    }

    /// Whether it is the user's function, program or expression.
    pub fn is_user_code(&self) -> bool {
        matches!(self.kind, MetricKind::Expr(_) | MetricKind::Paid(PaidMetric::Worker { .. }))
    }

    /// The columns that the user's code names but can do without.
    pub fn optional_inputs(&self) -> Vec<&str> {
        let named: Vec<&String> = match &self.kind {
            MetricKind::Expr(expr) => {
                expr.variables.iter().map(|variable| &variable.name).collect()
            }
            MetricKind::Paid(PaidMetric::Worker { pool, columns }) => pool
                .greeting
                .reads
                .iter()
                .flatten()
                .map(|name| columns.get(name).unwrap_or(name))
                .collect(),
            _ => Vec::new(),
        };
        let is_needed =
            |name: &str| self.description.inputs.iter().any(|input| input.name() == name);
        let is_score = |name: &str| self.reads.iter().any(|(read, _)| read == name);
        named
            .into_iter()
            .map(String::as_str)
            .filter(|name| !is_needed(name) && !is_score(name))
            .collect()
    }

    pub(super) fn names_its_scores(&self) -> bool {
        let is_open = matches!(self.paid(), Some(PaidMetric::Worker { .. } | PaidMetric::Judge(_)))
            && self.description.shape == Shape::Unknown;
        is_open || matches!(self.kind, MetricKind::Unloaded(_))
    }
}

/// Why a metric that reads text cannot read this row. `column` says where each role comes from.
pub(crate) fn object_fault(
    metric: &Metric,
    row: &Row,
    column: impl Fn(Role) -> String,
) -> Option<String> {
    // A judge can read a context of records as well as one of passages.
    let takes_records = matches!(metric.paid(), Some(PaidMetric::Judge(_)));
    let reads_text = |role: &Role| {
        matches!(row.role(*role), Some(Cell::Json(_)))
            && metric.description.inputs.contains(&Input::Role(*role))
            && !metric.description.parses
            && (*role != Role::Response || metric.extractor.is_none())
            && (*role != Role::Context || !takes_records)
    };
    let roles = [Role::Response, Role::GroundTruth, Role::Query, Role::Context].into_iter();
    roles.filter(reads_text).find_map(|role| row.object_fault(role, &column(role)))
}
