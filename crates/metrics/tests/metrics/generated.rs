//! Generated rows against the reference packages' scores, from `scripts/metric_fixtures.py`.

use std::path::PathBuf;

use crate::support::{build, close, outcomes, pool, read_lines};

fn check(name: &str) {
    let committed = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let folder = std::env::var_os("EVALPIPE_METRIC_FIXTURES").map_or_else(committed, PathBuf::from);
    let lines = read_lines(&folder.join(format!("{name}.jsonl")));
    let (cases, rows): (Vec<_>, Vec<_>) =
        lines.into_iter().partition(|line| line["metric"].is_string());
    assert!(!cases.is_empty() && !rows.is_empty());
    let mut faults = Vec::new();
    for case in cases {
        let spec = case["metric"].as_str().unwrap();
        let metric = build(spec);
        let actual = outcomes(&*metric, &rows);
        let compared = rows.iter().zip(&actual).zip(case["scores"].as_array().unwrap());
        let wrong: Vec<_> = compared
            .filter(|((_, outcome), expected)| !close(outcome.number(), expected))
            .collect();
        if let Some(((row, outcome), expected)) =
            wrong.iter().min_by_key(|((row, _), _)| row.to_string().len())
        {
            faults.push(format!(
                "{spec} on {} rows, as {row}: {:?}, not {expected}",
                wrong.len(),
                outcome.number()
            ));
        } else if case["corpus"].is_number() && !close(pool(&*metric, &actual), &case["corpus"]) {
            faults.push(format!("{spec} on the corpus"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn odd_text_with_several_references() {
    check("odd_text");
}

#[test]
fn treebank_tokens() {
    check("single_sentences");
}

#[test]
fn long_alignments() {
    check("long_text");
}

#[test]
fn classification_equals_scikit_learn() {
    check("classification");
}

#[test]
fn retrieval_equals_trec_eval() {
    check("retrieval");
}
