//! A guided form that makes a pipeline from a data file. All that it holds is in the page's address.

mod answers;
mod options;
mod preview;

use std::path::Path;
use std::sync::Arc;

use axum::response::Response;
use evalpipe_config::{Pipeline, PromptSource, StepKind, VariantSource, catalog};
use evalpipe_core::{Error, Result, Role, digest};
use evalpipe_llm::{Budget, Clients, MemoryCache, ModelSettings};
use evalpipe_pipeline::playground::check_reach;
use evalpipe_pipeline::{RunOptions, dry_run};
use evalpipe_report::html::in_url;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use self::answers::{Answers, Draft};
use self::preview::Preview;
use super::app::{App, lock};
use super::files::{has_extension, is_plain};
use super::{jobs, wait};

/// Enough to find a missing column or option.
const CHECKED_ROWS: usize = 20;

#[derive(Deserialize)]
pub struct Save {
    /// The form's fields, as its address has them.
    answers: Vec<(String, String)>,
    #[serde(default)]
    starts_run: bool,
}

pub fn form(app: &App, _: &str, fields: Vec<(String, String)>) -> Result<Response> {
    let data = fields.iter().find(|(name, _)| name == "data").map(|(_, file)| file.clone());
    let mut context = json!({"files": app.files.data(), "data": data});
    match data.map(|file| Preview::read(app, &file)) {
        Some(Ok(preview)) => {
            let answers = Answers::new(fields, &preview);
            let (drafts, problems) = check(app, &answers);
            let metric = |entry: &catalog::Entry| {
                let is_ticked = answers.metrics().any(|name| name == entry.name);
                let options = is_ticked.then(|| options::fields(entry, &answers));
                json!({"name": entry.name, "summary": entry.summary(), "lacks": answers.lacks(entry), "is_ticked": is_ticked, "options": options})
            };
            let groups = catalog::groups()
                .into_iter()
                .map(|(group, all)| json!([group, Vec::from_iter(all.iter().map(metric))]));
            context["form"] = json!({
                "preview": preview.view(),
                "answers": answers.view(),
                "roles": Role::ALL,
                "groups": Vec::from_iter(groups),
                "drafts": drafts,
                "problems": problems,
            });
        }
        Some(Err(error)) => context["problem"] = error.to_string().into(),
        None => {}
    }
    app.page("setup.html", context)
}

/// Writes what the form holds now, so a run is always of the pipeline on the screen.
pub fn save(app: &App, Save { answers: mut fields, starts_run }: Save) -> Result<Json> {
    let data = fields.iter().find(|(name, _)| name == "data").map(|(_, file)| file.as_str());
    let preview = Preview::read(app, data.unwrap_or_default())?;
    let answers = Answers::new(fields.clone(), &preview);
    let _writing = lock(&app.writing);
    let (drafts, problems) = check(app, &answers);
    if !problems.is_empty() {
        return Err(Error::Input(format!("Not saved: {}", problems.join("\n"))));
    }
    for Draft { name, text } in drafts.iter().rev() {
        evalpipe_store::write_atomically(Path::new(name), text.as_bytes())?;
    }
    let name = answers.file();
    if starts_run {
        jobs::start_run(app, &name, app.files.pipeline(&name)?)?;
    }
    let written = drafts.iter().map(|draft| digest(draft.text.as_bytes()));
    let written = Vec::from_iter(written).join(" ");
    fields.retain(|(field, _)| field != "written" && field != "file");
    fields.extend([("file".to_owned(), name.clone()), ("written".to_owned(), written)]);
    let query = Vec::from_iter(
        fields.iter().map(|(name, value)| format!("{}={}", in_url(name), in_url(value))),
    );
    Ok(
        json!({"here": format!("/new?{}", query.join("&")), "next": starts_run.then_some("/"), "message": format!("Saved {name}.")}),
    )
}

/// The files to write, the pipeline first, and all that keeps them from being saved and run.
fn check(app: &App, answers: &Answers) -> (Vec<Draft>, Vec<String>) {
    let drafts = match answers.drafts(&app.files) {
        Ok(drafts) => drafts,
        Err(error) => return (Vec::new(), vec![error.to_string()]),
    };
    let mut problems = answers.gaps();
    if problems.is_empty() {
        problems.extend(rehearse(app, &drafts).err().map(|error| error.to_string()));
    }
    problems.extend(
        check_names(app, &drafts, answers.get("written")).err().map(|error| error.to_string()),
    );
    (drafts, problems)
}

/// A file is replaced only if it is just as this form wrote it. `written` has the digests of those.
fn check_names(app: &App, drafts: &[Draft], written: &str) -> Result<()> {
    let path = Path::new(&drafts[0].name);
    if !is_plain(path)
        || path.components().count() != 1
        || !has_extension(&drafts[0].name, &["toml"])
    {
        return Err(Error::Input(
            "name the file like `pipeline.toml`, without a folder".to_owned(),
        ));
    }
    for Draft { name, text } in
        drafts.iter().filter(|draft| Path::new(&draft.name).symlink_metadata().is_ok())
    {
        let held =
            app.files.require(Path::new(name)).ok().and_then(|path| std::fs::read(path).ok());
        let is_ours = |held: Vec<u8>| {
            held == text.as_bytes() || written.split(' ').any(|known| known == digest(&held))
        };
        if !held.is_some_and(is_ours) {
            return Err(Error::Input(format!(
                "{name} exists, and is not as this form left it. Choose another file name"
            )));
        }
    }
    Ok(())
}

/// A dry run, and the check of the model and its key that a dry run leaves out.
fn rehearse(app: &App, drafts: &[Draft]) -> Result<()> {
    let value = toml::from_str(&drafts[0].text).map_err(|error| Error::Input(error.to_string()))?;
    let mut pipeline = Pipeline::from_value(value, Path::new(""), &[])?;
    if let Some(Draft { name, text }) = drafts.get(1) {
        check_reach(text, Path::new(name), None, &pipeline.env, |path| app.files.holds(path))?;
        for variant in &mut pipeline.variants {
            if let VariantSource::Steps(steps) = &mut variant.source
                && let StepKind::Prompt(step) = &mut steps[0].kind
            {
                step.prompt = PromptSource::Edited {
                    file: name.clone(),
                    title: name.clone(),
                    text: text.clone(),
                };
            }
        }
    }
    let (env, table) = (pipeline.env.clone(), pipeline.config.models.get("default").cloned());
    let options = RunOptions { limit: Some(CHECKED_ROWS), ..Default::default() };
    if wait(dry_run(pipeline, &options, &app.jobs.quiet))?.models.is_empty() {
        return Ok(());
    }
    let unset =
        "a model is needed. Choose a provider and a model, and put the provider's key in `.env`";
    let settings =
        table.or_else(|| ModelSettings::from_env(&env)).ok_or(Error::Input(unset.to_owned()))?;
    let clients =
        Clients::new(env, Budget::default(), Arc::new(MemoryCache::default()), Default::default());
    clients
        .model(&settings)
        .map(drop)
        .map_err(|error| Error::Input(format!("the model cannot be used: {}", error.message)))
}
