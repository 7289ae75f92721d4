//! `experiment.json`: what the runs of one command's variants have shown together.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::files::read_json;
use crate::{Error, Result, Run, write_atomically};

const FILE: &str = "experiment.json";

/// Several variants on the same rows. It lies in the first one's folder, so it comes and goes with them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    /// The group of its runs.
    pub id: String,
    pub name: String,
    /// What its variants vary, such as `prompt` and `model`, each with its values.
    pub axes: IndexMap<String, Vec<String>>,
    pub variants: Vec<Arm>,
    /// The run that the variants were compared with, if it was the same for all.
    pub baseline: Option<String>,
    #[serde(flatten)]
    pub decision: Decision,
}

/// Which of several variants to take. It is empty for two, unless they raced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    /// Best first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranking: Vec<Rank>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<AxisEffect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<RaceResult>,
}

/// What one value of an axis does to a metric, averaged over the other axes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AxisEffect {
    pub axis: String,
    pub value: String,
    pub metric: String,
    pub mean: f64,
    /// From the axis's first value.
    pub delta: f64,
    pub ci: Option<[f64; 2]>,
}

/// How a race ended. Variants go by their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RaceResult {
    pub metric: String,
    /// The best by its mean. `None` if the race could not be finished.
    pub winner: Option<String>,
    /// The others that were not shown to be worse.
    pub tied: Vec<String>,
    /// Those of them that were dropped to keep within `max_requests`.
    pub cut: Vec<String>,
    /// Those that were shown to be worse than another.
    pub beaten: Vec<String>,
    /// The chance that the best variant is among the beaten.
    pub alpha: f64,
    /// The pairs of a variant and a row that were asked, and that there are.
    pub answers: usize,
    pub all_answers: usize,
}

/// One variant of an experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arm {
    pub run: String,
    pub name: Option<String>,
    /// Its value on each axis.
    pub axes: IndexMap<String, String>,
}

/// One run's place among three or more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    /// From 1. Runs that tie share it.
    pub rank: usize,
    pub run: String,
    pub variant: Option<String>,
    /// Each metric over the rows that every run scored. In a race, over its own.
    pub metrics: IndexMap<String, f64>,
    /// The metrics on which it is significantly worse than the first, allowing for the number of runs.
    pub behind_on: Vec<String>,
    /// The 95% interval of each of `metrics`.
    pub intervals: IndexMap<String, [f64; 2]>,
    /// The rows behind the first of `metrics`.
    pub rows: usize,
    /// Whether it is the first, or has all its scores and is not clearly worse.
    pub is_tied_for_best: bool,
    /// Whether it costs least among those that are tied for best.
    pub is_cheapest: bool,
    /// The application's own, in dollars, without the judges'.
    pub cost_per_1000_rows: Option<f64>,
    /// In seconds.
    pub latency_p50: Option<f64>,
    pub latency_p95: Option<f64>,
}

impl Experiment {
    /// `runs` are those of one command, in the order of their variants.
    pub fn new(runs: &[Run], decision: Decision) -> Experiment {
        let summaries = || runs.iter().map(|run| &run.summary);
        let mut axes = IndexMap::<String, Vec<String>>::new();
        for (axis, value) in summaries().flat_map(|run| &run.origin.axes) {
            let values = axes.entry(axis.clone()).or_default();
            if !values.contains(value) {
                values.push(value.clone());
            }
        }
        let mut baselines = summaries().filter_map(|run| Some(&run.comparison.as_ref()?.baseline));
        let baseline =
            baselines.next().filter(|first| baselines.all(|other| other == *first)).cloned();
        let arms = summaries().map(|run| Arm {
            run: run.id.clone(),
            name: run.variant.clone(),
            axes: run.origin.axes.clone(),
        });
        let first = &runs[0].summary;
        Experiment {
            id: first.group.id.clone(),
            name: first.experiment.clone(),
            axes,
            variants: arms.collect(),
            baseline,
            decision,
        }
    }

    /// The experiment that these runs are, if they are all of one and it was stored.
    pub fn of(runs: &[Run]) -> Result<Option<Experiment>> {
        let Some(first) = runs.first() else { return Ok(None) };
        let Some(experiment) = read_json::<Experiment>(&first.folder.join(FILE))? else {
            return Ok(None);
        };
        let is_whole = experiment
            .variants
            .iter()
            .map(|arm| &arm.run)
            .eq(runs.iter().map(|run| &run.summary.id));
        Ok(is_whole.then_some(experiment))
    }

    pub fn save(&self, first: &Run) -> Result<()> {
        let path = first.folder.join(FILE);
        write_atomically(&path, &serde_json::to_vec_pretty(self).map_err(Error::writing(&path))?)
    }
}
