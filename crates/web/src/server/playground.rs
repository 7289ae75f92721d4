//! Editing a variant's or a judge's prompt, and saving it. `tries` runs an edit beside the saved text.

use std::collections::BTreeMap;

use axum::response::Response;
use evalpipe_core::{Error, Result};
use evalpipe_pipeline::playground::{Editable, PromptId, prompt_files};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::app::{App, lock, query_string};
use super::{tries, wait};

/// One prompt file of one pipeline.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Place {
    pipeline: String,
    #[serde(flatten)]
    prompt: PromptId,
}

#[derive(Deserialize)]
pub struct Choice {
    /// By default, the first prompt of all.
    #[serde(flatten)]
    place: Option<Place>,
    /// The try to show.
    r#try: Option<String>,
    #[serde(flatten)]
    unknown: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Save {
    #[serde(flatten)]
    place: Place,
    text: String,
    version: String,
}

impl Place {
    pub fn open(&self, app: &App) -> Result<Editable> {
        let pipeline = app.files.pipeline(&self.pipeline)?;
        app.files.require(&pipeline.folder.join(&self.prompt.file))?;
        Editable::open(pipeline, &self.prompt)
    }

    /// The address of its editor, ready for more of a query.
    pub fn link(&self) -> String {
        let PromptId { table, file } = &self.prompt;
        format!(
            "/playground?{}",
            query_string([("pipeline", &*self.pipeline), ("table", table), ("file", file)])
        )
    }
}

pub fn editor(app: &App, _: &str, Choice { place, r#try, unknown }: Choice) -> Result<Response> {
    let (places, mut problems) = prompts(app);
    let is_outdated = place.is_none() && !unknown.is_empty();
    if is_outdated {
        problems.push("This link names no prompt. Choose one from the list.".to_owned());
    }
    let entry = |place: &Place| json!({"place": place, "link": place.link()});
    let mut context = json!({"prompts": Vec::from_iter(places.iter().map(entry))});
    let chosen = place.or(places.into_iter().next().filter(|_| !is_outdated));
    match chosen.map(|place| (place.open(app), place)) {
        Some((Ok(file), place)) => {
            context["editor"] = json!({
                "place": place,
                "link": place.link(),
                "path": file.path,
                "text": file.shown_text(),
                "version": file.version(),
                "mistake": file.mistake(),
                "models": Vec::from_iter(app.files.pipeline(&place.pipeline)?.config.models.keys()),
            });
            context["trial"] =
                r#try.map(|id| tries::view(app, &place, &file, &id)).transpose()?.into();
            context["is_held"] = context["trial"]["job"].is_object().into();
            context["earlier"] = tries::list(app, &place)?;
            evalpipe_core::map_strings(&mut context, &|text| file.env().redact(text));
        }
        Some((Err(error), _)) if !problems.contains(&error.to_string()) => {
            problems.push(error.to_string())
        }
        _ => {}
    }
    context["problems"] = problems.into();
    app.page("playground.html", context)
}

/// Text that compiles is saved even if it cannot run on this data, and the answer then says why.
pub fn save(app: &App, Save { place, text, version }: Save) -> Result<Json> {
    let saved = {
        let _writing = lock(&app.writing);
        let file = place.open(app)?;
        file.check(&text, |path| app.files.holds(path))?;
        file.save(&text, &version)?;
        place.open(app)?
    };
    let name = saved.path.display();
    let warning = wait(saved.rehearse_saved(&app.jobs.quiet)).err().map(|error: Error| {
        format!("Saved {name}, but it cannot run yet: {}", saved.env().redact(&error.to_string()))
    });
    Ok(json!({"version": saved.version(), "message": format!("Saved {name}."), "warning": warning}))
}

/// The project's prompt files, and what is wrong with the pipelines that may have more.
fn prompts(app: &App) -> (Vec<Place>, Vec<String>) {
    let (mut places, mut problems) = (Vec::new(), Vec::new());
    for name in app.files.pipelines() {
        match app.files.pipeline(&name) {
            Ok(pipeline) => {
                problems.extend(
                    pipeline.checker().finish(&pipeline.env).err().map(|error| error.to_string()),
                );
                for prompt in prompt_files(&pipeline) {
                    match app.files.require(&pipeline.folder.join(&prompt.file)) {
                        Ok(_) => places.push(Place { pipeline: name.clone(), prompt }),
                        Err(error) => problems.push(format!("{name}: {error}")),
                    }
                }
            }
            Err(error) => problems.push(error.to_string()),
        }
    }
    (places, problems)
}
