//! How well a score agrees with people's labels, as `evalpipe calibrate` has it.

use axum::response::Response;
use evalpipe_analysis::calibrate::{People, Reviews, calibrate};
use evalpipe_core::Result;
use evalpipe_report::view::RunView;
use evalpipe_store::Queue;
use serde::Deserialize;
use serde_json::json;

use crate::server::Nothing;
use crate::server::app::App;
use crate::server::runs::quality_scores;

const MOST_DISAGREEMENTS: usize = 20;

#[derive(Deserialize)]
pub struct Choice {
    /// By default, the score that was labelled last.
    metric: Option<String>,
    /// One queue's labels in place of all.
    queue: Option<String>,
}

pub fn of_queue(app: &App, id: &str, _: Nothing) -> Result<Response> {
    let queue = app.labels()?.queue(id)?;
    of_run(app, &queue.run, Choice { metric: Some(queue.metric), queue: None })
}

pub fn of_run(app: &App, id: &str, Choice { metric, queue }: Choice) -> Result<Response> {
    let side = app.side(id)?;
    let (run, reviews) = (&side.run.summary, Reviews::of(&app.project.store, &side.run.summary)?);
    let scores = Vec::from_iter(quality_scores(run));
    let given = reviews.history.iter().filter(|label| label.queue.is_some());
    let labelled = given.map(|label| label.name.as_str()).rfind(|name| scores.contains(name));
    let judged = scores.iter().copied().find(|name| run.metrics[*name].is_judged);
    let metric =
        metric.as_deref().or(labelled).or(judged).or(scores.first().copied()).unwrap_or_default();
    let agreement = |reviews: &Reviews, listed| {
        calibrate(&side, metric, &People::from_reviews(&side, metric, reviews)?, listed)
    };

    let mut context = json!({"run": RunView::of_stored(&side.run), "metric": metric, "scores": scores, "only": queue});
    match agreement(
        &queue.map_or_else(|| reviews.clone(), |id| reviews.only(&id)),
        MOST_DISAGREEMENTS,
    ) {
        Ok(found) => {
            (context["most"], context["found"]) =
                (json!(found.confusion.counts.iter().flatten().max()), json!(found))
        }
        Err(error) => context["problem"] = error.to_string().into(),
    }
    let queues = Vec::from_iter(reviews.queues.iter().filter(|queue| queue.metric == metric));
    if queues.len() > 1 {
        let alone = |queue: &Queue| json!({"found": agreement(&reviews.only(&queue.id), 0).ok(), "queue": Queue { rows: Vec::new(), ..queue.clone() }});
        context["queues"] = queues.into_iter().map(alone).collect();
    }
    app.page("calibration.html", context)
}
