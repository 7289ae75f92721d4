//! What holds for every entry of the catalogue.

use std::collections::HashSet;

use evalpipe_core::{Input, Shape};
use evalpipe_metrics::BUILTINS;

use crate::support::{build, try_build};

#[test]
fn every_example_builds_and_describes_itself() {
    for builtin in BUILTINS {
        let metric = build(&format!("{} {}", builtin.name, builtin.example));
        let description = metric.description();
        assert!(description.signature.starts_with(&format!("{}@", builtin.name)));
        assert_ne!(description.shape, Shape::Unknown, "{}", builtin.name);
        assert!(description.inputs.contains(&Input::Role(builtin.inputs[0])), "{}", builtin.name);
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
