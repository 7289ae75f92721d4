//! The metrics on JSON, XML, labels, rankings and tool calls.

use std::net::TcpListener;

use serde_json::{Value as Json, json};

use crate::support::{
    build, expect, expect_pairs, expect_responses, outcomes, pair, pool, try_build,
};

#[test]
fn json_syntax_and_equality() {
    expect_responses(
        "json_valid",
        &[
            ("\u{FEFF} {\"a\": [1e999]}\r\n", "1"),
            ("{\"a\": 1,}", "0: line 1"),
            ("NaN", "0"),
            ("{} and more", "0"),
            ("", "0"),
            ("```json\n{}\n```", "0: allow_fence"),
        ],
    );
    expect_responses("json_valid { allow_fence = true }", &[("```json\r\n{}\r\n```", "1")]);
    expect_pairs(
        "json_equal",
        &[
            (r#"{"b": [1.0, "\u00e9"], "a": -0}"#, r#"{"a": 0, "b": [1, "é"]}"#, "1"),
            (r#"["a", "b"]"#, "['a', 'b']", "1"),
            (r#"{"a": [1, 2]}"#, r#"{"a": [1, 3]}"#, "0: at /a/1: expected 3, found 2"),
            (r#"{"a": 1, "b": null}"#, r#"{"a": 1}"#, "0: `b` is not expected"),
            ("{}", r#"{"a": 1}"#, "0: `a` is missing"),
            ("123456789012345678901", "123456789012345678902", "0"),
            ("true", "1", "0"),
            ("\"1\"", "1", "0"),
            ("1", "one", "error: the reference is not valid JSON"),
        ],
    );
}

#[test]
fn json_schema_from_a_file() {
    let deep = "[".repeat(200) + &"]".repeat(200);
    expect_responses(
        "json_schema { schema = 'answer.schema.json' }",
        &[
            (r#"{"answer": "yes"}"#, "1"),
            (r#"{"answer": 1}"#, "0: at /answer"),
            ("{}", "0: required"),
            ("yes", "0: not valid JSON"),
            (&deep, "error: limit"),
        ],
    );
    expect_responses("json_schema { schema = { '$ref' = '#' } }", &[("1", "1")]);
}

#[test]
fn xml() {
    let deep = "<a>".repeat(100_000);
    expect_responses(
        "xml_valid { required = ['/r/a', 'b'] }",
        &[
            ("<?xml version='1.0'?><!DOCTYPE r><r xmlns:n='urn:n'><a>&lt;<n:b/></a></r>", "1"),
            ("<r><b><a/></b></r>", "0: missing elements: `/r/a`"),
            ("<r><a></r>", "0: not well-formed"),
            ("<r/><r/>", "0: not well-formed"),
            ("<r>a & b</r>", "0: not well-formed"),
            ("<r a='1' a='2'/>", "0: not well-formed"),
            ("<r>", "0: not well-formed"),
            ("plain", "0: not well-formed"),
            (&deep, "error: limit"),
        ],
    );
}

#[test]
fn nothing_is_fetched() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/x", listener.local_addr().unwrap());
    assert!(try_build(&format!("json_schema {{ schema = {{ '$ref' = '{url}' }} }}")).is_err());
    expect_responses(
        "xml_valid",
        &[
            (&format!("<!DOCTYPE r [<!ENTITY e SYSTEM '{url}'>]><r>&e;</r>"), "error: entities"),
            (&format!("<!DOCTYPE r SYSTEM '{url}'><r/>"), "1"),
        ],
    );
    let tools = json!([{"name": "f", "parameters": {"$ref": url}}]);
    expect(
        "tool_schema",
        [(json!({"tool_calls": ["f"], "tool_definitions": tools}), "error: JSON Schema")],
    );
    assert!(listener.accept().is_err());
}

#[test]
fn labels() {
    expect_pairs(
        "accuracy",
        &[("**Spam.**\n", "spam", "1"), ("1", "1.0", "1"), ("-1", "1", "0"), ("C", "C++", "0")],
    );
    expect_pairs(
        "recall",
        &[("Yes", "TRUE", "1"), ("no", "1", "0"), ("spam", "spam", "error: `positive`")],
    );
    expect_pairs(
        "recall { labels = [1, 2] }",
        &[("3", "1", "0"), ("1", "3", "error: not in `labels`")],
    );
    expect_pairs(
        "confusion { labels = ['a', 'b'] }",
        &[("B", "a", "a → b"), ("hm", "b", "b → (other)")],
    );
    expect_pairs(
        "weighted_error { positive = 'ill', false_negative = 10 }",
        &[
            ("well", "ill", "10: false negative"),
            ("ill", "well", "1: false positive"),
            ("ill", "ill", "0"),
        ],
    );
    let precision = build("precision");
    assert_eq!(pool(&*precision, &outcomes(&*precision, &[pair("no", "yes")])), None);
}

#[test]
fn rankings_in_other_shapes() {
    let ranked = |found: Json, wanted: Json| json!({"found": found, "gold": {"ids": wanted}});
    expect(
        "map { retrieved = 'found', relevant = 'gold.ids' }",
        [
            (ranked(json!(["a", "a", "x", "b"]), json!(["a", "b"])), "0.75"),
            (ranked(json!([{"id": 7, "text": "t"}, {"id": 8}]), json!("8")), "0.5"),
            (ranked(json!([{"id": 7, "text": "t"}]), json!("['t']")), "1"),
            (ranked(json!(["a", "b"]), json!([{"id": "a", "relevance": 0}, {"id": "b"}])), "0.5"),
            (ranked(json!([]), json!(["a"])), "0"),
            (ranked(json!(["a"]), json!([])), "skipped"),
            (ranked(json!([{"title": "a"}]), json!(["a"])), "error: `id`"),
            (ranked(json!(["a"]), json!({"a": "high"})), "error: must be a number"),
        ],
    );
}

fn call(name: &str, arguments: &str) -> Json {
    json!({"type": "function", "function": {"name": name, "arguments": arguments}})
}

#[test]
fn tool_names() {
    for (order, told) in [
        ("exact", ["1", "0", "0", "0", "0"]),
        ("any", ["1", "1", "0", "0", "0"]),
        ("subset", ["1", "1", "1", "1", "0"]),
        ("subsequence", ["1", "0", "1", "0", "0"]),
    ] {
        let rows = ["ab", "ba", "axb", "bxa", "aa"].map(|names| {
            let calls: Vec<_> = names.chars().map(|name| call(&name.to_string(), "")).collect();
            json!({"tool_calls": calls, "ground_truth": ["a", "b"]})
        });
        expect(&format!("tool_names {{ order = '{order}' }}"), rows.into_iter().zip(told));
    }
    let chat = json!([{"role": "assistant", "tool_calls": [call("a", "{}")]}]);
    expect(
        "tool_names",
        [
            (json!({"tool_calls": null, "ground_truth": "a, b"}), "0: expected [a, b], called []"),
            (json!({"ground_truth": []}), "1"),
            (json!({"messages": chat, "ground_truth": "a"}), "1"),
            (json!({"ground_truth": "It is sunny."}), "error: expected a list of tools"),
        ],
    );
}

#[test]
fn tool_arguments_and_schema() {
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]});
    let made = |calls: &[Json]| {
        json!({
            "tool_calls": calls,
            "ground_truth": [{"name": "f", "args": {"n": 1}}, {"name": "f", "args": {"n": 2}}],
            "tool_definitions": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        })
    };
    let two = call("f", r#"{"n": 2.0, "trace": 9}"#);
    let rows = [
        made(&[two.clone(), call("f", r#"{"n": 1}"#)]),
        made(&[two.clone(), call("f", r#"{"n": "1"}"#)]),
        made(&[two.clone(), call("f", r#"{"n": "#)]),
        made(&[two, call("g", "{}")]),
        made(&[]),
    ];
    let told = [
        "1",
        "0: at /n: expected 1, found \"1\"",
        "0: not a JSON object",
        "0: missing",
        "0: missing",
    ];
    expect("tool_arguments { ignore = ['trace'] }", rows.clone().into_iter().zip(told));
    let told = ["1", "0: at /n", "0: not a JSON object", "0: `g`: no such tool", "skipped"];
    expect("tool_schema", rows.into_iter().zip(told));
}
