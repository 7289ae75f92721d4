//! What a monitor sends the tracking server: its windows as steps, and scores to their traces.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use evalpipe_core::{Outcome, Result};
use evalpipe_engine::{Metric, PaidMetric};
use evalpipe_tracker::{Assessment, Assessor, Series, Step, Tracker};
use futures::{StreamExt, stream};
use jiff::Timestamp;

use crate::line::Line;
use crate::tally::{Tally, Window};

const WINDOWS_AT_ONCE: usize = 200;
const ASSESSMENTS_AT_ONCE: usize = 4;

/// Sends the history from byte `tracked` on, and moves that along. A repeat adds nothing.
pub(crate) async fn send_windows(series: &Series, history: &Path, tracked: &mut u64) -> Result<()> {
    let mut file = BufReader::new(File::open(history)?);
    file.seek(SeekFrom::Start(*tracked))?;
    let mut lines = file.split(b'\n');
    loop {
        let lines = lines.by_ref().take(WINDOWS_AT_ONCE).collect::<Result<Vec<_>, _>>()?;
        if lines.is_empty() {
            return Ok(());
        }
        let windows = lines.iter().filter_map(|line| serde_json::from_slice(line).ok());
        series.log(&windows.map(step).collect::<Vec<_>>()).await?;
        *tracked += lines.iter().map(|line| line.len() as u64 + 1).sum::<u64>();
    }
}

fn step(window: Window) -> Step {
    let mut metrics = Vec::new();
    for (name, figures) in window.metrics {
        let errors = figures.counts.error_rate().map(|rate| (format!("{name}/error_rate"), rate));
        metrics.extend(figures.mean.map(|mean| (name, mean)).into_iter().chain(errors));
    }
    Step { number: window.window, at: window.at, metrics }
}

/// `rows` are traces, each with an outcome for each metric. Fails only if the server is down.
pub(crate) async fn assess<'a>(
    server: &Tracker,
    rows: impl Iterator<Item = (&'a Line, &'a [Outcome])>,
    metrics: &[Metric],
    tally: &Tally,
) -> Result<()> {
    let mut all = Vec::new();
    for (line, outcomes) in rows {
        for (metric, outcome) in metrics.iter().zip(outcomes) {
            let mut add = |name: &str, value, reason| {
                let by = match metric.paid() {
                    Some(PaidMetric::Judge(_)) => Assessor::Judge(metric.key.clone()),
                    _ => Assessor::Code(metric.key.clone()),
                };
                let key = format!("monitor {name} {}", metric.description.signature);
                let (name, at) = (name.to_owned(), Timestamp::now());
                all.push((
                    &*line.source,
                    Assessment { key, name, value, reason, by, at, overrides: None },
                ));
            };
            if let Outcome::Failed(cause) = outcome {
                add(&metric.key, Err(cause.clone()), None);
            }
            for score in outcome.scores() {
                if let Some(name) = tally.name_of(metric, score) {
                    add(&name, Ok(serde_json::json!(score.value)), score.reason.clone());
                }
            }
        }
    }
    let sends = all.iter().map(|(trace, assessment)| server.assess(trace, assessment));
    let (mut sends, mut refused) =
        (stream::iter(sends).buffer_unordered(ASSESSMENTS_AT_ONCE), None);
    while let Some(sent) = sends.next().await {
        match sent {
            Err(error) if error.is_unreachable() => return Err(error.into()),
            sent => refused = refused.or(sent.err()),
        }
    }
    // Such as a trace that has been deleted, which waiting would not bring back.
    refused.inspect(|error| tracing::warn!("some scores were not added to their traces: {error}"));
    Ok(())
}
