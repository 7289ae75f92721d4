//! `[compare]`, `[gates]` and `max_error_rate`: what decides a run's status and gates.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Checker, Config, DataConfig, Figure};

const DEFAULT_MAX_ERROR_RATE: f64 = 0.01;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CompareConfig {
    /// A run to compare with in place of the experiment's baseline, such as `pinned` or an id.
    pub baseline: Option<String>,
    /// The branch whose baseline other branches are held to. The default is the repository's default branch.
    pub branch: Option<String>,
    /// The chance of a false alarm in a command, over all its variants and gates. The default is 0.05; scheduled, 0.01.
    pub alpha: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct GateConfig {
    /// Fails below this.
    pub min: Option<f64>,
    /// Fails above this.
    pub max: Option<f64>,
    /// Fails when the worsening since the baseline is significant and larger than this.
    pub max_drop: Option<f64>,
    /// Fails when a larger share of rows are defects. Short for `max` with `of = "defect_rate"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_defect_rate: Option<f64>,
    /// Fails when one row does: `true` for every row, or an expression that picks the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub must_pass: Option<MustPass>,
    /// The figure that the gate is about. The default is the mean.
    pub of: Option<Figure>,
    /// Only the rows with these values of `slice_by` columns.
    pub slice: BTreeMap<String, Json>,
}

/// The rows that must each pass.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, or an expression that picks the rows")]
pub enum MustPass {
    All(bool),
    Where(String),
}

/// What decides a run's status and gates. A run keeps it, so that merged shards are judged alike.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Rules {
    pub max_error_rate: f64,
    pub compare: CompareConfig,
    /// Each with the column that it is about.
    pub gates: Vec<(String, GateConfig)>,
}

impl Rules {
    pub(crate) fn check(config: &Config, checker: &mut Checker) -> Rules {
        let max_error_rate = config.max_error_rate.unwrap_or(DEFAULT_MAX_ERROR_RATE);
        if !(0.0..=1.0).contains(&max_error_rate) {
            checker.report(&["max_error_rate"], "must be a share from 0 to 1, such as 0.01 for 1%");
        }
        if config.compare.alpha.is_some_and(|alpha| !(0.001..=0.5).contains(&alpha)) {
            checker.report(&["compare", "alpha"], "must be from 0.001 to 0.5, such as 0.05");
        }
        if let Some(Err(error)) = config.batch_wait.as_ref().map(|wait| wait.duration()) {
            checker.report(&["batch_wait"], error.message.replace("`timeout` ", ""));
        }
        if config.data.trials_by.is_some() && config.data.cluster_by.is_some() {
            checker.report_key(
                &["data", "cluster_by"],
                "`trials_by` already groups the rows. Keep one of the two",
            );
        }
        if config.data.sample == Some(0) {
            checker.report(&["data", "sample"], "must be at least 1");
        }
        for (column, _) in config.data.split.iter().filter(|(_, separator)| separator.is_empty()) {
            checker.report(
                &["data", "split", column],
                "give the text that parts the values, such as \"|\"",
            );
        }
        if config.repeats.is_some_and(|repeats| repeats > 1)
            && config.variants.values().all(|variant| variant.column.is_some())
        {
            checker.report(&["repeats"], "this needs a variant to ask again. To ask a judge several times, give it `samples`");
        }
        let mut gates = Vec::new();
        for (column, value) in &config.gates {
            let listed = value.as_array().map(Vec::as_slice);
            for (position, table) in
                listed.unwrap_or(std::slice::from_ref(value)).iter().enumerate()
            {
                let position = position.to_string();
                let path = &["gates", column, &position][..2 + usize::from(listed.is_some())];
                let Some(gate) = checker.parse::<GateConfig>(path, table.clone()) else { continue };
                match gate.fault(&config.data).or_else(|| gate.lacks_tries(config)) {
                    Some(fault) => checker.report(path, fault),
                    None => gates.extend(gate.spelled_out().map(|gate| (column.clone(), gate))),
                }
            }
        }
        Rules { max_error_rate, compare: config.compare.clone(), gates }
    }

