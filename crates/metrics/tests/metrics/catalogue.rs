//! What holds for every entry of the catalogue.

use std::collections::HashSet;

use evalpipe_core::{Input, Role, Shape};
use evalpipe_metrics::BUILTINS;

use crate::support::{build, try_build};

#[test]
fn every_example_builds_and_describes_itself() {
    for builtin in BUILTINS {
        let metric = build(&format!("{} {}", builtin.name, builtin.example));
        let description = metric.description();
        assert!(description.signature.starts_with(&format!("{}@", builtin.name)));
        assert_ne!(description.shape, Shape::Unknown, "{}", builtin.name);
        // An agent that made no call is still scored.
        let required =
            builtin.inputs.first().filter(|role| !matches!(role, Role::Messages | Role::ToolCalls));
        assert!(
            required.is_none_or(|&role| description.inputs.contains(&Input::Role(role))),
            "{}",
            builtin.name
        );
    }
}

#[test]
fn names_and_aliases_are_unique() {
    let mut seen = HashSet::new();
    for name in BUILTINS.iter().flat_map(|builtin| builtin.aliases.iter().chain([&builtin.name])) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn options_are_documented_and_unknown_ones_refused() {
    for builtin in BUILTINS {
        let schema = (builtin.options)();
        for (key, option) in schema["properties"].as_object().into_iter().flatten() {
            assert!(option["description"].is_string(), "{}.{key}", builtin.name);
            assert!(!["type", "scale", "higher_is_better", "threshold"].contains(&key.as_str()));
        }
        let error = try_build(&format!("{} {{ unheard_of = 1 }}", builtin.name)).err().unwrap();
        assert_eq!(error.key.as_deref(), Some("unheard_of"), "{}", builtin.name);
    }
}

#[test]
fn a_bad_option_is_refused_at_its_key() {
    for (spec, key) in [
        ("regex { pattern = '(' }", "pattern"),
        ("json_schema { schema = { type = 'thing' } }", "schema"),
        ("json_schema { schema = { pattern = '(' } }", "schema"),
        ("json_schema { schema = 'absent.json' }", "schema"),
        ("json_schema { schema = { '$ref' = 'other.json' } }", "schema"),
        ("keywords { required = [''] }", "required"),
        ("length { min = 5, max = 2 }", "min"),
        ("chrf { char_order = 0 }", "char_order"),
        ("rouge1 { tokenizer = 'zh' }", "tokenizer"),
        ("canary { marker = 'a', column = 'b' }", "column"),
        ("ndcg { k = 0 }", "k"),
        ("fbeta { beta = 0 }", "beta"),
        ("recall { beta = 2 }", "beta"),
        ("recall { average = 'macro' }", "average"),
        ("recall { labels = ['a', 'A'] }", "labels"),
        ("numeric_match { tolerance = -1 }", "tolerance"),
    ] {
        assert_eq!(try_build(spec).err().expect(spec).key.as_deref(), Some(key), "{spec}");
    }
}
