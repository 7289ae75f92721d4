//! Judges made from users' own prompts.

use std::path::Path;
use std::sync::Arc;

use evalpipe_core::{Env, Input, Role, Row, Scale, Turns, Usage};
use evalpipe_judge::{JudgeSpec, Stop};
use evalpipe_llm::{Budget, Clients, Meter, ModelSettings};
use evalpipe_prompt::Prompt;
use serde_json::{Value as Json, json};

use crate::server::{Server, ends, last_text, says};
use crate::{columns, object, prompty, shared};

const FIVE: Option<Scale> = Some(Scale(1.0, 5.0));

fn inline(text: &str, scale: Option<Scale>, options: Json) -> JudgeSpec {
    JudgeSpec::custom(Prompt::inline(text).unwrap(), scale, &object(options)).unwrap()
}

fn row() -> Json {
    json!({"question": "Why?", "answer": "Sorry, no.", "context": "Facts."})
}

/// The part of a published document from `start` up to `end`.
fn published(file: &str, start: &str, end: &str) -> Option<String> {
    let text = std::fs::read_to_string(shared(&format!("seeds/{file}.txt"))?).unwrap();
    let rest = &text[text.find(start).unwrap()..];
    Some(rest[..rest.find(end).unwrap()].to_owned())
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn a_jinja_file_works_with_and_without_its_line_breaks() {
    let text =
        published("000_587a5b7a443daf54", "System:You", "\n\nNow").expect("../shared has the file");
    let server = Server::start(|_, _| says("stars: 4")).await;
    let lines = text.replace("System:", "System:\n").replace("User:", "\nUser:\n");
    for (text, count) in [(text, 1), (lines, 2)] {
        let prompt = Prompt::from_source(&text, "t.jinja2", Path::new(""), &Env::default());
        let spec = JudgeSpec::custom(prompt.unwrap(), None, &object(json!({}))).unwrap();
        assert_eq!(columns(&server.score(&spec, row()).await), json!({"key": 4.0}));
        let request = server.requests().pop().unwrap();
        assert_eq!(request["messages"].as_array().unwrap().len(), count);
        assert!(last_text(&request).ends_with("Sorry, no.stars:"));
    }
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn inputs_that_a_prompt_never_prints_are_shown_to_the_judge() {
    let text =
        published("002_faabf55d3f926365", "---\n", "\nTooling").expect("../shared has the file");
    let spec = JudgeSpec::custom(prompty(&text), None, &object(json!({}))).unwrap();
    assert_eq!(spec.inputs(), [Input::Role(Role::Query), Input::Role(Role::Response)]);
    assert_eq!(spec.prompt().request(&object(row())).unwrap().messages.len(), 1);

    let server = Server::start(|_, _| says(r#"{"apology": 1}"#)).await;
    assert_eq!(columns(&server.score(&spec, row()).await), json!({"apology": 1.0}));
    let request = &server.requests()[0];
    assert_eq!(
        last_text(request),
        "<query>\nWhy?\n</query>\n\n<response>\nSorry, no.\n</response>"
    );
    assert_eq!(
        (&request["temperature"], &request["response_format"]["type"]),
        (&json!(0.2), &json!("json_object"))
    );
    let under_its_own_name = crate::server::score(server.bind("apology", &spec), row()).await;
    assert_eq!(columns(&under_its_own_name), json!({"key": 1.0}));
}

#[tokio::test]
#[ignore = "reads ../shared"]
async fn a_format_string_gives_its_two_aspects_and_needs_both() {
    let Some(text) = published("003_8645c062c460eac6", "You are an impartial", "\"\"\"") else {
        return;
    };
    let replies = [r#"{"faithfulness": 4}"#, r#"{"faithfulness": 4, "relevance": 2}"#];
    let server = Server::start(move |_, number| says(replies[number])).await;
    let outcome = server.score(&inline(&text, FIVE, json!({})), row()).await;
    assert_eq!(columns(&outcome), json!({"faithfulness": 4.0, "relevance": 2.0}));
    assert!(
        last_text(&server.requests()[0])
            .ends_with(r#"{"faithfulness": score, "relevance": score}"#)
    );
}

#[tokio::test]
async fn example_data_is_not_taken_for_aspects() {
    let spec = inline(
        r#"Good JSON looks like {"width": 1, "height": 2}. Rate {response}"#,
        FIVE,
        json!({}),
    );
    let server = Server::start(|_, _| says("4")).await;
    assert_eq!(columns(&server.score(&spec, row()).await), json!({"key": 4.0}));
}

#[tokio::test]
async fn an_unreadable_reply_is_asked_again_once_and_a_rerun_pays_only_for_what_failed() {
    let replies = ["Hard to say.", "3 or 4", "Score: 4"];
    let mut server = Server::start(move |_, number| says(replies[number])).await;
    let spec = inline("Rate {response}", FIVE, json!({}));
    let error = columns(&server.score(&spec, row()).await);
    assert_eq!(error, "cannot use the judge's reply, as it wavers between two scores: 3 or 4");
    assert!(last_text(&server.requests()[1]).ends_with("one number from 1 to 5."));
    for _ in 0..2 {
        server.cache = Arc::new(server.cache.next_run());
        assert_eq!(columns(&server.score(&spec, row()).await), json!({"key": 4.0}));
        assert_eq!(server.requests().len(), 3);
    }
}

#[tokio::test]
async fn one_token_is_enough_only_where_it_cannot_be_the_start_of_another_score() {
    let prompt = prompty("---\nmodel: {parameters: {max_tokens: 1}}\n---\nuser:\n{{response}}");
    for (high, expected) in [(5.0, 1.0), (10.0, 10.0)] {
        let is_short = |request: &Json| request["max_tokens"] == 1;
        let server =
            Server::start(move |r, _| if is_short(r) { ends(1, "length") } else { says(10) }).await;
        let spec = JudgeSpec::custom(prompt.clone(), Some(Scale(1.0, high)), &object(json!({})));
        assert_eq!(columns(&server.score(&spec.unwrap(), row()).await), json!({"key": expected}));
    }
}

#[tokio::test]
async fn samples_give_a_mean_and_a_spread() {
    let server = Server::start(|_, number| says([2, 4, 3][number])).await;
    let outcome =
        server.score(&inline("Rate {response}", FIVE, json!({"samples": 3})), row()).await;
    assert_eq!(columns(&outcome), json!({"key": 3.0, "key_spread": 1.0}));
    assert!(server.requests().iter().all(|request| request["temperature"] == 1));
}

#[tokio::test]
async fn samples_must_be_able_to_differ() {
    let server = Server::start(|_, _| says(3)).await;
    let prompt = prompty("---\nmodel: {parameters: {temperature: 0, seed: 7}}\n---\n{{response}}");
    let spec = |options| JudgeSpec::custom(prompt.clone(), FIVE, &object(options)).unwrap();
    let check = |options| server.bind("key", &spec(options)).advice();
    assert_eq!(check(json!({})), None);
    let error = check(json!({"samples": 3})).unwrap();
    assert!(error.starts_with("case.prompty sets the temperature to 0"), "{error}");

    let warm = json!({"samples": 3, "temperature": 0.7});
    assert_eq!(check(warm.clone()), None);
    server.score(&spec(warm), row()).await;
    let mut seeds = Vec::from_iter(server.requests().iter().filter_map(|r| r["seed"].as_u64()));
    seeds.sort_unstable();
    assert_eq!(seeds, [7, 8, 9]);
}

#[tokio::test]
async fn a_panel_needs_every_member() {
    let server = Server::start(|request, _| says(request["model"].as_str().unwrap())).await;
    let panel = |models| inline("Rate {response}", FIVE, json!({"models": models}));
    assert_eq!(columns(&server.score(&panel(["2", "5"]), row()).await)["key"], 3.5);
    assert!(columns(&server.score(&panel(["2", "mute"]), row()).await).is_string());
}

#[tokio::test]
async fn labels_are_counted_or_scored() {
    let server =
        Server::start(|_, number| says(["Polite.", "rude", "polite", "Rude"][number])).await;
    let counted =
        inline("Tone of {response}", None, json!({"labels": ["polite", "rude"], "samples": 3}));
    let expected = json!({"key": "polite", "key_agreement": 2.0 / 3.0});
    assert_eq!(columns(&server.score(&counted, row()).await), expected);
    let scored = inline("Tone of {response}", None, json!({"labels": {"polite": 1, "rude": -1}}));
    assert_eq!(columns(&server.score(&scored, row()).await), json!({"key": -1.0}));
}

#[tokio::test]
async fn a_description_follows_the_prompt_the_options_and_the_models() {
    let server = Server::start(|_, _| says(1)).await;
    let describe =
        |text, options| server.bind("key", &inline(text, FIVE, options)).description().clone();
    let plain = describe("{{ answer }} {{ tone }}", json!({}));
    assert_eq!(plain.inputs, [Input::Role(Role::Response), Input::Column("tone".into())]);
    for other in [
        describe("{{ answer }}, {{ tone }}", json!({})),
        describe("{{ answer }} {{ tone }}", json!({"samples": 2})),
        describe("{{ answer }} {{ tone }}", json!({"model": "other"})),
        describe("{{ answer }} {{ tone }}", json!({"inputs": {"tone": "dry"}})),
    ] {
        assert_ne!(other.signature, plain.signature);
    }
    assert_eq!(describe("{{ conversation }}", json!({})).turns, Turns::Whole);
    assert_eq!(describe("{{ conversation }} {{ answer }}", json!({})).turns, Turns::Mean);
    assert_eq!(describe("Is it polite?", json!({})).inputs, [Input::Role(Role::Response)]);
}

#[tokio::test]
async fn a_dry_run_or_a_spent_budget_is_a_stop_and_no_outcome() {
    let spent = Budget { max_requests: Some(0), ..Budget::default() };
    let cache = Arc::new(evalpipe_llm::MemoryCache::default());
    let settings = ModelSettings {
        model: Some("m".into()),
        base_url: Some("http://127.0.0.1:9".into()),
        ..Default::default()
    };
    let stop = async |clients: Clients| {
        let judge = inline("{response}", FIVE, json!({"samples": 2}))
            .bind("key", vec![clients.model(&settings).unwrap()]);
        judge.score(&Row::from_object(&object(row())), &Meter::default()).await.unwrap_err()
    };
    assert_eq!(stop(Clients::dry_run(Env::default())).await, Stop::Deferred);
    assert!(matches!(
        stop(Clients::new(Env::default(), spent, cache, Usage::default())).await,
        Stop::Halt(_)
    ));
}

#[test]
fn mistaken_options_are_named() {
    for (options, key) in [
        (json!({"samples": 0}), "samples"),
        (json!({"model": "a", "models": ["b"]}), "models"),
        (json!({"models": []}), "models"),
        (json!({"criteria": "Be kind."}), "criteria"),
        (json!({"inputs": {"tone": 1}}), "inputs"),
        (json!({"sample": 2}), "sample"),
    ] {
        let error =
            JudgeSpec::custom(Prompt::inline("{response}").unwrap(), None, &object(options));
        assert_eq!(error.unwrap_err().key.as_deref(), Some(key));
    }
}
