//! A judge's grouping of a run's failures. The model names the groups, and evalpipe does the counting.

use std::collections::HashSet;
use std::sync::Arc;

use evalpipe_analysis::{ScoredRun, passes};
use evalpipe_core::{Error, Result, Role, Row, excerpt};
use evalpipe_engine::{Executor, PlanSpec, Planner, Purpose};
use evalpipe_judge::json_in;
use evalpipe_llm::{Message, Meter, Reply, Request};
use evalpipe_store::{Theme, Themes};
use serde_json::json;

const MOST_ROWS: usize = 60;
const MOST_THEMES: usize = 5;
const LONGEST_TEXT: usize = 400;

/// The rows that fail the metric's threshold, or without one lie below its mean, in random order.
pub(crate) fn failures(side: &ScoredRun, column: &str) -> Result<Vec<usize>> {
    let (metric, stored) = side.require_metric(column)?;
    let (scores, about) = (stored.scores()?, &metric.description);
    let is_poor = |score: f64| {
        let is_below = metric
            .figures
            .mean
            .is_some_and(|mean| if about.higher_is_better { score < mean } else { score > mean });
        passes(about, score).map_or(is_below, |passes| !passes)
    };
    let order = evalpipe_stats::shuffled(side.table.rows(), side.run.summary.data.seed);
    Ok(order.into_iter().filter(|&row| scores.get(row).is_some_and(is_poor)).collect())
}

/// Reads the first of `rows`, in one call.
pub(crate) async fn group(
    executor: &Arc<Executor>,
    side: &ScoredRun,
    column: &str,
    rows: &[usize],
    meter: &Meter,
) -> Result<Themes> {
    let mut planner = Planner::new(executor);
    let model = planner.model(&[], None, Purpose::Judge, None);
    planner.finish(PlanSpec::default()).await?;
    let model = model.ok_or_else(|| Error::Input("the pipeline has no judge".to_owned()))?;
    let read = &rows[..rows.len().min(MOST_ROWS)];
    let mut found = Themes {
        model: model.identity().to_owned(),
        read: read.len(),
        of: rows.len(),
        themes: Vec::new(),
    };
    if read.is_empty() {
        return Ok(found);
    }
    let case = |(at, row): (usize, &Row)| {
        let (query, response) = row.exchange();
        let beside = |kind| row.get(&format!("{column}_{kind}")).map(|cell| cell.as_str());
        let texts = [
            query.as_deref(),
            response.as_deref(),
            row.text(Role::GroundTruth),
            beside("reason").or(beside("error")),
        ];
        let [query, response, reference, remark] =
            texts.map(|text| text.map(|text| excerpt(text, LONGEST_TEXT)));
        json!({"case": at + 1, "query": query, "response": response, "reference": reference, "remark": remark}).to_string()
    };
    let cases = Vec::from_iter(
        side.run.rows(&side.table, read.iter().copied())?.iter().enumerate().map(case),
    );
    let messages =
        vec![Message::system(include_str!("themes.txt")), Message::user(cases.join("\n"))];
    let request = Request { messages, ..Default::default() };
    let is_usable = |reply: &Reply| !themes_in(&reply.text, read.len()).is_empty();
    executor.open_cache(&evalpipe_store::new_id(), true)?;
    executor.progress.stage("Grouping the failures", None);
    let reply =
        executor.progress.unless_stopped(model.judge(&request, 0, &is_usable, meter)).await?;
    let reply = reply.map_err(|error| Error::Unreachable(error.to_string()))?;
    let theme = |(name, cases): (String, Vec<usize>)| Theme {
        name,
        rows: cases.into_iter().map(|at| side.table.ids.value(read[at]).to_owned()).collect(),
    };
    found.themes = themes_in(&reply.text, read.len()).into_iter().map(theme).collect();
    if found.themes.is_empty() {
        return Err(Error::Unreachable(format!(
            "the model named no theme. It said: {}",
            excerpt(&reply.text, 200)
        )));
    }
    Ok(found)
}

/// Each theme with its cases from 0, largest first. A case counts once, and only if it exists.
fn themes_in(reply: &str, cases: usize) -> Vec<(String, Vec<usize>)> {
    let (reply, mut seen) = (json_in(reply).unwrap_or_default(), HashSet::new());
    let theme = |theme: &serde_json::Value| {
        let name = excerpt(theme["name"].as_str()?, 100);
        let numbers = theme["cases"]
            .as_array()?
            .iter()
            .filter_map(|case| (case.as_u64()? as usize).checked_sub(1));
        let own = Vec::from_iter(numbers.filter(|&at| at < cases && seen.insert(at)));
        (!own.is_empty()).then_some((name, own))
    };
    let mut themes =
        Vec::from_iter(reply["themes"].as_array().into_iter().flatten().filter_map(theme));
    themes.sort_by_key(|(_, cases)| std::cmp::Reverse(cases.len()));
    themes.truncate(MOST_THEMES);
    themes
}
