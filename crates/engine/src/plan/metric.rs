//! A metric, whichever kind it is.

use std::collections::BTreeMap;

use evalpipe_core::{Cell, Description, Input, Role, Row, Shape};
use evalpipe_judge::Judge;
use evalpipe_prompt::Expr;
use evalpipe_worker::Pool;

use super::row_options::RowOptions;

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
    Worker { pool: Box<Pool>, columns: BTreeMap<String, String> },
}

impl Metric {
    pub fn paid(&self) -> Option<&PaidMetric> {
        if let MetricKind::Paid(paid) = &self.kind { Some(paid) } else { None }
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
            _ => false,
        };
        let mut conditions = self.when.iter().flat_map(|when| &when.variables);
        reads_more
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
            && (*role != Role::Context || !takes_records)
    };
    let roles = [Role::Response, Role::GroundTruth, Role::Query, Role::Context].into_iter();
    roles.filter(reads_text).find_map(|role| row.object_fault(role, &column(role)))
}
