//! The variants that one table's lists stand for.

use std::path::Path;

use evalpipe_core::{OptionError, Options};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::file::{OneOrMany, Tables, VariantConfig};

const MOST_VARIANTS: usize = 1000;
/// Parameters whose one value is a list. Only a list of lists is an axis there.
const LIST_PARAMETERS: [&str; 6] =
    ["stop", "stop_sequences", "tools", "modalities", "include", "safety_settings"];

/// One variant, named `KEY-VALUE-VALUE`.
#[derive(Clone)]
pub(super) struct Expanded {
    pub name: String,
    pub axes: IndexMap<String, String>,
    pub table: VariantConfig,
}

/// One value of a list.
struct Choice {
    /// What it adds to the variant's name.
    label: String,
    axes: Vec<(String, String)>,
    apply: Box<dyn Fn(&mut VariantConfig)>,
}

/// One variant for each combination of the table's lists, and of its steps'.
pub(super) fn expand(key: &str, table: &VariantConfig) -> Result<Vec<Expanded>, OptionError> {
    let mut variants =
        vec![Expanded { name: key.to_owned(), axes: IndexMap::new(), table: table.clone() }];
    for choices in lists(table) {
        if variants.len() * choices.len() > MOST_VARIANTS {
            return Err(OptionError::general(format!(
                "its lists make more than {MOST_VARIANTS} variants. Shorten them"
            )));
        }
        let combined = |variant: &Expanded, choice: &Choice| {
            let mut variant = variant.clone();
            (choice.apply)(&mut variant.table);
            if choices.len() > 1 {
                variant.name = format!("{}-{}", variant.name, safe_name(&choice.label));
                for (axis, value) in &choice.axes {
                    let mut names = std::iter::once(axis.clone())
                        .chain((2..).map(|number| format!("{axis} {number}")));
                    let name =
                        names.find(|name| !variant.axes.contains_key(name)).unwrap_or_default();
                    variant.axes.insert(name, value.clone());
                }
            }
            variant
        };
        variants = variants
            .iter()
            .flat_map(|variant| choices.iter().map(|choice| combined(variant, choice)))
            .collect();
    }
    Ok(variants)
}

pub(super) fn safe_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"-_. ".contains(c), "-")
}

fn lists(table: &VariantConfig) -> Vec<Vec<Choice>> {
    let stem = |file: &str| match file.strip_prefix("prompts:/") {
        Some(registered) => registered.to_owned(),
        None => Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let mut lists = vec![
        of_names("prompt", &table.prompt, stem, |table| &mut table.prompt),
        of_names("model", &table.model, str::to_owned, |table| &mut table.model),
        of_tables(&table.args, |table| &mut table.args),
        of_tables(&table.parameters, |table| &mut table.parameters),
    ];
    if let Tables::One(parameters) = &table.parameters {
        lists.extend(parameters.iter().map(|(name, values)| of_values(name, values)));
    }
    for (position, step) in table.steps.iter().enumerate() {
        // A step that cannot be read is reported when it is lowered.
        let within =
            VariantConfig::deserialize(step).map(|step| self::lists(&step)).unwrap_or_default();
        lists.extend(
            within.into_iter().map(|choices| {
                choices.into_iter().map(|choice| choice.in_step(position)).collect()
            }),
        );
    }
    lists.retain(|choices| !choices.is_empty());
    lists
}

impl Choice {
    fn in_step(self, position: usize) -> Choice {
        let apply = move |table: &mut VariantConfig| {
            if let Ok(mut step) = VariantConfig::deserialize(&table.steps[position]) {
                (self.apply)(&mut step);
                table.steps[position] = json!(step);
            }
        };
        Choice { label: self.label, axes: self.axes, apply: Box::new(apply) }
    }
}

fn of_names(
    axis: &str,
    names: &OneOrMany,
    label: fn(&str) -> String,
    slot: fn(&mut VariantConfig) -> &mut OneOrMany,
) -> Vec<Choice> {
    let choice = |name: &String| {
        let chosen = OneOrMany::One(name.clone());
        Choice {
            label: label(name),
            axes: vec![(axis.to_owned(), name.clone())],
            apply: Box::new(move |table| *slot(table) = chosen.clone()),
        }
    };
    names.as_slice().iter().map(choice).collect()
}

/// Each key in which the tables differ is an axis.
fn of_tables(tables: &Tables, slot: fn(&mut VariantConfig) -> &mut Tables) -> Vec<Choice> {
    let Tables::Many(tables) = tables else { return Vec::new() };
    let mut keys = Vec::<&String>::new();
    for key in tables.iter().flat_map(Options::keys) {
        if !keys.contains(&key) && tables.iter().any(|table| table.get(key) != tables[0].get(key)) {
            keys.push(key);
        }
    }
    let choice = |table: &Options| {
        let axes = Vec::from_iter(
            keys.iter()
                .map(|&key| (key.clone(), table.get(key).map_or("unset".to_owned(), spelled))),
        );
        let label = Vec::from_iter(axes.iter().map(|(key, value)| labelled(key, value))).join("-");
        let chosen = Tables::One(table.clone());
        Choice { label, axes, apply: Box::new(move |table| *slot(table) = chosen.clone()) }
    };
    tables.iter().map(choice).collect()
}

fn of_values(name: &str, values: &Json) -> Vec<Choice> {
    let is_axis =
        |values: &&Vec<Json>| !LIST_PARAMETERS.contains(&name) || values.iter().all(Json::is_array);
    let choice = |value: &Json| {
        let (key, chosen) = (name.to_owned(), value.clone());
        let apply = move |table: &mut VariantConfig| {
            if let Tables::One(parameters) = &mut table.parameters {
                parameters.insert(key.clone(), chosen.clone());
            }
        };
        Choice {
            label: labelled(name, &spelled(value)),
            axes: vec![(name.to_owned(), spelled(value))],
            apply: Box::new(apply),
        }
    };
    values.as_array().filter(is_axis).into_iter().flatten().map(choice).collect()
}

fn spelled(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A name becomes a folder's, so a long value gives way to its digest.
fn labelled(key: &str, value: &str) -> String {
    let short = if value.len() > 24 {
        evalpipe_core::digest(value.as_bytes())[..6].to_owned()
    } else {
        value.to_owned()
    };
    format!("{key}_{short}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(table: Json) -> Vec<Expanded> {
        expand("v", &VariantConfig::deserialize(table).unwrap()).unwrap()
    }

    #[test]
    fn lists_multiply_also_within_steps() {
        let variants = expanded(json!({"steps": [
            {"python": "app.py:find", "args": [{"k": 1, "index": "a"}, {"k": 5, "index": "a"}]},
            {"prompt": ["p/a.txt", "p/b.txt"], "parameters": {"temperature": [0, 1], "stop": ["x", "y"]}},
        ]}));
        assert_eq!(variants.len(), 8);
        let last = &variants[7];
        assert_eq!(last.name, "v-k_5-b-temperature_1");
        assert_eq!(json!(last.axes), json!({"k": "5", "prompt": "p/b.txt", "temperature": "1"}));
        assert_eq!(
            last.table.steps[1]["parameters"],
            json!({"temperature": 1, "stop": ["x", "y"]})
        );
    }

    #[test]
    fn a_list_among_a_function_s_arguments_is_one_value() {
        assert_eq!(expanded(json!({"python": "app.py:f", "args": {"words": ["a", "b"]}})).len(), 1);
    }
}
