//! The review queues and labels that belong to a run's responses.

use std::collections::HashMap;

use evalpipe_core::Result;
use evalpipe_store::{Form, Label, Queue, RESPONSES_SETTING, Run, Store, Summary};
use indexmap::IndexMap;

/// What people have said of some responses, in every run that has them through `--responses`.
#[derive(Clone, Default)]
pub struct Reviews {
    /// Oldest first, end users' feedback included. A reviewer has their name as they first typed it.
    pub history: Vec<Label>,
    /// Newest first.
    pub queues: Vec<Queue>,
}

impl Reviews {
    pub fn of(store: &Store, run: &Summary) -> Result<Reviews> {
        if !store.has_labels() {
            return Ok(Reviews::default());
        }
        let (labels, listed) = (store.labels()?, store.groups()?.concat());
        let source = |id: &String| {
            let run = Run::open(&listed.iter().find(|entry| entry.id == *id)?.folder).ok()?;
            run.summary.origin.settings.get(RESPONSES_SETTING).cloned()
        };
        let first = |id: &String| std::iter::successors(Some(id.clone()), source).last();
        let responses_of = first(run.origin.settings.get(RESPONSES_SETTING).unwrap_or(&run.id));
        let has_responses = |id: &String| *id == run.id || first(id) == responses_of;

        let mut history = Vec::new();
        for id in labels.runs()?.iter().filter(|id| has_responses(id)) {
            history.extend(labels.history(Some(id))?);
        }
        history.sort_by_key(|label| label.at);
        let mut names = HashMap::new();
        for label in history.iter_mut().filter(|label| label.queue.is_some()) {
            let first = names.entry(Label::reviewer_key(&label.reviewer));
            label.reviewer = first.or_insert_with(|| label.reviewer.clone()).clone();
        }
        let mut queues = labels.queues()?;
        queues.retain(|queue| has_responses(&queue.run));
        Ok(Reviews { history, queues })
    }

    /// One queue alone.
    pub fn only(&self, queue: &str) -> Reviews {
        let history = self.history.iter().filter(|label| label.queue.as_deref() == Some(queue));
        let queues = self.queues.iter().filter(|other| other.id == queue);
        Reviews { history: history.cloned().collect(), queues: queues.cloned().collect() }
    }

    /// Each reviewer's latest label in each queue for the metric, with that queue.
    pub(super) fn current(&self, metric: &str) -> Vec<(&Label, &Queue)> {
        let mut current = Label::current(&self.history);
        current.retain(|label| label.name == metric);
        current.sort_by_key(|label| label.at);
        let queue_of = |label: &Label| {
            self.queues.iter().find(|queue| label.queue.as_ref() == Some(&queue.id))
        };
        current.into_iter().filter_map(|label| Some((label, queue_of(label)?))).collect()
    }
}

/// One label for each reviewer and row. Of several, a blind one counts before one that was not, a
/// rating before a thumb, and then the latest.
pub(super) fn counted<'a>(current: &[(&'a Label, &'a Queue)]) -> Vec<(&'a Label, &'a Queue)> {
    let merit = |(_, queue): &(&Label, &Queue)| (queue.is_blind, queue.form != Form::Thumbs);
    let mut best = IndexMap::new();
    for &given in current {
        let held = best.entry((&given.0.reviewer, &given.0.row)).or_insert(given);
        if merit(&given) >= merit(held) {
            *held = given;
        }
    }
    best.into_values().collect()
}
