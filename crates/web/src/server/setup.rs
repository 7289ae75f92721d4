//! A guided form that makes a pipeline from a data file.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use axum::response::Response;
use evalpipe_config::{Pipeline, catalog};
use evalpipe_core::{Error, Result, Role, excerpt};
use evalpipe_ingest::{Dataset, ReadOptions, Roles, Source};
use evalpipe_pipeline::{RunOptions, dry_run};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::files::{has_extension, is_plain};
use super::wait;

const SHOWN_ROWS: usize = 3;
/// Enough to find a missing column or option.
const CHECKED_ROWS: usize = 20;

#[derive(Deserialize)]
pub struct Choice {
    data: Option<String>,
}

#[derive(Deserialize)]
pub struct Answers {
    data: String,
    columns: BTreeMap<Role, String>,
    metrics: Vec<String>,
    slice_by: Option<String>,
    provider: Option<String>,
    model: Option<String>,
    /// The file to write, in the project's top folder.
    #[serde(default)]
    file: String,
}

pub fn form(app: &App, _: &str, Choice { data }: Choice) -> Result<Response> {
    let mut context = json!({"files": app.files.data(), "data": data});
    match data.map(|file| preview(app, &file)) {
        Some(Ok(preview)) => context["preview"] = preview,
        Some(Err(error)) => context["problem"] = error.to_string().into(),
        None => {}
    }
    let entry = |entry: &catalog::Entry| json!({"name": entry.name, "inputs": entry.inputs, "summary": entry.summary()});
    let groups = catalog::groups()
        .into_iter()
        .map(|(group, all)| json!([group, Vec::from_iter(all.iter().map(entry))]));
    (context["groups"], context["roles"]) = (groups.collect(), json!(Role::ALL));
    app.page("setup.html", context)
}

fn preview(app: &App, file: &str) -> Result<Json> {
    let source = Source::file(app.files.require(Path::new(file))?.to_owned());
    let should_stop = &|| app.jobs.quiet.stop.is_cancelled();
    let options = ReadOptions {
        scratch: &app.project.store.scratch()?,
        layout: &Default::default(),
        expected: &[],
        should_stop,
    };
    let dataset = Dataset::read(vec![source], options)?;
    let (batch, names) = (dataset.batch(0)?, dataset.columns().names());
    let cell = |name, row| Some(excerpt(batch.column(name)?.cell(row)?.as_str(), 120));
    let rows = (0..batch.len().min(SHOWN_ROWS))
        .map(|row| Vec::from_iter(names.clone().map(|name| cell(name, row))));
    Ok(json!({
        "size": dataset.rows(),
        "rows": Vec::from_iter(rows),
        "columns": Vec::from_iter(names.clone()),
        "roles": Roles::resolve(dataset.columns(), &BTreeMap::new()).unwrap_or_default().mapping(),
    }))
}

/// The pipeline's text, and what a dry run finds wrong with it.
pub fn draft(app: &App, answers: Answers) -> Result<Json> {
    let text = pipeline_text(app, &answers)?;
    let value = toml::from_str(&text).map_err(|error| Error::Input(error.to_string()))?;
    let options = RunOptions { limit: Some(CHECKED_ROWS), ..Default::default() };
    let checked = Pipeline::from_value(value, Path::new(""), &[])
        .and_then(|pipeline| wait(dry_run(pipeline, &options, &app.jobs.quiet)));
    let problem =
        checked.err().map(|error| app.project.env.redact(&error.to_string()).into_owned());
    Ok(json!({"text": text, "problem": problem}))
}

pub fn save(app: &App, answers: Answers) -> Result<Json> {
    let (text, name) = (pipeline_text(app, &answers)?, answers.file.trim());
    let path = Path::new(name);
    if !is_plain(path) || path.components().count() != 1 || !has_extension(name, &["toml"]) {
        return Err(Error::Input(
            "name the file like `pipeline.toml`, without a folder".to_owned(),
        ));
    }
    let mut file = std::fs::File::create_new(path).map_err(|cause| {
        Error::Input(format!("cannot make {name}: {cause}. Choose another name"))
    })?;
    file.write_all(text.as_bytes())?;
    Ok(json!({"pipeline": name, "text": text}))
}

fn pipeline_text(app: &App, answers: &Answers) -> Result<String> {
    // `$${` keeps a name from being read as a variable.
    let quoted = |text: &str| toml::Value::from(text.replace("${", "$${")).to_string();
    app.files.require(Path::new(&answers.data))?;
    let mut lines = vec!["[data]".to_owned(), format!("path = {}", quoted(&answers.data))];
    let mapped = answers.columns.iter().filter(|(role, column)| role.name() != *column);
    let mapped =
        Vec::from_iter(mapped.map(|(role, column)| format!("{role} = {}", quoted(column))));
    lines.extend((!mapped.is_empty()).then(|| format!("columns = {{ {} }}", mapped.join(", "))));
    lines.extend(answers.slice_by.iter().map(|column| format!("slice_by = [{}]", quoted(column))));
    if let Some(model) = &answers.model {
        let provider = answers.provider.as_deref().unwrap_or("openai");
        lines.push(format!(
            "\n[models.default]\nprovider = {}\nmodel = {}",
            quoted(provider),
            quoted(model)
        ));
    }
    lines.push("\n[metrics]".to_owned());
    for name in &answers.metrics {
        let entry = catalog::find(name).map_err(Error::Input)?;
        lines.push(match entry.needs_options() {
            true => format!("{} = {}  # an example: put in your own", entry.name, entry.example),
            false => format!("{} = {{}}", entry.name),
        });
    }
    Ok(lines.join("\n") + "\n")
}
