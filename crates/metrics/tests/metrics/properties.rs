//! What holds in every script, and on any input.

use evalpipe_core::Outcome;
use evalpipe_metrics::{BUILTINS, Metric, Workspace, sentences, words};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::{build, expect_pairs, outcome, outcomes, pair, row, told};

/// Each metric of likeness, with its top score.
const LIKENESS: [(&str, f64); 12] = [
    ("bleu", 100.0),
    ("bleu_score", 1.0),
    ("chrf { word_order = 2 }", 100.0),
    ("rouge1", 1.0),
    ("rouge2", 1.0),
    ("rougeL { stem = true }", 1.0),
    ("rougeLsum", 1.0),
    ("gleu", 1.0),
    ("meteor", 1.0),
    ("f1_score", 1.0),
    ("exact_match", 1.0),
    ("levenshtein { similarity = true }", 1.0),
];

fn examples() -> Vec<Box<dyn Metric>> {
    BUILTINS.iter().map(|builtin| build(&format!("{} {}", builtin.name, builtin.example))).collect()
}

#[test]
fn equal_texts_score_high_and_unrelated_ones_low_in_every_script() {
    let texts = [
        ("河边的老桥今年重修了。", "她喜欢在周末烤面包。"),
        ("あしたは雨がふるでしょう。", "ネコとイヌを飼っています。"),
        ("แมวนอนบนโต๊ะ", "รถไฟสายช้าที่สุด"),
        ("नदी के पास पुराना पुल है।", "मुझे आम खाना बहुत पसंद"),
        ("Старый мост закрыт до 9 мая.", "Кошка любит рыбу и спит 9 часов"),
        ("الجسر القديم مغلق منذ يوم الأحد", "تحب أختي صنع خبز كل صباح"),
        ("오래된 다리는 오늘 아침 문을 닫았다", "고양이가 창가에서 낮잠 자고 있어요"),
        ("🌧 🌉 🚧 🚗 🚕 🚌", "🍞 🥐 🧈 🍯 🥛 🍵"),
    ];
    for (text, unrelated) in texts {
        for (spec, top) in LIKENESS {
            let score = |other| outcome(spec, pair(text, other)).number().unwrap() / top;
            assert!(score(text) > 0.99, "{spec} on {text}");
            // Spaces alone make unrelated texts somewhat alike, character by character.
            assert!(
                score(unrelated) < if spec.starts_with("lev") { 0.5 } else { 0.2 },
                "{spec} on {text}"
            );
        }
        expect_pairs("ter", &[(text, text, "0")]);
        assert!(outcome("ter", pair(text, unrelated)).number().unwrap() > 80.0);
    }
}

#[test]
fn composed_and_decomposed_accents_are_equal() {
    let (composed, decomposed) =
        ("Zoë a bu un café crème", "Zoe\u{308} a bu un cafe\u{301} cre\u{300}me");
    for (spec, _) in LIKENESS.into_iter().chain([("ter", 0.0)]) {
        assert_eq!(
            outcome(spec, pair(decomposed, composed)),
            outcome(spec, pair(composed, composed)),
            "{spec}"
        );
    }
    expect_pairs("exact_match", &[("\u{FEFF}It’s “ÉTÉ”", "it's été", "1"), ("ete", "été", "0")]);
}

#[test]
fn an_empty_list_of_references_is_skipped() {
    for (spec, _) in
        LIKENESS.into_iter().chain([("ter", 0.0), ("accuracy", 0.0), ("numeric_match", 0.0)])
    {
        assert_eq!(
            outcome(spec, json!({"response": "a", "ground_truth": []})),
            Outcome::Skipped,
            "{spec}"
        );
    }
}

#[test]
fn any_row_gets_an_outcome_that_no_other_row_or_metric_changes() {
    let text = prop_oneof![
        r#"([-ab19.,:'"`<>/&\[\]{}()@+ \n]|é|Σ|İ|\x{301}|’|“|…|\x{A0}|中|ies|ing|n't|cannot|DE89){0,30}"#,
        any::<String>(),
    ];
    let config = Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let (metrics, shared) = (examples(), std::cell::RefCell::new(Workspace::default()));
    let checked = TestRunner::new(config).run(&(text.clone(), text), |(a, b)| {
        let columns = json!({"response": a, "ground_truth": b, "context": a, "tool_calls": a, "tool_definitions": b});
        let workspace = &mut *shared.borrow_mut();
        workspace.next_row();
        for metric in &metrics {
            let alone = outcomes(&**metric, std::slice::from_ref(&columns)).remove(0);
            prop_assert!(alone.number().is_none_or(f64::is_finite));
            prop_assert_eq!(metric.score(&row(&columns), workspace), alone);
        }
        let letters = |text: &str| text.matches(char::is_alphanumeric).count();
        prop_assert_eq!(letters(&sentences(&a).concat()), letters(&a));
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn a_looping_response_is_scored_or_refused_with_the_limit() {
    let metrics = examples();
    for unit in ["it is fine. ", "a", "[", "<a>", "\"x\" ", "'a ", "1 ", ". ", "a\n", "好"] {
        let response = unit.repeat(100_000 / unit.len());
        let columns =
            json!({"response": response, "ground_truth": "It is 1.", "context": "It is fine."});
        let (row, mut workspace) = (row(&columns), Workspace::default());
        let on_text = BUILTINS
            .iter()
            .zip(&metrics)
            .filter(|(builtin, _)| !["Agents", "Classification"].contains(&builtin.group));
        // These refuse a reference that is a sentence.
        let typed = ["json_equal", "json_fields", "choice"];
        for (builtin, metric) in on_text.filter(|(builtin, _)| !typed.contains(&builtin.name)) {
            if let Outcome::Failed(cause) = metric.score(&row, &mut workspace) {
                assert!(cause.contains("limit"), "{} on {unit}: {cause}", builtin.name);
            }
        }
    }
    let long = "word ".repeat(40_000);
    for spec in ["ter", "rougeLsum", "levenshtein"] {
        assert!(told(&outcome(spec, pair(&long, &long))).contains("limit"), "{spec}");
    }
}

#[test]
fn words_and_sentences_are_found_in_every_script() {
    assert_eq!(words("Über-Café, ΟΔΟΣ! 你好 मैं"), ["über", "café", "οδος", "你", "好", "मैं"]);
    for expected in [
        &["Dr. Lee paid $3.50 at 5 p.m. today.", "\"Why?\" she asked.", "Nobody knew!"][..],
        &["See Fig. 2, e.g. the left part.", "J. R. Smith lives in the U.S.", "He is well."],
        &["It opened in 1999.", "Take vitamin C.", "It helps."],
        &["你好。", "他说：“走吧！”", "好"],
    ] {
        assert_eq!(sentences(&expected.join(" ")), expected);
    }
    let listed = "Steps\r\n1. Boil the\r\nwater\r\n2. Wait.\r\n\r\n";
    assert_eq!(sentences(listed), ["Steps", "1. Boil the\r\nwater", "2. Wait."]);
}
