//! A run's rows as traces, with their scores as assessments.

use std::collections::HashMap;

use evalpipe_core::{Cell, Role, Row, Span, excerpt};
use evalpipe_store::{MetricSummary, Run, ScoreTable, Summary};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder};
use serde::de::IgnoredAny;
use serde_json::{Map, Value as Json, json};

use super::{Assessment, Assessor, REQUESTS_AT_ONCE, ROW_TAG, location, spans};
use crate::api::{Info, RemoteRun};
use crate::artifacts::{Artifacts, Content};
use crate::client::{Call, Failure};
use crate::server::Kind;
use crate::state::Held;
use crate::{Error, Result, Tracker, names, stable_id, table};

/// The server sets it on a trace whose spans have arrived.
const SPANS_TAG: &str = "mlflow.trace.spansLocation";
const ROWS_A_BATCH: usize = 100;
const SPANS_A_REQUEST: usize = 2000;
const PREVIEW_LENGTH: usize = 900;
/// In characters. The results files have longer texts whole.
const LONGEST_TEXT: usize = 50_000;

struct RowTrace {
    /// The trace's id, without its `tr-`.
    hex: String,
    info: Json,
    /// The first holds all the others.
    spans: Vec<Span>,
}

impl Tracker {
    pub(crate) async fn send_traces(
        &self,
        run: &Run,
        scores: &ScoreTable,
        remote: &RemoteRun,
        held: &mut Held,
    ) -> Result<()> {
        let limit = held.state.settings.trace_limit().min(scores.rows());
        if self.client.server.kind != Kind::Mlflow || held.state.sent.spans >= limit {
            return Ok(());
        }
        let rows = table::sample(scores, limit);
        for batch in rows[held.state.sent.spans..].chunks(ROWS_A_BATCH) {
            let traces = row_traces(run, scores, batch, &remote.info)?;
            let sent = &mut held.state.sent;
            let mut unsent =
                traces.get(sent.traces.saturating_sub(sent.spans)..).unwrap_or_default();
            // The first goes alone, to learn whether the server has traces at all.
            if let Some((first, rest)) = unsent.split_first().filter(|_| sent.traces == 0) {
                match self.send_info(first).await {
                    Err(failure) if failure.is_unsupported() => {
                        sent.spans = limit;
                        return Ok(());
                    }
                    other => other?,
                }
                (sent.traces, unsent) = (1, rest);
            }
            let requests: Vec<_> = unsent.iter().map(|trace| self.send_info(trace)).collect();
            let mut answers = stream::iter(requests).buffered(REQUESTS_AT_ONCE);
            while answers.try_next().await?.is_some() {
                sent.traces += 1;
            }
            // Spans go second: a trace that has them costs the server nearly twice as much to start.
            self.send_spans(&traces, &remote.info.experiment_id).await?;
            sent.spans += batch.len();
            held.save()?;
        }
        Ok(())
    }

    /// The id of the row's trace.
    pub(super) async fn ensure_row_trace(&self, run: &Run, row_id: &str) -> Result<String> {
        let summary = &run.summary;
        let unsynced = || {
            Error::NotFound(format!(
                "run {} is not on {}. Run `evalpipe sync`",
                summary.id,
                self.uri()
            ))
        };
        let run_id = &summary.tracking.as_ref().ok_or_else(unsynced)?.run_id;
        let trace_id = crate::row_trace_id(run_id, row_id);
        match self.client.get::<Json>(&format!("v3/traces/{trace_id}"), &[]).await {
            Ok(held) if held["trace"]["trace_info"]["tags"][SPANS_TAG].is_string() => {
                return Ok(trace_id);
            }
            Err(failure) if failure.is_unsupported() => return Err(self.lacks_traces()),
            Err(failure) if !matches!(failure.error, Error::NotFound(_)) => Err(failure)?,
            _ => {}
        }
        let remote = self.client.run(run_id).await?.ok_or_else(unsynced)?;
        let scores = run.scores()?;
        let row = scores.ids.iter().position(|id| id == Some(row_id));
        let row = row
            .ok_or_else(|| Error::NotFound(format!("run {} has no row `{row_id}`", summary.id)))?;
        let traces = row_traces(run, &scores, &[row], &remote.info)?;
        self.send_info(&traces[0]).await?;
        self.send_spans(&traces, &remote.info.experiment_id).await?;
        Ok(trace_id)
    }

    async fn send_info(&self, trace: &RowTrace) -> Result<(), Failure> {
        let request = json!({"trace": {"trace_info": trace.info}});
        self.client.post::<IgnoredAny>("v3/traces", &request).await.map(drop)
    }

    async fn send_spans(&self, traces: &[RowTrace], experiment_id: &str) -> Result<()> {
        let spans = Vec::from_iter(
            traces
                .iter()
                .flat_map(|trace| trace.spans.iter().map(|span| spans::as_otlp(span, &trace.hex))),
        );
        for some in spans.chunks(SPANS_A_REQUEST) {
            if !self.send_otlp(some, experiment_id).await? {
                let uploads: Vec<_> = traces.iter().map(|trace| self.upload_spans(trace)).collect();
                return stream::iter(uploads).buffered(REQUESTS_AT_ONCE).try_collect().await;
            }
        }
        Ok(())
    }

