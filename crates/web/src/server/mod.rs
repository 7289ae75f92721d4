//! The web UI's server. Each page is a plain function, run on a thread that may block.

mod app;
mod checks;
mod compare;
mod dataset;
mod experiment;
mod export;
mod feedback;
mod files;
mod graph;
mod grid;
mod guard;
mod home;
mod jobs;
mod memo;
mod playground;
mod review;
mod row;
mod row_files;
mod runs;
mod scatter;
mod search;
mod selection;
mod setup;
mod trend;
mod tries;
mod why;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router, middleware};
use evalpipe_core::{Error, Progress, Result};
use evalpipe_pipeline::Project;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpListener;

use self::app::App;
use self::guard::Guard;
use crate::templates::ASSETS;

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
    project: Project,
}

/// A query string with nothing in it that matters.
#[derive(serde::Deserialize)]
struct Nothing {}

impl Server {
    /// The project's folder is the working directory.
    pub async fn bind(project: Project, address: SocketAddr) -> Result<Server> {
        let guard = Guard::new(address, &project.env)?;
        let listener = TcpListener::bind(address).await.map_err(|cause| {
            Error::Input(format!(
                "cannot listen on {address}: {cause}. Choose another --port or --host"
            ))
        })?;
        Ok(Server { address: listener.local_addr()?, listener, guard, project })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves until it is asked to stop, and then lets the runs that it started stop resumably.
    pub async fn run(self, progress: &Progress) -> Result<()> {
        let app = Arc::new(App::new(self.project, progress)?);
        let guard = middleware::from_fn_with_state(Arc::new(self.guard), guard::check);
        let service = routes().layer(guard).with_state(app.clone());
        let sender = app.clone();
        let sending = tokio::task::spawn_blocking(move || {
            wait(sender.jobs.quiet.unless_stopped(feedback::send_labels(&sender)))
        });
        let serving =
            progress.unless_stopped(axum::serve(self.listener, service).into_future()).await;
        progress.stop.cancel();
        // It ends only by being stopped.
        let _ = sending.await;
        app.jobs.finish().await;
        Ok(serving??)
    }
}

fn routes() -> Router<Arc<App>> {
    let mut router = Router::new();
    for (path, kind, text) in ASSETS {
        router =
            router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }));
    }
    router
        .route("/", page(home::home))
        .route("/experiments/{id}", page(experiment::page))
        .route("/experiments/{id}/rows", page(grid::of_experiment))
        .route("/runs/{id}", page(runs::overview))
        .route("/runs/{id}/rows", page(runs::rows))
        .route("/runs/{id}/row", page(row::page))
        .route("/runs/{id}/add", page(dataset::form))
        .route("/runs/{id}/pipeline", page(graph::of_run))
        .route("/runs/{id}/agreement", page(review::agreement::of_run))
        .route("/runs/{id}/export", page(export::export))
        .route("/files/{id}", page(row_files::content))
        .route("/compare", page(compare::page))
        .route("/compare/rows", page(grid::of_pair))
        .route("/review", page(review::queues))
        .route("/review/{id}", page(review::labelling::page))
        .route("/review/{id}/agreement", page(review::agreement::of_queue))
        .route("/feedback", page(feedback::list))
        .route("/traces/{id}", page(feedback::row_of_trace))
        .route("/playground", page(playground::editor))
        .route("/new", page(setup::form))
        .route("/api/baselines", action(runs::accept))
        .route("/api/datasets", action(dataset::add))
        .route("/api/why", action(why::start))
        .route("/api/queues", action(review::create))
        .route("/api/queues/remove", action(review::remove))
        .route("/api/labels", action(review::labelling::label))
        .route("/api/feedback", action(feedback::receive))
        .route("/api/playground/try", action(tries::start))
        .route("/api/playground/mark", action(tries::mark))
        .route("/api/playground/save", action(playground::save))
        .route("/api/pipelines", action(setup::save))
        .route("/api/runs", action(jobs::start))
        .route("/api/jobs/cancel", action(jobs::cancel))
        .route("/api/jobs/dismiss", action(jobs::dismiss))
        .fallback(async |State(app): State<Arc<App>>| {
            (StatusCode::NOT_FOUND, app.error_page("there is no such page"))
        })
}

/// The handler gets the `{id}` of the path, if it has one, and the query. It changes nothing.
fn page<Q: DeserializeOwned + Send + 'static>(
    handler: fn(&App, &str, Q) -> Result<Response>,
) -> MethodRouter<Arc<App>> {
    get(
        move |State(app): State<Arc<App>>,
              id: Option<Path<String>>,
              query: Result<Query<Q>, QueryRejection>| async move {
            let (shared, id) = (app.clone(), id.map(|id| id.0).unwrap_or_default());
            let answer = blocking(move || {
                handler(&shared, &id, query.map_err(|fault| Error::Input(fault.body_text()))?.0)
            });
            answer.await.unwrap_or_else(|error| {
                (status(&error), app.error_page(&error.to_string())).into_response()
            })
        },
    )
}

/// JSON in and out. No form on another site can send JSON without asking the server first.
fn action<B: DeserializeOwned + Send + 'static>(
    handler: fn(&App, B) -> Result<serde_json::Value>,
) -> MethodRouter<Arc<App>> {
    post(move |State(app): State<Arc<App>>, body: Result<Json<B>, JsonRejection>| async move {
        let refuse = |status: StatusCode, cause: String| {
            (status, Json(json!({"error": app.project.env.redact(&cause)}))).into_response()
        };
        let (shared, body) = match body {
            Ok(Json(body)) => (app.clone(), body),
            Err(fault) => return refuse(fault.status(), fault.body_text()),
        };
        match blocking(move || handler(&shared, body)).await {
            Ok(answer) => Json(answer).into_response(),
            Err(error) => refuse(status(&error), error.to_string()),
        }
    })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))?
}

/// For a handler to wait for what the runtime does.
fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}

fn status(error: &Error) -> StatusCode {
    match error {
        Error::Pipeline(_) | Error::Input(_) => StatusCode::BAD_REQUEST,
        Error::Unreachable(_) => StatusCode::BAD_GATEWAY,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
