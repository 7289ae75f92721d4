//! A monitor's loop: read what is new, score it, and commit all that follows in one checkpoint.

mod step;

use std::path::PathBuf;
use std::time::Duration;

use evalpipe_config::Pipeline;
use evalpipe_core::{Error, ExitCode, Progress, Result};
use evalpipe_notify::{Condition, Webhooks};
use evalpipe_stats::DriftStatus;
use evalpipe_store::{Saved, Store, Tracking};
use indexmap::IndexMap;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::alerts::{Alerts, SKIPPED_HINT, UNFILTERED};
use crate::checkpoint::{Checkpoint, Totals, open_to_append};
use crate::export::Export;
use crate::logs::Logs;
use crate::otlp::{self, Listener};
use crate::outlets::Outlets;
use crate::scorer::Scorer;
use crate::settings::{Followed, MonitorOptions, Settings};
use crate::tally::{Figures, Window};
use crate::traces::Traces;
use crate::{coverage, export};

/// The pause after an outage doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(60);
const CLOSING: Duration = Duration::from_secs(2);

/// Where a monitor stands. Its figures are since it first ran.
#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub totals: Totals,
    pub windows: u64,
    pub metrics: IndexMap<String, Figures>,
    /// Whether this process raised an alarm, even if it is over.
    pub has_alarmed: bool,
    /// Why some rows have no scores.
    pub problems: Vec<String>,
    /// The file that has every window.
    pub history: PathBuf,
    pub tracking: Option<Tracking>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracking_error: Option<String>,
}

enum Feed {
    Logs(Logs),
    Traces(Traces),
}

struct Monitor<'a> {
    pipeline: Pipeline,
    experiment: String,
    settings: Settings,
    feed: Feed,
    export: Option<Export>,
    /// `None` when the next step must plan afresh.
    scorer: Option<Scorer>,
    state: Checkpoint,
    saved: Saved,
    outlets: Outlets,
    /// When this process began.
    at_start: Totals,
    is_budget_spent: bool,
    /// The logs whose unread rows this process found to be gone.
    missed: Vec<String>,
    /// Whether this process raised an alarm, and which metrics it found to be out, even if that is over.
    has_alarmed: bool,
    were_out: Vec<String>,
    progress: &'a Progress,
}

impl Standing {
    pub fn exit_code(&self) -> ExitCode {
        if self.has_alarmed
            || self.metrics.values().any(|figures| figures.drift == Some(DriftStatus::StillDrifted))
        {
            ExitCode::GateFailed
        } else if !self.problems.is_empty() {
            ExitCode::Incomplete
        } else if self.tracking_error.is_some() {
            ExitCode::NotTracked
        } else {
            ExitCode::Success
        }
    }
}

/// Follows the source until `progress` is stopped, or with `once` until there is nothing new. Each
/// window goes to `each` once it is saved. Needs a multi-threaded runtime, as [`crate::run`] does.
pub async fn monitor(
    pipeline: Pipeline,
    options: &MonitorOptions,
    progress: &Progress,
    mut each: impl FnMut(&Window),
) -> Result<Standing> {
    let (mut monitor, _lock) = Monitor::open(pipeline, options, progress).await?;
    let listener = match options.otlp {
        Some(address) => {
            Some(Listener::start(address, &monitor.settings.folder, &monitor.pipeline.env).await?)
        }
        None => None,
    };
    let result = monitor.follow(options.once, &mut each).await;
    drop(listener);
    monitor.state.commit(&monitor.saved)?;
    // A stop must be quick, even if a server is slow.
    let _ = timeout(CLOSING, monitor.outlets.close()).await;
    match result {
        Ok(()) | Err(Error::Stopped(_)) => Ok(monitor.standing()),
        Err(error) => Err(error),
    }
}

/// Plans the metrics, and finds what they are to score.
async fn prepare(
    pipeline: &Pipeline,
    settings: &Settings,
    state: &Checkpoint,
    options: &MonitorOptions,
    progress: &Progress,
) -> Result<(Scorer, Feed)> {
    let scorer = Scorer::new(pipeline, settings, state.spent, progress).await?;
    let metrics = &scorer.plan.metrics;
    if let Some(file) = &settings.export {
        if !export::can_tell_low(metrics) {
            let remedy = "to export low-scoring rows, give a metric a `threshold`";
            return Err(Error::Input(remedy.to_owned()));
        }
        open_to_append(file).map_err(evalpipe_store::Error::writing(file))?;
    }
    let feed = match &settings.followed {
        Followed::Traces(name) => Feed::Traces(Traces::new(
            evalpipe_tracker::required(pipeline.tracker.as_ref())?.clone(),
            name,
        )),
        Followed::Otlp => Feed::Logs(Logs::new(
            otlp::LOGS,
            &settings.folder,
            None,
            scorer.plan.executor.store.scratch()?,
        )?),
        Followed::Logs(path) => {
            let logs = Logs::new(
                path,
                &settings.folder,
                settings.export.as_deref(),
                scorer.plan.executor.store.scratch()?,
            )?;
            match logs.check(&state.cursor.logs) {
                Err(error) if !options.once => tracing::warn!("waiting for the log. {error}"),
                checked => checked?,
            }
            Feed::Logs(logs)
        }
    };
    Ok((scorer, feed))
}

