//! A comparison, with its texts cut into what changed and what did not.

use evalpipe_pipeline::compare::{diff, notes};
use evalpipe_store::{Comparison, Verdict};
use serde_json::{Value as Json, json};

use super::{MOST_LISTED, shortened};

/// Finding a difference takes time in the square of the length.
const LONGEST_DIFFERENCE: usize = 4000;

pub fn comparison(found: &Comparison) -> Json {
    let regressed = found.regressed.iter().map(|example| {
        let texts = marked(example.baseline.as_deref(), example.candidate.as_deref());
        json!({"id": shortened(&example.id, 200), "query": example.query, "scores": example.scores, "texts": texts})
    });
    let changes = found.changes.iter().map(|change| {
        let [before, after] =
            [&change.baseline, &change.candidate].map(|own| own.as_deref().unwrap_or("(none)"));
        match change.what.as_str() {
            "prompt" => json!({"what": "prompt", "lines": diff::lines(before, after)}),
            what => json!({"what": what, "before": before, "after": after}),
        }
    });
    let moved = found.slices.iter().flat_map(|(column, values)| {
        values.iter().flat_map(move |(value, metrics)| {
            let moved = metrics.iter().filter(|(_, own)| own.verdict != Verdict::NoEvidence);
            moved.map(move |(name, own)| json!([format!("{column} = {value}: {name}"), own]))
        })
    });
    let mut metrics = found.metrics.clone();
    metrics.values_mut().for_each(|own| own.jailbreak_rows.clear());
    let are_variants = found.baseline_variant != found.candidate_variant;
    let name = |id: &String, variant: &Option<String>| {
        variant.clone().filter(|_| are_variants).unwrap_or_else(|| id.clone())
    };
    json!({
        "baseline": name(&found.baseline, &found.baseline_variant),
        "candidate": name(&found.candidate, &found.candidate_variant),
        "paired": found.paired,
        "metrics": metrics,
        "slices": Vec::from_iter(moved.take(MOST_LISTED)),
        "notes": notes(found),
        "changes": Vec::from_iter(changes),
        "regressed": Vec::from_iter(regressed),
    })
}

/// Two responses, each in pieces.
pub fn marked(before: Option<&str>, after: Option<&str>) -> Json {
    let [before, after] =
        [before, after].map(|text| shortened(text.unwrap_or("(no response)"), LONGEST_DIFFERENCE));
    json!(diff::pieces(&before, &after))
}
