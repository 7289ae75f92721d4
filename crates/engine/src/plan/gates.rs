//! Whether each gate names a figure that the run will have.

use evalpipe_config::{Figure, GateConfig};
use evalpipe_core::{Description, Scale};
use evalpipe_variant::VARIANT_SCORES;

use super::{Metric, Planner};

impl Planner<'_> {
    pub(super) fn check_gates(&mut self, gates: &[(String, GateConfig)], metrics: &[Metric]) {
        let pipeline = self.pipeline;
        let keys = || pipeline.config.metrics.keys().map(String::as_str);
        for (column, gate) in gates {
            let description = metrics
                .iter()
                .find(|metric| metric.key == *column || metric.names.contains(column))
                .map(|metric| &metric.description);
            if let Some(source) = gate.picks() {
                self.expression(&["gates", column], "must_pass", source);
            }
            let is_known = keys().any(|key| {
                column
                    .strip_prefix(key)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }) || (VARIANT_SCORES.contains(&column.as_str())
                && !self.pipeline.config.variants.is_empty())
                || metrics.iter().any(|metric| metric.names.contains(column));
            let nearest = evalpipe_core::nearest(column, keys());
            // Only running a function shows what it names its scores.
            let may_be_named = metrics.iter().any(Metric::names_its_scores) && nearest.is_none();
            let fault = match (gate.of, description) {
                _ if !is_known && !may_be_named => {
                    let hint =
                        nearest.map(|key| format!(" Did you mean `{key}`?")).unwrap_or_default();
                    format!(
                        "there is no metric `{column}`.{hint} For one of a metric's named scores, write \"KEY.NAME\""
                    )
                }
                _ if gate.max_drop.is_some()
                    && metrics
                        .iter()
                        .any(|metric| metric.key == *column && metric.is_pairwise()) =>
                {
                    format!(
                        "`{column}` is already a win rate against the baseline. Gate it with a bound, such as `min = 0.45`"
                    )
                }
                (_, Some(about)) if gate.must_pass.is_some() && !about.has_verdict() => {
                    format!(
                        "`{column}` gives a score, and not a pass or a failure. For `must_pass`, give the metric a `threshold`"
                    )
                }
                (Some(Figure::PassRate), Some(about)) if about.threshold.is_none() => {
                    format!("`{column}` has no pass rate. Give the metric a `threshold`")
                }
                (Some(figure @ Figure::Pass(_)), Some(about))
                    if about.try_passes(1.0).is_none() || about.pooling.is_some() =>
                {
                    format!(
                        "{figure} needs a pass/fail score. Give `{column}` a `threshold`, unless it has a corpus score"
                    )
                }
                (Some(Figure::DefectRate), Some(about)) if about.defect_at.is_none() => {
                    format!("`{column}` has no defect rate")
                }
                (Some(Figure::Corpus), Some(about)) if about.pooling.is_none() => {
                    format!("`{column}` has no corpus score")
                }
                (_, Some(described)) => match outside_scale(column, gate, described) {
                    Some(fault) => fault,
                    None => continue,
                },
                _ => continue,
            };
            self.checker.report_key(&["gates", column], fault);
        }
    }
}

/// Such a limit always holds or never does, and is usually a percentage meant as a share.
fn outside_scale(column: &str, gate: &GateConfig, description: &Description) -> Option<String> {
    let is_rate = gate.of.is_some_and(Figure::is_rate);
    let scale @ Scale(low, high) = if is_rate { Scale(0.0, 1.0) } else { description.scale? };
    let bound = [gate.min, gate.max].into_iter().flatten().find(|&limit| !scale.contains(limit));
    let limit = bound.or(gate.max_drop.filter(|&drop| drop > scale.width()))?;
    Some(format!("{limit} is outside the scale of `{column}`, which is {low} to {high}"))
}