    pub fn needs_baseline(&self) -> bool {
        self.drop_gates().next().is_some()
    }

    /// The gates that have a `max_drop`, each with its column.
    pub fn drop_gates(&self) -> impl Iterator<Item = (&String, &GateConfig)> {
        self.gates
            .iter()
            .filter(|(_, gate)| gate.max_drop.is_some())
            .map(|(column, gate)| (column, gate))
    }
}

impl GateConfig {
    /// What it measures, whatever its limits. A baseline keeps a pool of runs under this name.
    pub fn subject(&self, column: &str) -> String {
        format!("{column}{}", self.qualifiers())
    }

    /// The expression that picks the rows which must pass, if it has one.
    pub fn picks(&self) -> Option<&str> {
        if let Some(MustPass::Where(source)) = &self.must_pass { Some(source) } else { None }
    }

    /// Its figure and slice as the pipeline writes them, each after a comma.
    pub fn qualifiers(&self) -> String {
        let of = self.of.map(|figure| format!(", of = {}", serde_json::json!(figure)));
        let slice = self.slice.iter().map(|(column, value)| format!(", {column} = {value}"));
        of.into_iter().chain(slice).collect()
    }

    /// With `max_defect_rate` and `must_pass` as gates of their own, since the other keys may be about another figure.
    fn spelled_out(mut self) -> impl Iterator<Item = GateConfig> {
        let of_defects = self.max_defect_rate.take().map(|rate| GateConfig {
            max: Some(rate),
            of: Some(Figure::DefectRate),
            slice: self.slice.clone(),
            ..Default::default()
        });
        let of_cases = self.must_pass.take().map(|rows| GateConfig {
            must_pass: Some(rows),
            slice: self.slice.clone(),
            ..Default::default()
        });
        let has_others = self.min.or(self.max).or(self.max_drop).is_some();
        has_others.then_some(self).into_iter().chain(of_defects).chain(of_cases)
    }

    fn lacks_tries(&self, config: &Config) -> Option<String> {
        let Some(Figure::Pass(figure)) = self.of else { return None };
        let repeats =
            config.variants.values().map(|variant| variant.repeats.or(config.repeats).unwrap_or(1));
        let tries = figure.tries();
        (config.data.trials_by.is_none() && repeats.max().unwrap_or(1) < tries).then(|| {
        format!("{figure} needs {tries} tries of each row. Set `repeats = {tries}`, or `trials_by` under [data]")
    })
    }

    fn fault(&self, data: &DataConfig) -> Option<String> {
        let unsliced = self.slice.keys().find(|column| !data.slice_by.as_slice().contains(column));
        let is_rate = self.of.is_some_and(Figure::is_rate);
        let bounds = [self.min, self.max].into_iter().flatten().filter(|_| is_rate);
        if bounds.chain(self.max_defect_rate).any(|rate| !(0.0..=1.0).contains(&rate)) {
            return Some("a rate is a share from 0 to 1, such as 0.05 for 5%".into());
        }
        match (self.min, self.max, self.max_drop, unsliced) {
            _ if matches!(self.must_pass, Some(MustPass::All(false))) => {
                Some("`must_pass = false` checks nothing. Remove it".into())
            }
            (None, None, None, _) if self.must_pass.is_some() && self.of.is_some() => {
                Some("`must_pass` is about single rows, so `of` does not apply. Remove it".into())
            }
            (None, None, None, _) if self.max_defect_rate.is_none() && self.must_pass.is_none() => {
                Some(
                    "a gate needs `min`, `max`, `max_drop`, `max_defect_rate` or `must_pass`"
                        .into(),
                )
            }
            (Some(min), Some(max), ..) if min > max => {
                Some("`min` is above `max`, so no run could pass".into())
            }
            (_, _, Some(drop), _) if drop < 0.0 => Some(
                "`max_drop` is a size, so it is not negative. The metric's direction is known"
                    .into(),
            ),
            (.., Some(column)) => {
                Some(format!("to gate a slice, add `{column}` to `slice_by` under [data]"))
            }
            _ => None,
        }
    }
}
