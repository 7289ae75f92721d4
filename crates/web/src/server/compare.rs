//! The comparison of any two runs, and the list of runs that forms choose among.

use axum::response::Response;
use evalpipe_core::Result;
use evalpipe_report::html;
use evalpipe_store::{Listed, Run};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::memo::stamp;
use super::runs::quality_scores;

const MOST_REGRESSED: usize = 40;
/// Of each experiment. An older run is compared from its own page.
const MOST_OFFERED: usize = 200;

#[derive(Deserialize)]
pub struct Two {
    baseline: Option<String>,
    candidate: Option<String>,
}

/// The runs that have results, by group. The newest group is first.
pub struct Choices(Vec<Vec<Listed>>);

pub fn page(app: &App, _: &str, Two { baseline, candidate }: Two) -> Result<Response> {
    let choices = Choices::read(app)?;
    let comparable = || choices.newest_first().find(|run| choices.before(run).is_some());
    let candidate =
        candidate.as_deref().or_else(|| Some(&*comparable().or(choices.newest())?.summary.id));
    let candidate = candidate.map(|id| app.run(id)).transpose()?;
    let usual = candidate.as_ref().and_then(|candidate| choices.usual_baseline(candidate));
    let baseline = baseline
        .as_deref()
        .filter(|id| !id.is_empty())
        .or(usual)
        .map(|id| app.run(id))
        .transpose()?;

    let ids = [&baseline, &candidate].map(|run| run.as_ref().map(|run| run.summary.id.as_str()));
    let mut context =
        json!({"runs": choices.offered(&ids), "baseline": ids[0], "candidate": ids[1]});
    if let Some((baseline, candidate)) = baseline.zip(candidate) {
        match comparison(app, baseline, candidate) {
            Ok(found) => context["comparison"] = found,
            Err(error) => context["problem"] = error.to_string().into(),
        }
    }
    app.page("compare.html", context)
}

fn comparison(app: &App, baseline: Run, candidate: Run) -> Result<Json> {
    let key = stamp(&baseline.summary) + &stamp(&candidate.summary);
    let (baseline, candidate) = (app.load(baseline)?, app.load(candidate)?);
    let found =
        app.memos.comparisons.get(key, || html::compare(&baseline, &candidate, MOST_REGRESSED))?;
    html::comparison(&found, &candidate, &[&baseline.run.summary, &candidate.run.summary])
}

impl Choices {
    pub fn read(app: &App) -> Result<Choices> {
        let mut groups = app.project.store.index()?;
        for runs in &mut groups {
            runs.retain(|run| run.has_results());
        }
        Ok(Choices(groups))
    }

    pub fn newest(&self) -> Option<&Listed> {
        self.newest_first().next()
    }

    /// By experiment: its newest runs, and any of the `chosen` ones.
    pub fn offered(&self, chosen: &[Option<&str>]) -> Json {
        let mut experiments = IndexMap::<_, Vec<_>>::new();
        for run in self.newest_first().map(|run| &run.summary) {
            let offered = experiments.entry(&run.experiment).or_default();
            if offered.len() < MOST_OFFERED || chosen.contains(&Some(&run.id)) {
                let score = quality_scores(run)
                    .find_map(|name| Some((name, run.metrics[name].figures.mean?)));
                offered.push(json!({"id": run.id, "variant": run.variant, "started": run.started, "score": score}));
            }
        }
        json!(experiments)
    }

    /// A later variant counts as newer, since it is held to the first.
    fn newest_first(&self) -> impl Iterator<Item = &Listed> {
        self.0.iter().flat_map(|runs| runs.iter().rev())
    }

    /// The run that it was compared with when it was made, or else the one before it.
    fn usual_baseline(&self, run: &Run) -> Option<&str> {
        let stored = run.summary.comparison.as_ref();
        let stored = stored.and_then(|stored| {
            self.newest_first().find(|other| other.summary.id == stored.baseline)
        });
        Some(&stored.or_else(|| self.before(run))?.summary.id)
    }

    /// Its experiment's previous run of the same variant, or else the nearest earlier one of any.
    fn before(&self, run: &Run) -> Option<&Listed> {
        let earlier = || {
            let earlier =
                self.newest_first().skip_while(|other| other.summary.id != run.summary.id).skip(1);
            earlier.filter(|other| other.summary.experiment == run.summary.experiment)
        };
        earlier()
            .find(|other| other.summary.variant == run.summary.variant)
            .or_else(|| earlier().next())
    }
}
