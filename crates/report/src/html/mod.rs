//! Runs as one HTML file that loads nothing.

mod comparison;
mod rows;
mod templates;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use evalpipe_analysis::{DEFAULT_ALPHA, ScoredRun, rank};
use evalpipe_core::{Env, Result};
use evalpipe_store::{Explanation, Run};
use rayon::prelude::*;
use serde_json::json;

use self::templates::REPORT_SCRIPT;
use crate::view::{RunView, WhyView};

pub use self::comparison::{compare, comparison, name_among};
pub use self::templates::{ROWS_SCRIPT, STYLE, Templates, in_url};

/// Shared among the runs. The rest of the page is far smaller.
const ROW_BYTES: usize = 6 << 20;
const MOST_REGRESSED: usize = 40;

static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| Templates::with(&[]));

/// The first run is the baseline of the others. A run on its own shows its stored comparison.
pub fn report(runs: &[Run], env: &Env) -> Result<String> {
    let sides = runs.iter().cloned().map(ScoredRun::load).collect::<Result<Vec<_>>>()?;
    let (mut comparisons, mut notes) = (Vec::new(), Vec::new());
    let summaries = Vec::from_iter(runs.iter().map(|run| &run.summary));
    if let [only] = &sides[..]
        && let Some(stored) = &only.run.summary.comparison
    {
        comparisons.push(comparison(stored, only, &[])?);
    }
    for candidate in sides.iter().skip(1) {
        match compare(&sides[0], candidate, MOST_REGRESSED.div_ceil(sides.len() - 1)) {
            Ok(found) => comparisons.push(comparison(&found, candidate, &summaries)?),
            Err(error) => notes.push(format!("Not compared: {error}")),
        }
    }
    let ranking = (sides.len() > 2 && notes.is_empty())
        .then(|| rank(&Vec::from_iter(&sides), DEFAULT_ALPHA))
        .transpose()?;
    let view = |side: &ScoredRun| {
        let mut run = json!(RunView::with_charts(&side.run, &side.table)?);
        run["drawn"] = json!(rows::draw(side, ROW_BYTES / sides.len(), env)?);
        run["name"] = name_among(&side.run.summary, &summaries).into();
        Ok(run)
    };
    let views = sides.par_iter().map(view).collect::<Result<Vec<_>>>()?;
    // A browser hashes what it has parsed, in which every line ends the same way.
    let [style, script] = [STYLE, REPORT_SCRIPT].map(|text| text.replace('\r', ""));
    let policy = format!(
        "default-src 'none'; style-src '{}'; script-src '{}'; img-src data:; base-uri 'none'; form-action 'none'",
        hash(&style),
        hash(&script)
    );
    let explanations =
        Vec::from_iter(runs.iter().filter_map(Explanation::of).map(|found| WhyView::new(&found)));
    let context = json!({"runs": views, "comparisons": comparisons, "ranking": ranking, "notes": notes, "explanations": explanations});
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
