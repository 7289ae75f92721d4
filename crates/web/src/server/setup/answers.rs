//! What the form holds, and the files that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use evalpipe_config::catalog::{self, Entry};
use evalpipe_core::{Error, Result, Role};
use evalpipe_ingest::Roles;
use serde::Serialize;
use serde_json::{Value as Json, json};
use toml::Value;

use super::options;
use super::preview::Preview;
use crate::server::files::Files;

const FIRST_PROMPT: &str = "system:\nAnswer the user's question.\n\nuser:\n{{query}}\n";
/// The column with which `pairwise` can run on one variant.
const OTHER_RESPONSE: &str = "baseline_response";

pub struct Answers<'a> {
    fields: Vec<(String, String)>,
    preview: &'a Preview,
    /// The pipeline's `[data.columns]`.
    mapping: BTreeMap<Role, String>,
    roles: Roles,
    supplied: BTreeSet<Role>,
}

/// A file as it would be saved.
#[derive(Serialize)]
pub struct Draft {
    pub name: String,
    pub text: String,
}

impl<'a> Answers<'a> {
    /// A role that has no field is guessed, as a run guesses it.
    pub fn new(fields: Vec<(String, String)>, preview: &'a Preview) -> Answers<'a> {
        let chosen = |role: Role| {
            Some((role, fields.iter().find(|(name, _)| name == role.name())?.1.clone()))
        };
        let chosen = BTreeMap::from_iter(Role::ALL.into_iter().filter_map(chosen));
        let mut mapping = chosen.clone();
        mapping.retain(|role, column| !column.is_empty() && role.name() != column);
        let guessed = preview.roles(&mapping);
        for (role, column) in chosen {
            let is_guessed_right = guessed.ambiguity(role).is_none()
                && guessed.places(role).first().map_or("", |place| place) == column;
            if !is_guessed_right {
                mapping.insert(role, column);
            }
        }
        let roles = preview.roles(&mapping);
        Answers { supplied: preview.supplied(&roles), fields, preview, mapping, roles }
    }

    pub fn get(&self, name: &str) -> &str {
        self.fields.iter().find(|(field, _)| field == name).map_or("", |(_, value)| value)
    }

    pub fn metrics(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(|(name, _)| name == "metric").map(|(_, metric)| metric.as_str())
    }

    /// The pipeline's name: as it was typed, or else the first that is free.
    pub fn file(&self) -> String {
        let mut names = (1..).map(|number| {
            if number == 1 { "pipeline".to_owned() } else { format!("pipeline-{number}") }
        });
        let is_free = |stem: &String| {
            ["toml", "prompty"].iter().all(|kind| !Path::new(&format!("{stem}.{kind}")).exists())
        };
        match self.get("file").trim() {
            "" => names.find(is_free).unwrap_or_default() + ".toml",
            typed => typed.to_owned(),
        }
    }

    pub fn view(&self) -> Json {
        let mut view = Json::from_iter(
            ["slice_by", "provider", "model", "written"].map(|name| (name, self.get(name))),
        );
        view["columns"] = json!(self.roles.mapping());
        view["prompt"] = self.prompt().into();
        view["file"] = self.file().into();
        view
    }

    /// What the metric reads and the pipeline would not have.
    pub fn lacks(&self, entry: &Entry) -> Vec<&'static str> {
        let is_given = |role: &Role| *role == Role::Response && self.prompt().is_some();
        let lacking =
            entry.inputs.iter().filter(|role| !self.supplied.contains(role) && !is_given(role));
        let own = match entry.name {
            "pairwise" => Some(OTHER_RESPONSE),
            "checks" => Some("checks"),
            _ => None,
        };
        let own = own.filter(|column| !self.preview.columns.contains(column));
        lacking.map(|role| role.name()).chain(own).collect()
    }

    /// What the form still has to be told.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::from_iter(
            self.metrics().next().is_none().then(|| "pick at least one metric".to_owned()),
        );
        for entry in self.metrics().filter_map(|name| catalog::find(name).ok()) {
            let (name, lacks) = (entry.name, self.lacks(&entry));
            if !lacks.is_empty() {
                gaps.push(format!(
                    "{name} needs a column for {}. Choose one, or untick it",
                    lacks.join(" and ")
                ));
            } else if options::are_missing(&entry, self) {
                gaps.push(format!("{name} needs its options. Fill them in below its name"));
            }
        }
        gaps
    }

    /// The pipeline, and then its prompt if it has one.
    pub fn drafts(&self, files: &Files) -> Result<Vec<Draft>> {
        let name = self.file();
        let prompt = self.prompt().map(|text| Draft {
            name: Path::new(&name).with_extension("prompty").display().to_string(),
            text,
        });
        let mut lines =
            vec!["[data]".to_owned(), format!("path = {}", literal(&self.preview.file))];
        if !self.mapping.is_empty() {
            let columns =
                self.mapping.iter().map(|(role, column)| (role.to_string(), literal(column)));
            lines.push(format!("columns = {}", Value::Table(columns.collect())));
        }
        if !self.get("slice_by").is_empty() {
            lines.push(format!("slice_by = [{}]", literal(self.get("slice_by"))));
        }
        lines.extend(self.model_table()?);
        lines.extend(
            prompt
                .iter()
                .map(|prompt| format!("\n[variants.v1]\nprompt = {}", literal(&prompt.name))),
        );
        lines.push("\n[metrics]".to_owned());
        for name in self.metrics() {
            let entry = catalog::find(name).map_err(Error::Input)?;
            let mut table = options::table(&entry, self, files)?;
            // A score gets a column, which the data may have already.
            let mut keys = std::iter::once(entry.name.to_owned())
                .chain((2..).map(|number| format!("{}_{number}", entry.name)));
            let key = keys.find(|key| !self.preview.columns.contains(key)).unwrap_or_default();
            if key != entry.name {
                table.insert("type".to_owned(), entry.name.into());
            }
            lines.push(format!("{key} = {}", Value::Table(table)));
        }
        Ok([Draft { name, text: lines.join("\n") + "\n" }].into_iter().chain(prompt).collect())
    }

    fn prompt(&self) -> Option<String> {
        let typed = Some(self.get("prompt")).filter(|text| !text.trim().is_empty());
        (self.get("source") == "prompt")
            .then(|| typed.unwrap_or(FIRST_PROMPT).replace("\r\n", "\n"))
    }

    fn model_table(&self) -> Result<Option<String>> {
        let (provider, model) = (self.get("provider"), self.get("model").trim());
        if provider.is_empty() && !model.is_empty() {
            return Err(Error::Input(format!("choose the provider of {model}")));
        }
        let model =
            if model.is_empty() { String::new() } else { format!("\nmodel = {}", literal(model)) };
        Ok((!provider.is_empty())
            .then(|| format!("\n[models.default]\nprovider = {}{model}", literal(provider))))
    }
}

/// `$${` keeps text from being read as a variable.
pub fn literal(text: &str) -> Value {
    text.replace("${", "$${").into()
}
