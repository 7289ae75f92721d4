//! Expressions and checks that read other metrics' scores.

use super::{Metric, MetricKind, Plan, Planner};

impl Plan {
    /// Adds to a choice of metrics the expressions that read them.
    pub fn with_expressions_on(&self, mut chosen: Vec<bool>) -> Vec<bool> {
        for &at in &self.expression_order {
            chosen[at] |= self.metrics[at].scores_read().into_iter().any(|read| chosen[read]);
        }
        chosen
    }

    /// Adds to a choice of metrics those that its expressions read.
    pub fn with_metrics_read(&self, mut chosen: Vec<bool>) -> Vec<bool> {
        for &at in self.expression_order.iter().rev() {
            for read in self.metrics[at].scores_read() {
                chosen[read] |= chosen[at];
            }
        }
        chosen
    }

    /// Whether scoring with the metric at this position makes a paid call.
    pub fn is_paid(&self, at: usize) -> bool {
        let metric = &self.metrics[at];
        metric.paid().is_some() || metric.scores_read().into_iter().any(|read| self.is_paid(read))
    }
}

impl Planner<'_> {
    /// The expressions in an order in which each comes after the scores that it reads. Checks
    /// come as late as they can, since any row may name another score.
    pub(super) fn expression_order(&mut self, metrics: &[Metric]) -> Vec<usize> {
        let mut waiting: Vec<_> = (0..metrics.len())
            .filter(|&at| matches!(metrics[at].kind, MetricKind::Expr(_)))
            .collect();
        waiting.extend((0..metrics.len()).filter(|&at| metrics[at].checks().is_some()));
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
    let named =
        Vec::from_iter(metrics.iter().map(|metric| (metric.key.clone(), metric.names.clone())));
    for (at, metric) in metrics.iter_mut().enumerate() {
        link_one(metric, |name| {
            let others = || (0..named.len()).filter(|&other| other != at);
            others()
                .find(|&other| named[other].0 == name)
                .or_else(|| others().find(|&other| named[other].1.iter().any(|own| own == name)))
        });
    }
}

/// `owner` gives the position of the metric that has a score of this name.
pub(super) fn link_one(metric: &mut Metric, owner: impl Fn(&str) -> Option<usize>) {
    let MetricKind::Expr(expr) = &metric.kind else { return };
    let reads = Vec::from_iter(
        expr.variables
            .iter()
            .filter_map(|variable| Some((variable.name.clone(), owner(&variable.name)?))),
    );
    metric.description.inputs.retain(|input| reads.iter().all(|(name, _)| name != input.name()));
    metric.reads = reads;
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
