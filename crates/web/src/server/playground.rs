//! Editing a variant's or a judge's prompt, and trying it on a few rows beside the saved one.

use axum::response::Response;
use evalpipe_analysis::ScoredRun;
use evalpipe_core::{Error, Result};
use evalpipe_pipeline::playground::{Editable, Trial, prompt_files};
use evalpipe_report::view;
use evalpipe_report::view::RunView;
use evalpipe_store::{Form, Label, Store, new_id};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::{App, stored_run};
use super::wait;
use crate::templates::render;

const LONGEST_TEXT: usize = 20_000;

#[derive(Deserialize)]
pub struct Choice {
    prompt: Option<String>,
}

#[derive(Deserialize)]
pub struct Try {
    prompt: String,
    #[serde(flatten)]
    trial: Trial,
}

#[derive(Deserialize)]
pub struct Save {
    prompt: String,
    text: String,
    version: String,
}

#[derive(Deserialize)]
pub struct Mark {
    run: String,
    at: usize,
    is_good: bool,
}

pub fn editor(app: &App, _: &str, Choice { prompt }: Choice) -> Result<Response> {
    let (pipelines, mut prompts) = (app.files.pipelines(), Vec::new());
    for name in &pipelines {
        let Ok(pipeline) = app.files.pipeline(name) else { continue };
        let files = prompt_files(&pipeline).into_iter().enumerate();
        let files = files.filter(|(_, file)| app.files.holds(&pipeline.folder.join(&file.name)));
        prompts.extend(files.map(|(position, file)| {
            let models = Vec::from_iter(pipeline.config.models.keys());
            json!({"id": format!("{position}:{name}"), "pipeline": name, "file": file, "models": models})
        }));
    }
    let chosen = prompts.iter().find(|other| prompt.as_ref().is_none_or(|id| other["id"] == **id));
    let mut context = json!({"prompts": prompts, "chosen": chosen, "pipelines": pipelines});
    match chosen.and_then(|run| run["id"].as_str()).map(|id| open(app, id)) {
        Some(Ok(file)) => {
            (context["text"], context["version"]) = (file.text().into(), file.version().into())
        }
        Some(Err(error)) => context["problem"] = error.to_string().into(),
        None => {}
    }
    app.page("playground.html", context)
}

pub fn try_out(app: &App, Try { prompt, trial }: Try) -> Result<Json> {
    let file = open(app, &prompt)?;
    file.check(&trial.text, |path| app.files.holds(path))?;
    let runs = wait(file.try_out(&trial, trials(app)?, &app.jobs.quiet))?;
    let sides = runs.into_iter().map(ScoredRun::load).collect::<Result<Vec<_>>>()?;
    let [saved, edited] = &sides[..] else {
        return Err(Error::Internal("the trial's runs are gone".to_owned()));
    };
    let all = |side: &ScoredRun| side.run.rows(&side.table, 0..side.table.rows());
    let (before, after) = (all(saved)?, all(edited)?);
    let rows = before.iter().zip(&after).enumerate().map(|(at, (before, after))| {
        json!({
            "sides": [view::row(saved, at, before, LONGEST_TEXT), view::row(edited, at, after, LONGEST_TEXT)],
            "texts": view::marked(before.exchange().1.as_deref(), after.exchange().1.as_deref()),
        })
    });
    let context = json!({"runs": [RunView::of_stored(&saved.run), RunView::of_stored(&edited.run)], "rows": Vec::from_iter(rows)});
    Ok(json!({"html": render("trial.html", context, file.env())?}))
}

pub fn save(app: &App, Save { prompt, text, version }: Save) -> Result<Json> {
    let file = open(app, &prompt)?;
    file.check(&text, |path| app.files.holds(path))?;
    file.save(&text, &version)?;
    Ok(json!({"version": open(app, &prompt)?.version()}))
}

pub fn mark(app: &App, Mark { run, at, is_good }: Mark) -> Result<Json> {
    let run = stored_run(&trials(app)?, &run)?;
    let table = run.scores()?;
    let row = table
        .ids
        .iter()
        .flatten()
        .nth(at)
        .ok_or_else(|| Error::Input("the trial has no such row".to_owned()))?;
    app.record(Label {
        id: new_id(),
        run: Some(run.summary.id),
        row: row.to_owned(),
        name: "playground".to_owned(),
        reviewer: "playground".to_owned(),
        value: is_good.into(),
        form: Form::Thumbs,
        comment: None,
        queue: None,
        is_random: false,
        at: jiff::Timestamp::now(),
    })
}

/// `id` is `POSITION:PIPELINE`.
fn open(app: &App, id: &str) -> Result<Editable> {
    let (position, pipeline) = id.split_once(':').unwrap_or_default();
    let file =
        Editable::open(app.files.pipeline(pipeline)?, position.parse().unwrap_or(usize::MAX))?;
    app.files.require(&file.file)?;
    Ok(file)
}

/// The store of the trials, so that none becomes `latest` or a baseline.
fn trials(app: &App) -> Result<Store> {
    Ok(app.project.store.nested("playground")?)
}
