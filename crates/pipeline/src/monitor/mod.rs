//! The `monitor` command: read what is new, score it, and commit all that follows in one checkpoint.

mod alerts;
mod checkpoint;
mod coverage;
mod export;
mod found;
mod logs;
mod mark;
mod outlets;
mod rare;
mod scorer;
mod settings;
mod step;
mod tally;
mod traces;
mod track;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use evalpipe_stats::DriftStatus;
use evalpipe_store::Tracking;
use indexmap::IndexMap;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use self::alerts::{Alerts, SKIPPED_HINT, UNFILTERED};
pub use self::checkpoint::Totals;
use self::checkpoint::{Checkpoint, open_to_append};
use self::export::Export;
use self::logs::Logs;
use self::outlets::Outlets;
use self::scorer::Scorer;
use self::settings::{Followed, Settings};
pub use self::tally::{Counts, Figures, Window};
use self::traces::Traces;
use crate::notify::{Condition, Webhooks};
use crate::saved::Saved;
use crate::{Ending, Error, Pipeline, Result, Watch};

/// The pause after an outage doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(60);
const CLOSING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct MonitorOptions {
    /// In place of the pipeline's log, and relative to the working directory, as `export` is.
    pub data: Option<String>,
    pub experiment: Option<String>,
    pub export: Option<PathBuf>,
    /// Ends when there is nothing new.
    pub once: bool,
    pub new_reference: bool,
}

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

/// A line of a log, or a trace as one.
struct Line {
    /// The file, or the trace's id.
    source: Arc<str>,
    number: Option<u64>,
    /// Or why it has none.
    text: Result<String, String>,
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
    watch: &'a Watch,
}

impl Line {
    fn place(&self) -> String {
        match self.number {
            Some(number) => format!("{}, line {number}", self.source),
            None => format!("trace {}", self.source),
        }
    }
}

impl Standing {
    pub fn ending(&self) -> Ending {
        if self.has_alarmed
            || self.metrics.values().any(|figures| figures.drift == Some(DriftStatus::StillDrifted))
        {
            Ending::GateFailed
        } else if !self.problems.is_empty() {
            Ending::Incomplete
        } else if self.tracking_error.is_some() {
            Ending::NotTracked
        } else {
            Ending::Success
        }
    }
}

/// Follows the source until `watch` is stopped, or with `once` until there is nothing new. Each
/// window goes to `each` once it is saved. Needs a multi-threaded runtime, as [`crate::run`] does.
pub async fn monitor(
    pipeline: Pipeline,
    options: &MonitorOptions,
    watch: &Watch,
    mut each: impl FnMut(&Window),
) -> Result<Standing> {
    let (mut monitor, _lock) = Monitor::open(pipeline, options, watch).await?;
    let result = monitor.follow(options.once, &mut each).await;
    monitor.state.commit(&monitor.saved)?;
    let _a_stop_should_be_quick = timeout(CLOSING, monitor.outlets.close()).await;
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
    watch: &Watch,
) -> Result<(Scorer, Feed)> {
    let scorer = Scorer::new(pipeline, settings, state.spent, watch).await?;
    let (project, metrics) = (&scorer.plan.project, &scorer.plan.metrics);
    if let Some(file) = &settings.export {
        if !export::can_tell_low(metrics) {
            let remedy = "to export low-scoring rows, give a metric a `threshold`";
            return Err(Error::Input(remedy.to_owned()));
        }
        open_to_append(file).map_err(evalpipe_store::Error::writing(file))?;
    }
    let feed = match &settings.followed {
        Followed::Traces(name) => Feed::Traces(Traces::new(project.server()?.clone(), name)),
        Followed::Logs(path) => {
            let logs = Logs::new(
                path,
                &settings.folder,
                settings.export.as_deref(),
                project.store.scratch()?,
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
        watch: &'a Watch,
    ) -> Result<(Monitor<'a>, std::fs::File)> {
        let (settings, experiment) = (Settings::new(&pipeline, options)?, pipeline.experiment());
        let store = crate::Project::new(pipeline.env.clone(), None)?.store;
        let saved = Saved::new(&store, "monitors", &(&experiment, &settings.followed))?;
        let lock = saved.lock(&format!("the monitor of `{}`", settings.followed.name()))?;
        let mut state: Checkpoint = saved.load()?;
        state.commit(&saved)?;

        let webhooks = Webhooks::of(&pipeline);
        let (scorer, feed) = match prepare(&pipeline, &settings, &state, options, watch).await {
            Ok(prepared) => prepared,
            // Nobody is watching a monitor that has run before.
            Err(error) if state.totals.read > 0 && !matches!(error, Error::Stopped(_)) => {
                Alerts { state: &mut state, experiment: &experiment }.stalled(&error);
                watch.unless_stopped(webhooks.deliver(&mut state.board)).await?;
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
        let outlets = Outlets::new(history, scorer.plan.project.tracker.clone(), names, webhooks);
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
            watch,
        };
        Ok((monitor, lock))
    }

    async fn follow(&mut self, once: bool, each: &mut impl FnMut(&Window)) -> Result<()> {
        let (watch, mut pause) = (self.watch, FIRST_PAUSE);
        loop {
            let result = self.step(each).await;
            watch.check()?;
            if let Err(error) = &result {
                self.scorer = None;
                self.alerts().stalled(error);
            }
            if watch.unless_stopped(self.outlets.flush(&mut self.state)).await? {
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
                watch.unless_stopped(sleep(wait)).await?;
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
            let rows =
                crate::count((totals.over_budget - self.at_start.over_budget) as usize, "row");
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
