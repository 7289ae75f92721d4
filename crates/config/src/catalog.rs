//! Every built-in metric, whichever crate it is from, and the reference page made from them.

use std::fmt::Write;

use evalpipe_core::{Builtin, Role, parse_options, same_name, schema_of};
use evalpipe_judge::JudgeSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

#[derive(Clone, Copy)]
pub enum Family {
    Code(&'static Builtin<Box<dyn evalpipe_metrics::Metric>>),
    Encoder(&'static Builtin<evalpipe_encoder::Spec>),
    Judge(&'static Builtin<JudgeSpec>),
    /// The row's own checks, each of which is another metric.
    Checks,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChecksOptions {
    /// The column that lists each row's checks.
    #[serde(default = "usual_checks_column")]
    pub column: String,
}

fn usual_checks_column() -> String {
    CHECKS.name.to_owned()
}

static CHECKS: Builtin<ChecksOptions> = Builtin {
    name: "checks",
    aliases: &[],
    group: "Rules",
    inputs: &[Role::Response],
    range: "pass or fail",
    docs: "Whether the response passes all of the row's own checks.\n\n\
           Each check is a built-in metric, a judge, an expression or one of the pipeline's \
           metrics, and the reason lists those that failed. A row without checks is skipped. See \
           [test suites](suites.md).",
    example: "{}",
    options: schema_of::<ChecksOptions>,
    build: |options, _| parse_options(options),
};

#[derive(Clone, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub group: &'static str,
    pub inputs: &'static [Role],
    pub range: &'static str,
    pub docs: &'static str,
    pub example: &'static str,
    #[serde(serialize_with = "serialize_options")]
    options: fn() -> Json,
    #[serde(skip)]
    pub family: Family,
}

/// One option of a metric, as the reference shows it.
pub struct OptionHelp {
    pub name: String,
    /// Its type or its choices, and its default.
    pub values: String,
    pub help: String,
}

pub fn entries() -> impl Iterator<Item = Entry> {
    let code =
        evalpipe_metrics::BUILTINS.iter().map(|builtin| Entry::new(builtin, Family::Code(builtin)));
    let judges =
        evalpipe_judge::BUILTINS.iter().map(|builtin| Entry::new(builtin, Family::Judge(builtin)));
    let local = evalpipe_encoder::BUILTINS
        .iter()
        .map(|builtin| Entry::new(builtin, Family::Encoder(builtin)));
    code.chain([Entry::new(&CHECKS, Family::Checks)]).chain(local).chain(judges)
}

/// The built-in of this name, in any spelling; otherwise a message with the nearest name.
pub fn find(name: &str) -> Result<Entry, String> {
    entries().find(|entry| entry.names().any(|other| same_name(other, name))).ok_or_else(|| {
        let nearest = evalpipe_core::nearest(name, entries().flat_map(|entry| entry.names()));
        let hint = nearest.map(|meant| format!(" Did you mean `{meant}`?")).unwrap_or_default();
        format!("there is no built-in metric `{name}`.{hint} `evalpipe metrics` lists them")
    })
}

fn serialize_options<S: serde::Serializer>(
    options: &fn() -> Json,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    options().serialize(serializer)
}

impl Entry {
    fn new<M>(builtin: &'static Builtin<M>, family: Family) -> Entry {
        let Builtin { name, aliases, group, inputs, range, docs, example, options, .. } = *builtin;
        Entry { name, aliases, group, inputs, range, docs, example, options, family }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// The JSON Schema of its own options.
    pub fn options(&self) -> Json {
        (self.options)()
    }

    /// Whether it cannot be used as a bare `name = {}`.
    pub fn needs_options(&self) -> bool {
        let (options, folder) = (Default::default(), std::path::Path::new(""));
        match self.family {
            Family::Code(builtin) => (builtin.build)(&options, folder).is_err(),
            Family::Encoder(builtin) => (builtin.build)(&options, folder).is_err(),
            Family::Judge(builtin) => (builtin.build)(&options, folder).is_err(),
            Family::Checks => false,
        }
    }

    /// The first sentence of its docs.
    pub fn summary(&self) -> String {
        let paragraph = one_line(self.docs.split("\n\n").next().unwrap_or_default());
        paragraph.split_inclusive(". ").next().unwrap_or_default().trim().to_owned()
    }

    pub fn input_names(&self) -> String {
        self.inputs.iter().map(|role| role.name()).collect::<Vec<_>>().join(", ")
    }

    pub fn option_help(&self) -> Vec<OptionHelp> {
        let schema = self.options();
        let describe = |(name, option): (&String, &Json)| {
            let is_required = schema["required"]
                .as_array()
                .is_some_and(|all| all.iter().any(|required| required == name));
            let default = match &option["default"] {
                _ if is_required => "; required".to_owned(),
                Json::Null => String::new(),
                default => format!("; default `{default}`"),
            };
            let help = one_line(option["description"].as_str().unwrap_or_default());
            OptionHelp { name: name.clone(), values: values(option).join(" or ") + &default, help }
        };
        schema["properties"].as_object().into_iter().flatten().map(describe).collect()
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn values(schema: &Json) -> Vec<String> {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    let choices = listed("enum").chain(schema.get("const")).filter(|choice| !choice.is_null());
    let mut found: Vec<_> = choices.map(|choice| format!("`{choice}`")).collect();
    found.extend(listed("anyOf").chain(listed("oneOf")).flat_map(values));
    if found.is_empty() {
        let word = |kind: &str| match kind {
            "string" => "text",
            "array" => "list",
            "object" => "table",
            "integer" => "whole number",
            "boolean" => "boolean",
            _ => "number",
        };
        let kinds = listed("type")
            .chain([&schema["type"]])
            .filter_map(Json::as_str)
            .filter(|kind| *kind != "null");
        found.extend(kinds.map(|kind| word(kind).to_owned()));
    }
    found.dedup();
    found
}

/// The entries by group, in order of first appearance.
pub fn groups() -> indexmap::IndexMap<&'static str, Vec<Entry>> {
    let mut groups = indexmap::IndexMap::<_, Vec<_>>::new();
    entries().for_each(|entry| groups.entry(entry.group).or_default().push(entry));
    groups
}

/// `docs/metrics.md`.
pub fn reference_page() -> String {
    let mut page = String::from(
        "# Built-in metrics\n\n<!-- Generated by `evalpipe metrics --markdown`. -->\n\n\
         Every metric also takes `type`, `scale`, `higher_is_better`, `threshold`, `when` and `extract`; see \
         [the pipeline file](pipeline.md#metrics).\n\n| Group | Metrics |\n|---|---|\n",
    );
    let groups = groups();
    let mut write =
        |text: std::fmt::Arguments| page.write_fmt(text).expect("a string takes any text");
    for (group, entries) in &groups {
        let links: Vec<_> =
            entries.iter().map(|e| format!("[`{}`](#{})", e.name, e.name.to_lowercase())).collect();
        write(format_args!("| {group} | {} |\n", links.join(", ")));
    }
    for (group, entries) in &groups {
        write(format_args!("\n## {group}\n"));
        // Judges share most options, so each is described where its group first has it.
        let mut described = Vec::new();
        for entry in entries {
            let Entry { name, docs, range, example, .. } = entry;
            write(format_args!(
                "\n### {name}\n\n{}\n\nReads {}. Gives {range}.",
                docs.trim(),
                entry.input_names()
            ));
            if !entry.aliases.is_empty() {
                write(format_args!(" Also called `{}`.", entry.aliases.join("`, `")));
            }
            write(format_args!("\n\n```toml\n{name} = {example}\n```\n"));
            let row = |o: &OptionHelp| {
                format!("| `{}` | {} | {} |", o.name, o.values, o.help.replace('|', "\\|"))
            };
            let (known, new): (Vec<_>, Vec<_>) = entry
                .option_help()
                .into_iter()
                .partition(|option| described.contains(&row(option)));
            if !new.is_empty() {
                let rows: Vec<_> = new.iter().map(row).collect();
                write(format_args!(
                    "\n| Option | Values | Meaning |\n|---|---|---|\n{}\n",
                    rows.join("\n")
                ));
                described.extend(rows);
            }
            if !known.is_empty() {
                let names: Vec<_> = known.iter().map(|option| option.name.as_str()).collect();
                write(format_args!("\nAs above: `{}`.\n", names.join("`, `")));
            }
        }
    }
    page
}
