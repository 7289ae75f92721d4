//! Expressions that read other metrics' scores.

use super::{Metric, MetricKind, Plan, Planner};

impl Plan {
    /// Adds to a choice of metrics the expressions that read them.
    pub fn with_expressions_on(&self, mut chosen: Vec<bool>) -> Vec<bool> {
        for &at in &self.expression_order {
            chosen[at] |= self.metrics[at].reads.iter().any(|&(_, read)| chosen[read]);
        }
        chosen
    }

    /// Adds to a choice of metrics those that its expressions read.
    pub fn with_metrics_read(&self, mut chosen: Vec<bool>) -> Vec<bool> {
        for &at in self.expression_order.iter().rev() {
            for &(_, read) in &self.metrics[at].reads {
                chosen[read] |= chosen[at];
            }
        }
        chosen
    }

    /// Whether scoring with the metric at this position makes a paid call.
    pub fn is_paid(&self, at: usize) -> bool {
        let metric = &self.metrics[at];
        metric.paid().is_some() || metric.reads.iter().any(|&(_, read)| self.is_paid(read))
    }
}

impl Planner<'_> {
    /// The expressions in an order in which each comes after the scores that it reads.
    pub(super) fn expression_order(&mut self, metrics: &[Metric]) -> Vec<usize> {
        let mut waiting: Vec<_> = (0..metrics.len())
            .filter(|&at| matches!(metrics[at].kind, MetricKind::Expr(_)))
            .collect();
        let mut order = Vec::new();
        while let Some(ready) = waiting
            .iter()
            .position(|&at| metrics[at].reads.iter().all(|(_, read)| !waiting.contains(read)))
        {
            order.push(waiting.remove(ready));
        }
        for at in waiting {
            self.checker.report(
                &["metrics", &metrics[at].key, "expr"],
                "these expressions depend on each other in a circle",
            );
        }
        order
    }
}

/// An expression's variable that is another metric's key or declared name reads that score.
pub(super) fn link(metrics: &mut [Metric]) {
    for at in 0..metrics.len() {
        let MetricKind::Expr(expr) = &metrics[at].kind else { continue };
        let owner = |name: &String| {
            let others = || (0..metrics.len()).filter(|&other| other != at);
            others()
                .find(|&other| metrics[other].key == *name)
                .or_else(|| others().find(|&other| metrics[other].names.contains(name)))
        };
        let reads: Vec<_> =
            expr.variables.iter().filter_map(|v| Some((v.name.clone(), owner(&v.name)?))).collect();
        metrics[at]
            .description
            .inputs
            .retain(|input| reads.iter().all(|(name, _)| name != input.name()));
        metrics[at].reads = reads;
    }
}

/// A derived score changes its meaning along with the scores that it reads.
pub(super) fn sign_dependencies(
    metrics: &mut [Metric],
    expression_order: &[usize],
    has_repeats: bool,
) {
    for &at in expression_order {
        let read: String = metrics[at]
            .reads
            .iter()
            .map(|(_, other)| metrics[*other].description.signature.as_str())
            .collect();
        if !read.is_empty() {
            metrics[at].description.signature +=
                &format!("|reads:{}", evalpipe_core::digest(read.as_bytes()));
            metrics[at].fingerprint =
                evalpipe_core::digest(metrics[at].description.signature.as_bytes());
            if has_repeats {
                metrics[at].description.signature += "|tries:each";
            }
        }
    }
}