impl<'a> Monitor<'a> {
    async fn open(
        pipeline: Pipeline,
        options: &MonitorOptions,
        progress: &'a Progress,
    ) -> Result<(Monitor<'a>, std::fs::File)> {
        let (mut settings, experiment) =
            (Settings::new(&pipeline, options)?, pipeline.experiment());
        let store = Store::here(&pipeline.env)?;
        let saved = Saved::new(&store, "monitors", &(&experiment, &settings.followed))?;
        let lock = saved.lock(&format!("the monitor of `{}`", settings.followed.name()))?;
        if options.otlp.is_some() {
            settings.folder = saved.path.with_extension("traces");
        }
        let mut state: Checkpoint = saved.load()?;
        state.commit(&saved)?;

        let webhooks = Webhooks::new(&pipeline.config.notify, &pipeline.env);
        let (scorer, feed) = match prepare(&pipeline, &settings, &state, options, progress).await {
            Ok(prepared) => prepared,
            // Nobody is watching a monitor that has run before.
            Err(error) if state.totals.read > 0 && !matches!(error, Error::Stopped(_)) => {
                Alerts { state: &mut state, experiment: &experiment }.stalled(&error);
                progress.unless_stopped(webhooks.deliver(&mut state.board)).await?;
                return state.commit(&saved).and(Err(error));
            }
            Err(error) => return Err(error),
        };
        state.tally.fit_to(&scorer.plan.metrics);
        if options.new_reference {
            state.tally.reset_references();
        }
        Alerts { state: &mut state, experiment: &experiment }.forget_stale();
        let names = (experiment.clone(), format!("monitor {}", settings.followed.name()));
        let history = saved.path.with_extension("windows.jsonl");
        let outlets = Outlets::new(history, pipeline.tracker.clone(), names, webhooks);
        let (scorer, at_start, is_budget_spent) = (Some(scorer), state.totals, false);
        let columns = &pipeline.config.data.columns;
        let monitor = Monitor {
            export: settings.export.as_ref().map(|file| Export::new(file, columns)),
            missed: Vec::new(),
            has_alarmed: false,
            were_out: Vec::new(),
            pipeline,
            experiment,
            settings,
            feed,
            scorer,
            state,
            saved,
            outlets,
            at_start,
            is_budget_spent,
            progress,
        };
        Ok((monitor, lock))
    }

    async fn follow(&mut self, once: bool, each: &mut impl FnMut(&Window)) -> Result<()> {
        let (progress, mut pause) = (self.progress, FIRST_PAUSE);
        loop {
            let result = self.step(each).await;
            progress.check()?;
            if let Err(error) = &result {
                self.scorer = None;
                self.alerts().stalled(error);
            }
            if progress.unless_stopped(self.outlets.flush(&mut self.state)).await? {
                self.state.commit(&self.saved)?;
            }
            let wait = match result {
                Ok(false) if once => return Ok(()),
                Ok(has_more) => {
                    pause = FIRST_PAUSE;
                    (!has_more).then_some(self.settings.poll)
                }
                Err(error) if once || matches!(error, Error::Internal(_)) => return Err(error),
                Err(error) => {
                    tracing::debug!("trying again in {pause:?}: {error}");
                    Some(pause).inspect(|_| pause = (pause * 2).min(LAST_PAUSE))
                }
            };
            if let Some(wait) = wait {
                progress.unless_stopped(sleep(wait)).await?;
            }
        }
    }

    fn alerts(&mut self) -> Alerts<'_> {
        Alerts { state: &mut self.state, experiment: &self.experiment }
    }

    fn standing(&self) -> Standing {
        let Checkpoint { tally, totals, board, tracking, .. } = &self.state;
        let (metrics, mut problems) = (tally.totals(), self.missed.clone());
        for (name, figures) in &metrics {
            let is_out = match tally.windows {
                0 if figures.counts.n == 0 => {
                    figures.counts.errors + figures.counts.skipped > totals.over_budget
                }
                0 => coverage::is_failing(figures.counts, false),
                _ => {
                    self.were_out.contains(name)
                        || board.open.contains(&Condition::Outage(Some(name.clone())))
                }
            };
            problems.extend(is_out.then(|| match &figures.last_error {
                Some(cause) if figures.counts.errors > 0 => {
                    format!("`{name}` fails on too many rows: {cause}")
                }
                _ => format!("`{name}` skips too many rows. {SKIPPED_HINT}"),
            }));
        }
        if totals.over_budget > self.at_start.over_budget {
            let rows = evalpipe_core::count(
                (totals.over_budget - self.at_start.over_budget) as usize,
                "row",
            );
            problems.push(format!("the budget was spent, so judges skipped {rows}"));
        }
        problems.extend(board.open.contains(&Condition::Unfiltered).then(|| UNFILTERED.to_owned()));
        if totals.malformed > 0 && totals.malformed == totals.read {
            problems
                .push("every line is malformed. A log must have one JSON object a line".to_owned());
        }
        Standing {
            totals: *totals,
            has_alarmed: self.has_alarmed,
            windows: tally.windows,
            history: self.outlets.history.clone(),
            tracking: tracking.clone(),
            tracking_error: self.outlets.tracking_error.clone(),
            metrics,
            problems,
        }
    }
}
