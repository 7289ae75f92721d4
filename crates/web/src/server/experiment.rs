//! The variants that one command ran, side by side.

use axum::response::Response;
use evalpipe_core::Result;
use evalpipe_store::Status;
use serde_json::json;

use super::Nothing;
use super::app::App;
use super::home::moves;
use super::runs::with_progress;

pub fn page(app: &App, id: &str, _: Nothing) -> Result<Response> {
    let runs = app.group(id)?;
    let line = |run: &evalpipe_store::Run| {
        let mut line = with_progress(run);
        line["verdict"] = moves(&run.summary);
        line
    };
    let is_live = runs.iter().any(|run| run.summary.status == Status::Running);
    app.page(
        "experiment.html",
        json!({"runs": Vec::from_iter(runs.iter().map(line)), "is_live": is_live}),
    )
}
