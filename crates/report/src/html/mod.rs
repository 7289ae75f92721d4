//! Runs as one HTML file that loads nothing.

mod templates;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use evalpipe_analysis::{CompareOptions, DEFAULT_ALPHA, ScoredRun, compare, rank};
use evalpipe_core::{Env, Result};
use evalpipe_store::{MetricSummary, Run, State, StoredColumn};
use indexmap::IndexSet;
use serde_json::{Value as Json, json};

use self::templates::REPORT_SCRIPT;
use crate::view;
use crate::view::{ComparisonView, RunView};

pub use self::templates::{ROWS_SCRIPT, STYLE, Templates, in_url};

/// Shared among the runs. The rest of the page is far smaller.
const ROW_BYTES: usize = 6 << 20;
const MOST_ROWS: usize = 2000;
const ROWS_AT_ONCE: usize = 64;
const MOST_REGRESSED: usize = 40;
const LONGEST_TEXT: usize = 4000;

static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| Templates::with(&[]));

/// The first run is the baseline of the others. A run on its own shows its stored comparison.
pub fn report(runs: &[Run], env: &Env) -> Result<String> {
    let sides = runs.iter().cloned().map(ScoredRun::load).collect::<Result<Vec<_>>>()?;
    let (mut comparisons, mut notes) = (Vec::new(), Vec::new());
    if let [only] = runs {
        comparisons.extend(
            only.summary.comparison.as_ref().map(|found| json!(ComparisonView::new(found))),
        );
    }
    for candidate in sides.iter().skip(1) {
        let examples = MOST_REGRESSED.div_ceil(sides.len() - 1);
        let alpha = candidate.run.summary.origin.rules["compare"]["alpha"].as_f64();
        let options = CompareOptions {
            examples,
            alpha: alpha.unwrap_or(DEFAULT_ALPHA),
            ..Default::default()
        };
        match compare(&sides[0], candidate, options) {
            Ok(found) => comparisons.push(json!(ComparisonView::new(&found))),
            Err(error) => notes.push(format!("Not compared: {error}")),
        }
    }
    let ranking = (sides.len() > 2 && notes.is_empty())
        .then(|| rank(&Vec::from_iter(&sides), DEFAULT_ALPHA))
        .transpose()?;
    let mut views = Vec::new();
    for side in &sides {
        let mut run = json!(RunView::with_charts(&side.run, &side.table)?);
        run["drawn_rows"] = rows(side, ROW_BYTES / sides.len(), env)?.into();
        views.push(run);
    }
    // A browser hashes what it has parsed, in which every line ends the same way.
    let [style, script] = [STYLE, REPORT_SCRIPT].map(|text| text.replace('\r', ""));
    let policy = format!(
        "default-src 'none'; style-src '{}'; script-src '{}'; img-src data:; base-uri 'none'; form-action 'none'",
        hash(&style),
        hash(&script)
    );
    let context =
        json!({"runs": views, "comparisons": comparisons, "ranking": ranking, "notes": notes});
    let page = TEMPLATES.render("report.html", context, env)?;
    // Put in last, since a key that is an ordinary word would be redacted from them too.
    let head = format!(
        "<meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n<style>{style}</style>\n<script type=\"module\">{script}</script>\n</head>"
    );
    Ok(page.replacen("</head>", &head, 1))
}

fn hash(source: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, source.as_bytes());
    format!("sha256-{}", BASE64_STANDARD.encode(digest))
}

/// The HTML of as many rows as fit, in their own order.
fn rows(side: &ScoredRun, mut room: usize, env: &Env) -> Result<Vec<String>> {
    let mut chosen = IndexSet::new();
    for at in by_interest(side)? {
        if chosen.insert(at) && chosen.len() == MOST_ROWS.min(side.table.rows()) {
            break;
        }
    }
    let (chosen, mut drawn) = (Vec::from_iter(chosen), BTreeMap::new());
    for (at, row) in read_in_order(side, &chosen)? {
        let html = TEMPLATES.render("row.html", json!({"row": row}), env)?;
        let Some(left) = room.checked_sub(html.len()) else { break };
        room = left;
        drawn.insert(at, html);
    }
    Ok(drawn.into_values().collect())
}

/// The views of the `chosen` rows. They are read in the run's order, which is the quick one, and
/// only a few are held whole at a time.
fn read_in_order(side: &ScoredRun, chosen: &[usize]) -> Result<Vec<(usize, Json)>> {
    let (mut sorted, mut views) = (chosen.to_vec(), BTreeMap::new());
    sorted.sort_unstable();
    for part in sorted.chunks(ROWS_AT_ONCE) {
        let rows = side.run.rows(&side.table, part.iter().copied())?;
        views.extend(
            part.iter().zip(&rows).map(|(&at, row)| (at, view::row(side, at, row, LONGEST_TEXT))),
        );
    }
    Ok(chosen.iter().filter_map(|at| views.remove_entry(at)).collect())
}

/// Takes turns between a random row and the next worst of each metric, failed rows first.
fn by_interest(side: &ScoredRun) -> Result<impl Iterator<Item = usize>> {
    let worst = |(about, stored): (&MetricSummary, &StoredColumn)| {
        let column = stored.scores()?;
        let sign = if about.description.higher_is_better { 1.0 } else { -1.0 };
        let mut scored = Vec::from_iter(
            column.values().zip(0..).filter_map(|(score, at)| Some((sign * score?, at))),
        );
        let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        if scored.len() > MOST_ROWS {
            scored.select_nth_unstable_by(MOST_ROWS, order);
            scored.truncate(MOST_ROWS);
        }
        scored.sort_by(order);
        let failed = (0..side.table.rows()).filter(|&at| column.states[at] == State::Failed);
        let worst = scored.into_iter().map(|(_, at)| at);
        Ok(Vec::from_iter(failed.take(MOST_ROWS / 20).chain(worst)))
    };
    let metrics =
        view::score_names(&side.run.summary).filter_map(|name| side.require_metric(name).ok());
    let lists = metrics.map(worst).collect::<Result<Vec<_>>>()?;
    let random = evalpipe_stats::shuffled(side.table.rows(), side.run.summary.data.seed);
    Ok(random.into_iter().enumerate().flat_map(move |(turn, at)| {
        let list = turn.checked_rem(lists.len()).map(|list| &lists[list]);
        list.and_then(|list| list.get(turn / lists.len()).copied()).into_iter().chain([at])
    }))
}