    /// Gives whether the server takes them this way.
    async fn send_otlp(&self, spans: &[Json], experiment_id: &str) -> Result<bool> {
        let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]});
        let fill = |builder: RequestBuilder| {
            Ok(builder.header("x-mlflow-experiment-id", experiment_id).json(&request))
        };
        let url = self.client.server.url("v1/traces");
        match self.client.perform(Call { fill: &fill, ..Call::new(Method::POST, url) }).await {
            // Early versions of MLflow 3 take no spans, or none in JSON.
            Err(failure) if failure.is_unsupported() || matches!(failure.status, 400 | 415) => {
                Ok(false)
            }
            other => Ok(other.map(|()| true)?),
        }
    }

    async fn upload_spans(&self, trace: &RowTrace) -> Result<()> {
        let held: Json = self.client.get(&format!("v3/traces/tr-{}", trace.hex), &[]).await?;
        let uri = held["trace"]["trace_info"]["tags"]["mlflow.artifactLocation"].as_str();
        let uri = uri.ok_or_else(|| self.lacks_traces())?;
        let spans =
            Vec::from_iter(trace.spans.iter().map(|span| spans::as_stored(span, &trace.hex)));
        let content = Content::Bytes(json!({"spans": spans}).to_string().into());
        Artifacts::of_trace(&self.client, uri)?.upload("traces.json", &content).await
    }
}

fn row_traces(
    run: &Run,
    scores: &ScoreTable,
    rows: &[usize],
    remote: &Info,
) -> Result<Vec<RowTrace>> {
    let summary = &run.summary;
    let trace = |&number: &usize| {
        let row = run.rows(scores, [number])?.remove(0);
        let row_id = scores.ids.value(number);
        let hex = stable_id(&[&remote.run_id, row_id]);
        let trace_id = format!("tr-{hex}");
        let inputs = inputs(summary, &row, row_id);
        let outputs = row.role(Role::Response).map_or(Json::Null, bounded);
        let assessments = assessments(summary, &row).into_iter().map(|assessment| {
            let mut assessment = assessment.to_json(&trace_id);
            assessment["metadata"] = json!({"mlflow.assessment.sourceRunId": remote.run_id});
            assessment
        });
        let preview = |role, whole: &Json| {
            excerpt(
                &row.text(role).map_or_else(|| whole.to_string(), str::to_owned),
                PREVIEW_LENGTH,
            )
        };
        let top = Span {
            id: hex[16..].to_owned(),
            input: inputs.clone(),
            output: outputs.clone(),
            ..Span::default()
        };
        let spans = spans::of_row(top, summary, &row);
        let started =
            Timestamp::from_microsecond((spans[0].start * 1e6) as i64).unwrap_or(summary.started);
        let info = json!({
            "trace_id": trace_id,
            "trace_location": location(&remote.experiment_id),
            "request_time": format!("{started:.3}"),
            "execution_duration": format!("{:.3}s", spans[0].seconds),
            "state": "OK",
            // The UI pairs two runs' traces by this text, and a query may repeat.
            "request_preview": format!("{} [{}]", preview(Role::Query, &inputs), excerpt(row_id, 80)),
            "response_preview": preview(Role::Response, &outputs),
            "tags": {"mlflow.traceName": "row", ROW_TAG: excerpt(row_id, 250)},
            "trace_metadata": {"mlflow.sourceRun": remote.run_id, "mlflow.trace_schema.version": "3"},
            "assessments": assessments.collect::<Vec<_>>(),
        });
        Ok(RowTrace { hex, info, spans })
    };
    rows.iter().map(trace).collect()
}

/// What the row asks. It holds nothing that a variant gives, so it is the same in every run.
fn inputs(summary: &Summary, row: &Row, row_id: &str) -> Json {
    let asked = [Role::Query, Role::Messages].into_iter();
    let mut inputs: Map<_, _> =
        asked.filter_map(|role| Some((role.name().to_owned(), bounded(row.role(role)?)))).collect();
    if inputs.is_empty() {
        let has_role = |name: &String| summary.data.roles.values().any(|column| column == name);
        let others = summary.data.columns.iter().filter(|name| !has_role(name));
        inputs.extend(others.filter_map(|name| Some((name.clone(), bounded(row.get(name)?)))));
    }
    inputs.insert("id".into(), row_id.into());
    inputs.into()
}

fn bounded(cell: &Cell) -> Json {
    match cell.as_str().char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => {
            format!("{}... [cut; see eval_results.jsonl]", &cell.as_str()[..end]).into()
        }
        None => cell.to_json(),
    }
}

fn assessments(summary: &Summary, row: &Row) -> Vec<Assessment> {
    let cells: HashMap<_, _> = row.columns().collect();
    let cell = |name: &str| cells.get(name).copied().flatten();
    let text =
        |name: String| cell(&name).map(|cell| cell.as_str().chars().take(LONGEST_TEXT).collect());
    let names = names::without_dots(summary.metrics.keys().map(String::as_str));
    let scores = summary.metrics.iter().zip(names).filter(|((_, metric), _)| !metric.is_detail);
    let assess = |((column, metric), name): ((&String, &MetricSummary), String)| {
        let value = match cell(column).map(bounded) {
            Some(value) => Ok(value),
            None => Err(text(format!("{column}_error"))?),
        };
        let assessor = if metric.is_judged { Assessor::Judge } else { Assessor::Code };
        Some(Assessment {
            key: format!("score:{column}"),
            name,
            value,
            reason: text(format!("{column}_reason")),
            by: assessor("evalpipe".into()),
            at: summary.ended.unwrap_or(summary.started),
            overrides: None,
        })
    };
    scores.filter_map(assess).collect()
}
