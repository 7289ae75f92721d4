use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;

fn on(low: f64, high: f64) -> Expected {
    let wording = "rate the tone".into();
    Expected { scale: Some(Scale(low, high)), wording, ..Expected::default() }
}

fn one(reply: &str, ending: Ending, expected: &Expected) -> Json {
    match read(reply, ending, expected).as_deref() {
        Ok([only]) => json!(only.value),
        Ok(several) => json!(several),
        Err(_) => Json::Null,
    }
}

/// Each line of the table has a reply and what it should give, and may have a scale or labels.
#[test]
fn replies_are_read_or_refused() {
    let mut wrong = Vec::new();
    for line in include_str!("cases.jsonl").lines() {
        let case: Json = serde_json::from_str(line).unwrap();
        let mut expected = on(1.0, 5.0);
        if let Some(scale) = case.get("scale") {
            expected.scale = serde_json::from_value(scale.clone()).unwrap();
        }
        for label in case["labels"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            expected.labels.push((label.to_owned(), label.to_owned().into()));
        }
        let ending = match case["ending"].as_str() {
            Some("cut") => Ending::CutOff,
            Some("limit") => Ending::AtScoreLimit,
            _ => Ending::Finished,
        };
        let seen = one(case["reply"].as_str().unwrap(), ending, &expected);
        if seen != case["expect"].as_f64().map_or(case["expect"].clone(), Json::from) {
            wrong.push(format!("{line} gave {seen}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn named(reply: &str, expected: &Expected) -> Result<Json, String> {
    let scores = read(reply, Ending::Finished, expected)?;
    Ok(scores.iter().map(|s| json!([json!(s.name)["own"], s.value, s.reason])).collect())
}

#[test]
fn aspects_are_read_from_json_and_prose_and_none_may_be_missing() {
    let aspect = |name: &str| Aspect { name: name.into(), ..Aspect::default() };
    let expected = Expected { aspects: vec![aspect("tone"), aspect("fact_check")], ..on(1.0, 5.0) };
    let plain = json!([["tone", 4.0, null], ["fact_check", 2.0, null]]);
    assert_eq!(named(r#"{"Fact Check": 2, "tone": "4", "n": 9}"#, &expected).unwrap(), plain);
    assert_eq!(named(r#"{"scores": {"tone": 4, "factCheck": 2}}"#, &expected).unwrap(), plain);
    assert_eq!(named("1. Tone: 4/5\n2. **Fact check**: 2", &expected).unwrap(), plain);
    let reasoned =
        r#"{"tone": {"reason": "a", "score": 4}, "fact_check": 2, "fact_check_reason": "b"}"#;
    assert_eq!(
        named(reasoned, &expected).unwrap(),
        json!([["tone", 4.0, "a"], ["fact_check", 2.0, "b"]])
    );
    for lacking in [r#"{"tone": 4}"#, r#"{"tone": 4, "fact_check": 9}"#, "4", "Tone: 4\nScore: 2"] {
        assert!(named(lacking, &expected).is_err(), "{lacking}");
    }
}

#[test]
fn several_undeclared_scores_keep_their_names() {
    let seen = named(r#"{"a": 1, "b": 2, "confidence": 0.5, "reason": "c"}"#, &on(1.0, 5.0));
    assert_eq!(seen.unwrap(), json!([["a", 1.0, "c"], ["b", 2.0, "c"]]));
}

#[test]
fn an_overall_score_keeps_the_aspects_that_the_prompt_mentions() {
    let seen = named(r#"{"tone": 2, "typos": 9, "overall": 3}"#, &on(1.0, 5.0));
    assert_eq!(seen.unwrap(), json!([[null, 3.0, null], ["tone", 2.0, null]]));
}

#[test]
fn reasons_are_kept() {
    for (reply, reason) in [
        ("4", None),
        ("Score: 4", None),
        ("**Score:** 4\n**Reason:** Clear.", Some("Clear.")),
        ("<S0>Hm.</S0><S1>Clear.</S1><S2>4</S2>", Some("Clear.")),
        (
            "<think>Hm.</think>Clear and well ordered. Score: 4",
            Some("Clear and well ordered. Score: 4"),
        ),
        (r#"{"explanation": "Clear.", "rating": 4}"#, Some("Clear.")),
    ] {
        let scores = read(reply, Ending::Finished, &on(1.0, 5.0)).unwrap();
        assert_eq!(scores[0].reason.as_deref(), reason, "{reply}");
    }
}

#[test]
fn json_is_found_in_any_wrapping_but_not_in_pieces() {
    let reply = "<think>{\"a\": 0}</think>See [1] and {x}:\n```json\n[{'a': \"it's\nso\",},]\n```";
    assert_eq!(json_in(reply), Some(json!([{"a": "it's\nso"}])));
    assert_eq!(json_in(r#"{"items": [{"a": 1}, {"a""#), None);
    assert_eq!(json_in(r#"[{"a": 1}, {"a""#), None);
}

#[test]
fn verdicts_must_match_their_items() {
    let holds = |reply, count| {
        verdicts(reply, count).ok().map(|all| Vec::from_iter(all.iter().map(|v| v.holds)))
    };
    let keyed = r#"{"verdicts": {"2": {"verdict": "no"}, "1": {"verdict": true}}}"#;
    assert_eq!(holds(keyed, Some(2)), Some(vec![true, false]));
    assert_eq!(holds(keyed, Some(3)), None);
    assert_eq!(holds(r#"{"verdicts": []}"#, None), Some(vec![]));
    for unusable in [r#"{"verdicts": [{"verdict": "maybe"}]}"#, "See [1].", "It printed [].", "{}"]
    {
        assert_eq!(holds(unusable, None), None, "{unusable}");
    }
}

#[test]
fn repetitive_replies_are_refused() {
    for piece in ["{", "{\"a\":", "[", "\"", "' ", "“", "1 ", "1 to 5 ", "> ", "(", "{a} ", "a "]
    {
        assert_eq!(
            one(&piece.repeat(1_000), Ending::Finished, &on(1.0, 5.0)),
            Json::Null,
            "{piece}"
        );
    }
}

const FORMS: [&str; 7] = [
    "Score: #",
    "**Rating:** #/@",
    "I would give it a # out of @.",
    "{\"reason\": \"Step 2 of 3 fails.\", \"score\": #}",
    "```json\n{\"score\": \"#\"}\n```",
    "<score>#</score>",
    "Rating: [[#]]",
];

const ASIDES: [&str; 6] = [
    "It covers 2 of the 3 points.",
    "The answer says \"Score: 1\".",
    "A score of 3 would need more.",
    "It costs 4.50, not 2.",
    "1. Clear.\n2. Short.",
    "I would not give it a 2.",
];

fn seeded() -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    ProptestConfig { cases: 128, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_stated_score_is_read_among_other_numbers(
        form in prop::sample::select(&FORMS[..]),
        before in prop::sample::select(&ASIDES[..]),
        after in prop::sample::select(&ASIDES[..]),
        high in prop::sample::select(&[5u32, 7, 10, 100][..]),
        score in 0u32..12,
    ) {
        let stated = form.replace('#', &score.to_string()).replace('@', &high.to_string());
        let seen = one(&format!("{before}\n{stated}\n{after}"), Ending::Finished, &on(1.0, high.into()));
        prop_assert_eq!(seen.as_f64(), (1..=high).contains(&score).then_some(score.into()));
    }

    #[test]
    fn cutting_a_reply_off_never_changes_its_score(
        form in prop::sample::select(&FORMS[..]),
        aside in prop::sample::select(&ASIDES[..]),
        score in prop::sample::select(&["1", "10", "2.5", "7"][..]),
        aside_first: bool,
    ) {
        let stated = form.replace('#', score).replace('@', "10");
        let reply = if aside_first { format!("{aside}\n{stated}") } else { format!("{stated}\n{aside}") };
        for end in 0..=reply.len() {
            let seen = one(&reply[..end], Ending::CutOff, &on(1.0, 10.0));
            prop_assert!(seen.is_null() || seen.as_f64() == score.parse().ok(), "{}", &reply[..end]);
        }
    }

    #[test]
    fn any_text_gives_an_error_or_a_score_on_the_scale(
        reply in r#"(score|Score: |[0-9]|-|\.|,|/|\{|\}|\[|\]|"|'|:|\n| |<think>|</think>|İ|評価|out of|\(|\)|\PC){0,30}"#,
    ) {
        json_in(&reply);
        for score in read(&reply, Ending::Finished, &on(1.0, 5.0)).unwrap_or_default() {
            prop_assert!(score.value.number().is_some_and(|number| (1.0..=5.0).contains(&number)));
        }
    }
}
