//! From a failed gate to its cause, as `evalpipe why` finds it.

use evalpipe_core::{Error, Result};
use evalpipe_pipeline::WhyOptions;
use evalpipe_report::view::WhyView;
use evalpipe_store::{Explanation, Run};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::app::App;
use super::jobs::{Ending, Outcome, Subject};
use super::wait;

#[derive(Deserialize)]
pub struct Start {
    run: String,
}

/// Adds the stored answer, and any search that is going on, to the context of the run's page.
pub fn add_to(context: &mut Json, app: &App, run: &Run) {
    let (found, job) =
        (Explanation::of(run), app.jobs.latest(&Subject::Why(run.summary.id.clone())));
    context["why"] = json!(found.as_ref().map(WhyView::new));
    context["is_explained"] = found.is_some_and(|found| found.is_settled()).into();
    context["is_live"] = job.as_ref().is_some_and(|job| job.ending.is_none()).into();
    context["job"] = json!(job);
}

pub fn start(app: &App, Start { run }: Start) -> Result<Json> {
    let (id, project) = (app.run(&run)?.summary.id, app.project.clone());
    app.jobs.start(Subject::Why(id.clone()), move |_, progress| {
        match wait(project.why(&id, &WhyOptions::default(), progress)) {
            Ok((_, None)) => Ending { outcome: Outcome::Finished, causes: Vec::new(), link: None },
            Ok((_, Some(cause))) => Ending {
                outcome: Outcome::Incomplete,
                causes: vec![format!("not tracked: {cause}")],
                link: None,
            },
            // The same button continues it.
            Err(Error::Stopped(_)) => Ending::of_error(&Error::Stopped(None)),
            Err(error) => Ending::of_error(&error),
        }
    });
    Ok(json!({}))
}
