//! Copying labels to the tracking server, as human assessments. It may be repeated or cut short.

use std::collections::{HashMap, HashSet};

use evalpipe_core::Result;
use evalpipe_store::{Form, Label, Labels, Reference, Run, Scope, Target};
use evalpipe_tracker::{Assessment, Assessor, Tracker};
use indexmap::IndexMap;
use serde::Serialize;

use crate::Project;

#[derive(Debug, Default, Serialize)]
pub struct SentLabels {
    pub sent: usize,
    /// Why a server that lacks some could not be reached.
    pub error: Option<String>,
    /// The ids of the labels that a server refused.
    pub refused: Vec<String>,
    /// How much feedback names a trace while no server is configured.
    pub waiting: usize,
}

impl Project {
    /// Sends each label to the server that has its run. A label that is refused stays owed.
    /// `except` has the ids of labels to leave for later.
    pub async fn send_labels(&self, except: &HashSet<String>) -> Result<SentLabels> {
        let mut report = SentLabels::default();
        if !self.store.has_labels() {
            return Ok(report);
        }
        let labels = self.store.labels()?;
        let mut by_run = IndexMap::<_, HashSet<_>>::new();
        for label in labels.unsent()? {
            by_run.entry(label.run).or_default().insert(label.id);
        }
        for (run, unsent) in by_run {
            let is_of_traces = run.is_none();
            let (run, server) = match run {
                None => (None, self.tracker.clone()),
                Some(id) => {
                    let reference = Reference { target: Target::Id(id), variant: None };
                    let found = self.store.resolve(&reference, Scope::default());
                    let run =
                        found.into_iter().flatten().find(|run| run.summary.tracking.is_some());
                    let settings = run.as_ref().and_then(evalpipe_tracker::claimed);
                    let server = settings.map(|setting| super::tracker(&setting, &self.env));
                    (run, server.transpose()?.flatten())
                }
            };
            if let Some(server) = server {
                send(&server, run.as_ref(), &labels, &unsent, except, &mut report).await?;
            } else if is_of_traces {
                report.waiting += unsent.len();
            }
        }
        Ok(report)
    }
}

async fn send(
    server: &Tracker,
    run: Option<&Run>,
    labels: &Labels,
    unsent: &HashSet<String>,
    except: &HashSet<String>,
    report: &mut SentLabels,
) -> Result<()> {
    let history = labels.history(run.map(|run| run.summary.id.as_str()))?;
    let (mut latest, mut refused) = (HashMap::new(), HashSet::new());
    for label in &history {
        let earlier = latest.insert(label.subject(), label);
        if except.contains(&label.id) && unsent.contains(&label.id) {
            refused.insert(label.subject());
        }
        // A correction cannot arrive before what it corrects.
        if !unsent.contains(&label.id) || refused.contains(&label.subject()) {
            continue;
        }
        let assessment = assessment(label, earlier);
        let answer = match run {
            Some(run) => server.assess_row(run, &label.row, &assessment).await,
            None => server.assess(&label.row, &assessment).await,
        };
        match answer {
            Ok(()) => {
                labels.mark_sent(label)?;
                report.sent += 1;
            }
            Err(error) if error.is_unreachable() => {
                report.error = Some(error.to_string());
                break;
            }
            Err(error) => {
                if report.refused.is_empty() {
                    tracing::warn!("the tracking server did not take a label: {error}");
                }
                refused.insert(label.subject());
                report.refused.push(label.id.clone());
            }
        }
    }
    Ok(())
}

fn assessment(label: &Label, earlier: Option<&Label>) -> Assessment {
    let key = |label: &Label| format!("label:{}", label.id);
    let is_thumbs = label.form == Form::Thumbs;
    Assessment {
        key: key(label),
        name: label.name.clone(),
        value: Ok(if is_thumbs { (label.value > 0.0).into() } else { label.value.into() }),
        reason: label.comment.clone(),
        by: Assessor::Human(label.reviewer.clone()),
        at: label.at,
        overrides: earlier.map(key),
    }
}
