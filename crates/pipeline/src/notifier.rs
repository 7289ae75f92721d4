//! What the end of a run has to announce.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use evalpipe_config::Pipeline;
use evalpipe_core::{Env, Error, Progress, Result, StableHash};
use evalpipe_notify::{Board, Condition, Finding, Kind, Notice, Webhooks};
use evalpipe_report::Report;
use evalpipe_report::view::ChangeView;
use evalpipe_store::{GateOutcome, GateResult, Saved, Status, Store, Summary};
use evalpipe_tracker::Tracker;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

/// A tracking server that is down must not hold back the news of it for long.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);
const OUTAGE: Condition = Condition::Outage(None);

/// Announces how a run ended. It is made before the run, so that a failure to start is announced too.
pub(crate) struct Notifier {
    pub experiment: String,
    pub webhooks: Webhooks,
    pub tracker: Option<Tracker>,
    pub env: Env,
    /// Where git is asked for the branch.
    pub folder: PathBuf,
    pub is_scheduled: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    board: Board,
    changed: Option<Timestamp>,
}

impl Notifier {
    /// `None` when there is nobody to tell.
    pub fn new(pipeline: &Pipeline, is_scheduled: bool) -> Option<Notifier> {
        let Pipeline { config, env, folder, tracker, .. } = pipeline;
        config.notify.given().next()?;
        Some(Notifier {
            experiment: pipeline.experiment(),
            webhooks: Webhooks::new(&config.notify, env),
            tracker: tracker.clone(),
            env: env.clone(),
            folder: folder.clone(),
            is_scheduled,
        })
    }

    pub async fn announce(&self, result: &Result<Report>, progress: &Progress) {
        match result {
            Err(Error::Stopped(_)) => return,
            // Whoever is editing the file sees its mistakes at once.
            Err(Error::Pipeline(_)) if !self.is_scheduled => return,
            _ => {}
        }
        if let Ok(Err(error)) = progress.unless_stopped(announce(self, result)).await {
            tracing::warn!("cannot keep track of notifications: {error}");
        }
    }
}

async fn announce(notifier: &Notifier, result: &Result<Report>) -> Result<()> {
    let Notifier { experiment, webhooks, tracker, env, folder, .. } = notifier;
    // Shards may be merged away from the checkout that they were made in.
    let of_run = result.iter().find_map(|report| report.runs.first()?.origin.git.clone());
    let git = of_run.or_else(|| evalpipe_why::git::inspect(folder, env));
    // Each branch has its own conditions, so a pull request neither ends nor hides the nightly's.
    let branch = git.and_then(|git| git.branch.filter(|name| *name != git.default_branch));
    let identity = (experiment, &branch);
    // A store that cannot be used is itself news, so nothing before the delivery may end this.
    let saved = Store::here(env)
        .map_err(Error::from)
        .and_then(|store| Saved::new(&store, "notices", &identity));
    let mut memory: Memory = saved.iter().find_map(|saved| saved.load().ok()).unwrap_or_default();

    let key = format!("announced.{}", StableHash::of_json(&identity).hex(16));
    let mut server = tracker.as_ref();
    let mut shared = Memory::default();
    if let Some(tracker) = server {
        match timeout(SERVER_PATIENCE, tracker.note(experiment, &key)).await {
            Ok(Ok(note)) => {
                shared = note.and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default()
            }
            _ => server = None,
        }
    }
    if shared.changed > memory.changed {
        (memory.board.open, memory.changed) = (shared.board.open, shared.changed);
    }

    let (before, blank) = (memory.board.open.clone(), Notice::new(Kind::Outage, experiment));
    for notice in news(&mut memory.board.open, result, &Notice { branch, ..blank }) {
        memory.board.post(Notice { id: evalpipe_store::new_id(), ..notice });
    }
    if memory.board.open != before {
        memory.changed = Some(Timestamp::now());
    }
    if let Ok(saved) = &saved {
        // The save at the end reports any failure.
        let _ = saved.save(&memory);
    }
    webhooks.deliver(&mut memory.board).await;

    // The server learns only of what was delivered, so a job that loses its store says the rest again.
    let is_news = memory.board.waiting.is_empty() && memory.changed > shared.changed;
    if let Some(tracker) = server.filter(|_| is_news) {
        let note = serde_json::to_string(&memory).unwrap_or_default();
        // The store has it too.
        let _ = timeout(SERVER_PATIENCE, tracker.set_note(experiment, &key, &note)).await;
    }
    saved?.save(&memory)
}

