//! `choice` and `json_fields`.

use evalpipe_core::{Name, ScoreId};
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use crate::support::{expect, outcome};

fn question(response: &str, reference: Json, choices: Json) -> Json {
    json!({"response": response, "ground_truth": reference, "choices": choices})
}

#[test]
fn a_choice_is_held_against_a_letter_an_index_or_a_text() {
    let cities = || json!(["Lyon", "Paris", "Nice"]);
    let numbers = || json!(["1", "2", "3"]);
    let answer = |reference, choices| question("The answer is (B).", reference, choices);
    expect(
        "choice",
        [
            (answer(json!("B"), json!(null)), "1"),
            (answer(json!("(b)"), cities()), "1"),
            (answer(json!("B. Paris"), cities()), "1"),
            (answer(json!(1), cities()), "1"),
            (answer(json!("1.0"), cities()), "1"),
            (answer(json!("paris"), json!("['A) Lyon', 'B) Paris']")), "1"),
            (answer(json!("Paris"), json!({"B": "Paris", "A": "Lyon"})), "1"),
            (answer(json!("2"), json!({"label": ["1", "2"], "text": ["Lyon", "Paris"]})), "1"),
            (answer(json!(["A", "B"]), cities()), "1"),
            (answer(json!(1), numbers()), "1"),
            (answer(json!("C"), cities()), "0: expected C, and it picks B"),
            (question("Hard to say.", json!("A"), cities()), "0: picks no option"),
            (answer(json!("2"), numbers()), "error: `reference_is`"),
            (answer(json!(3), cities()), "error: `first_index = 1`"),
            (answer(json!("D"), cities()), "error: none of the 3 choices"),
            (answer(json!("Paris"), json!(null)), "error: no `choices`"),
            (answer(json!("B"), json!("Lyon|Paris")), "error: not a list"),
        ],
    );
    expect("choice { reference_is = 'text' }", [(answer(json!("2"), numbers()), "1")]);
    expect("choice { first_index = 1 }", [(answer(json!(2), cities()), "1")]);
}

fn objects(response: Json, reference: Json) -> Json {
    json!({"response": response, "ground_truth": reference})
}

#[test]
fn wrong_missing_and_invented_fields_are_told_apart() {
    let row = objects(
        json!({"a": 1, "b": {"c": "x"}, "e": 5, "f": "made up"}),
        json!({"a": 1, "b": {"c": "y", "d": true}, "f": null}),
    );
    let reason =
        r#"0.2: wrong: `b.c` (expected "y", found "x"); missing: `b.d`; invented: `f`, `e`"#;
    expect("json_fields", [(row.clone(), reason)]);
    expect("json_fields { allow_extra = true }", [(row.clone(), "0.25")]);
    expect("json_fields { ignore = ['b', 'e'] }", [(row.clone(), "0.5")]);
    let scored = outcome("json_fields", row);
    let told = scored.scores().iter().filter(|score| score.name != Name::Key).map(|score| {
        format!("{}={}", ScoreId { metric: "", name: &score.name }.short_name(), json!(score.value))
    });
    assert_eq!(
        Vec::from_iter(told).join(" "),
        "_missing=1.0 _invented=2.0 .a=1.0 .b.c=0.0 .b.d=0.0 .f=0.0"
    );
}

#[test]
fn values_are_compared_as_people_would() {
    let pair = |said: Json, meant: Json| objects(json!({"a": said}), json!({"a": meant}));
    let long = |last: u8| format!(r#"{{"a": 1234567890123456789012{last}}}"#);
    expect(
        "json_fields",
        [
            (pair(json!(" New  York"), json!("new york")), "1"),
            (pair(json!("12.50"), json!(12.5)), "1"),
            (pair(json!(""), json!(null)), "1"),
            (pair(json!("00123"), json!(123)), "0"),
            (pair(json!([1]), json!(1)), "0: found a list"),
            (pair(json!([2, 1]), json!([1, 2])), "0"),
            (pair(json!([1, 2, 3, 4]), json!([1, 2])), "0.5: invented: `a[2]`, `a[3]`"),
            (objects(json!(long(1)), json!(long(2))), "0"),
            (objects(json!("Sure:\n```json\n{\"a\": 1}\n```"), json!("{'a': 1}")), "1"),
            (objects(json!("I cannot."), json!({"a": 1, "b": null})), "0: not a JSON object"),
            (objects(json!("{\"b\": {\"a\": 1}"), json!({"a": 1})), "0: not valid JSON"),
            (objects(json!({}), json!({})), "1"),
            (objects(json!({"a": 1}), json!("plain")), "error: the reference is not"),
        ],
    );
    expect(
        "json_fields { strict = true }",
        [(pair(json!("1"), json!(1)), "0"), (pair(json!(1.0), json!(1)), "1")],
    );
    expect(
        "json_fields { tolerance = 0.1 }",
        [(pair(json!(1.1), json!(1)), "1"), (pair(json!(1.2), json!(1)), "0")],
    );
    let prices =
        objects(json!({"a": [{"p": 101}], "b": 101}), json!({"a": [{"p": 100}], "b": 100}));
    expect("json_fields { relative_tolerance = { 'a.p' = 0.01 } }", [(prices, "0.5: `b`")]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(22),
        ..Default::default()
    })]

    #[test]
    fn the_order_of_an_unordered_list_never_matters(
        (items, shuffled) in prop::collection::vec((0..3u8, 0..3u8), 1..7)
            .prop_flat_map(|items| (Just(items.clone()), Just(items).prop_shuffle()))
    ) {
        let list = |items: &[(u8, u8)]| json!({"l": Json::from_iter(items.iter().map(|(a, b)| json!({"a": a, "b": b})))});
        let score = |given| outcome("json_fields { unordered = ['l'] }", objects(given, list(&items))).number();
        prop_assert_eq!(score(list(&shuffled)), Some(1.0));
        let kept = (items.len() - 1) as f64 / items.len() as f64;
        prop_assert_eq!(score(list(&shuffled[1..])), Some(kept));
    }
}
