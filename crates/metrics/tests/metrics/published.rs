//! Real model outputs against the reference packages' scores. The texts belong to others, so they
//! are read from beside the repository, and these tests pass idly where they are absent.

use std::path::Path;

use serde_json::Value as Json;

use crate::support::{build, close, outcomes, pair, pool, read_lines};

struct Set {
    name: String,
    rows: Vec<Json>,
    expected: Vec<Json>,
    corpus: Json,
}

fn sets() -> Vec<Set> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/cases/texts");
    let files = std::fs::read_dir(&folder).expect("../shared has the folder").map(Result::unwrap);
    let names = files.filter_map(|file| {
        Some(file.file_name().to_str()?.strip_suffix(".expected.jsonl")?.to_owned())
    });
    let read = |name: String| {
        let path = |ending| folder.join(format!("{name}.{ending}"));
        let corpus = serde_json::from_slice(&std::fs::read(path("corpus.json")).unwrap()).unwrap();
        let (rows, expected) = (read_lines(&path("jsonl")), read_lines(&path("expected.jsonl")));
        Set { name, rows, expected, corpus }
    };
    names.map(read).collect()
}

fn is_ascii(row: &Json) -> bool {
    ["response", "ground_truth"].iter().all(|role| row[role].as_str().unwrap().is_ascii())
}

/// The ids of the chosen rows on which `spec` differs from the expected `key`, and how many were
/// compared. Where every row is compared, so is the corpus score.
fn differences(
    sets: &[Set],
    spec: &str,
    key: &str,
    chosen: fn(&Json) -> bool,
) -> (Vec<String>, usize) {
    let (metric, mut wrong, mut compared) = (build(spec), Vec::new(), 0);
    for set in sets {
        let pairs = set.rows.iter().zip(&set.expected);
        let (rows, expected): (Vec<_>, Vec<_>) = pairs
            .filter(|(row, expected)| chosen(row) && expected[key].is_number())
            .map(|(row, expected)| (row.clone(), &expected[key]))
            .unzip();
        let actual = outcomes(&*metric, &rows);
        for ((row, actual), expected) in rows.iter().zip(&actual).zip(expected) {
            if !close(actual.number(), expected) {
                wrong.push(format!(
                    "{} {}: {:?}, not {expected}",
                    set.name,
                    row["id"],
                    actual.number()
                ));
            }
        }
        compared += rows.len();
        if let Some(corpus) = set.corpus.get(key).filter(|_| rows.len() == set.rows.len()) {
            assert!(close(pool(&*metric, &actual), &corpus["score"]), "{spec} on {}", set.name);
        }
    }
    assert!(sets.is_empty() || compared > 0, "nothing has `{key}`");
    (wrong, compared)
}

fn assert_equal(sets: &[Set], spec: &str, key: &str, chosen: fn(&Json) -> bool) {
    let (wrong, _) = differences(sets, spec, key, chosen);
    assert!(
        wrong.is_empty(),
        "{spec} differs on {}: {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(5)]
    );
}

/// With the reference's tokenizer on every row, and by default on ASCII.
fn assert_parity(sets: &[Set], name: &str, options: &str, key: &str) {
    assert_equal(sets, &format!("{name} {{ tokenizer = 'reference', {options} }}"), key, |_| true);
    assert_equal(sets, &format!("{name} {{ {options} }}"), key, is_ascii);
}

#[test]
#[ignore = "reads ../shared"]
fn squad_metrics_equal_the_reference() {
    let sets = sets();
    assert_parity(&sets, "f1_score", "", "f1");
    assert_parity(&sets, "exact_match", r#"normalize = "squad""#, "exact_match");
}

#[test]
#[ignore = "reads ../shared"]
fn bleu_equals_sacrebleu() {
    let sets = sets();
    assert_parity(&sets, "bleu", "", "bleu");
    assert_equal(&sets, "bleu { tokenizer = 'zh' }", "bleu_zh", |_| true);
    assert_equal(&sets, "bleu { tokenizer = 'char' }", "bleu_char", |_| true);
}

#[test]
#[ignore = "reads ../shared"]
fn rouge_equals_rouge_score() {
    let sets = sets();
    for name in ["rouge1", "rouge2", "rougeL", "rougeLsum"] {
        assert_parity(&sets, name, "", name);
        assert_parity(&sets, name, "stem = true", &format!("{name}_stem"));
    }
}

#[test]
#[ignore = "reads ../shared"]
fn chrf_and_ter_equal_sacrebleu() {
    let sets = sets();
    assert_parity(&sets, "chrf", "", "chrf");
    assert_parity(&sets, "chrf", "word_order = 2", "chrf_pp");
    assert_parity(&sets, "ter", "", "ter");
}

#[test]
#[ignore = "reads ../shared"]
fn gleu_and_meteor_equal_nltk_given_the_same_tokens() {
    let sets = sets();
    assert_equal(&sets, "gleu { tokenizer = '13a' }", "gleu_13a", |_| true);
    assert_equal(&sets, "meteor { tokenizer = '13a' }", "meteor_13a", |_| true);
}

#[test]
#[ignore = "reads ../shared"]
fn sentence_rules_reproduce_nltk_and_azure_on_97_percent_of_ascii_rows() {
    let sets = sets();
    for (name, key) in [("gleu", "gleu"), ("meteor", "meteor"), ("bleu_score", "azure_bleu")] {
        let (wrong, compared) = differences(&sets, name, key, is_ascii);
        assert!(wrong.len() * 100 <= compared * 3, "{name}: {} of {compared} differ", wrong.len());
    }
}

#[test]
#[ignore = "reads ../shared"]
fn chinese_translations_score_far_above_unrelated_ones_by_default() {
    for set in sets().iter().filter(|set| set.name.contains("-zh-")) {
        let text = |index: usize, role| set.rows[index % set.rows.len()][role].as_str().unwrap();
        for name in ["bleu", "chrf", "rouge2", "rougeL", "f1_score", "gleu", "meteor"] {
            let metric = build(name);
            let mean = |offset| {
                let rows: Vec<_> = (0..100)
                    .map(|i| pair(text(i, "response"), text(i + offset, "ground_truth")))
                    .collect();
                let sum: f64 =
                    outcomes(&*metric, &rows).iter().map(|outcome| outcome.number().unwrap()).sum();
                sum / rows.len() as f64 / metric.description().scale.unwrap().1
            };
            assert!(mean(0) > 0.3 && mean(150) < 0.1, "{name}: {} and {}", mean(0), mean(150));
        }
    }
}