/// Brings the open conditions up to date, and gives a notice for each kind of change.
fn news(open: &mut BTreeSet<Condition>, result: &Result<Report>, blank: &Notice) -> Vec<Notice> {
    let report = match result {
        Ok(report) => report,
        Err(error) => {
            let notice = Notice { notes: vec![error.to_string()], ..blank.clone() };
            return open.insert(OUTAGE).then_some(notice).into_iter().collect();
        }
    };
    let notice = |event, run: &Summary, metrics, notes| Notice {
        event,
        run: Some(run.id.clone()),
        url: run.tracking.as_ref().map(|tracking| tracking.url.clone()),
        metrics,
        notes,
        ..blank.clone()
    };
    let with = |run: &Summary, outcome| -> Vec<_> {
        let gates = run.gates.iter().filter(|gate| gate.outcome == outcome);
        gates.map(|gate| finding(run, gate)).collect()
    };
    let is_out = |run: &&Summary| {
        run.status == Status::Incomplete || !with(run, GateOutcome::Undecided).is_empty()
    };
    let (mut notices, mut back) = (Vec::new(), Vec::new());
    match report.runs.iter().find(is_out) {
        Some(run) if open.insert(OUTAGE) => {
            // Where a cause is known, the gates that it left undecided add nothing.
            let gates = run.problems.is_empty().then(|| with(run, GateOutcome::Undecided));
            notices.push(notice(Kind::Outage, run, gates.unwrap_or_default(), causes(run)))
        }
        None if open.remove(&OUTAGE) => back.push("the outage is over".to_owned()),
        _ => {}
    }
    for run in &report.runs {
        let condition = |metric: &str| Condition::Regression {
            variant: run.variant.clone(),
            metric: metric.into(),
        };
        let mut mended = Vec::new();
        // Part of the data, or of a run, cannot show that a regression is over.
        for gate in run.gates.iter().filter(|_| run.data.is_whole && run.status == Status::Finished)
        {
            let mut alike = run.gates.iter().filter(|other| other.metric == gate.metric);
            if alike.all(|other| other.outcome == GateOutcome::Passed)
                && open.remove(&condition(&gate.metric))
            {
                mended.push(finding(run, gate));
            }
        }
        let failed = with(run, GateOutcome::Failed);
        let known = open.len();
        open.extend(failed.iter().map(|finding| condition(&finding.metric)));
        if !mended.is_empty() || !back.is_empty() {
            let mut notes = std::mem::take(&mut back);
            notes.extend(failed.iter().map(|finding| format!("{} is failing", finding.metric)));
            notices.push(notice(Kind::Recovery, run, mended, notes));
        }
        if open.len() > known {
            let changes = run.comparison.iter().flat_map(|comparison| &comparison.changes);
            notices.push(Notice {
                why: report
                    .why
                    .iter()
                    .find(|found| found.run == run.id)
                    .map(|found| found.answer.clone()),
                changes: changes.flat_map(|change| ChangeView::new(change).in_brief()).collect(),
                ..notice(Kind::Regression, run, failed, run.notes.clone())
            });
        }
    }
    notices
}

fn causes(run: &Summary) -> Vec<String> {
    let example = run.metrics.values().find_map(|metric| metric.first_error.as_ref());
    let example = example.filter(|error| !run.problems.iter().any(|cause| error.contains(cause)));
    run.problems
        .iter()
        .cloned()
        .chain(example.map(|error| format!("first error: {error}")))
        .collect()
}

fn finding(run: &Summary, gate: &GateResult) -> Finding {
    let difference = run.comparison.as_ref().and_then(|all| all.metrics.get(&gate.metric));
    Finding {
        metric: gate.metric.clone(),
        variant: run.variant.clone(),
        delta: difference.map(|difference| difference.delta),
        ci: difference.and_then(|difference| difference.ci),
        reason: format!("{} [{}]", gate.reason, gate.rule),
    }
}
