//! The parent of a group's runs, which a colleague meets first: its name, its decision table and its status.

use evalpipe_core::excerpt;
use evalpipe_store::{Run, Summary};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api::{Pair, RemoteRun};
use crate::artifacts::{Artifacts, Content};
use crate::names::Limits;
use crate::place::first_name;
use crate::record::{fit_pairs, mlflow_status, tag};
use crate::state::Held;
use crate::sync::{end_time, user_tags};
use crate::{Result, Tracker, stable_id};

/// The group's results as Markdown, in its first run's folder and among the parent's artifacts.
pub const DECISION: &str = "decision.md";
/// MLflow shows this tag as the run's description.
const DESCRIPTION: &str = "mlflow.note.content";
/// A digest of the results that were sent.
const DECIDED: &str = "evalpipe.decision";
/// A digest of the description that was sent, so that none is sent over someone's own.
const DESCRIBED: &str = "evalpipe.description";
const LONGEST_NAME: usize = 80;

/// As in `support: short vs long`, or `support: 9 variants by prompt and model`. A note says it best.
fn name(children: &[&Summary]) -> String {
    let first = children[0];
    let variants =
        Vec::from_iter(children.iter().filter_map(|child| child.variant.as_deref())).join(" vs ");
    let subject = first
        .note
        .as_deref()
        .or((variants.chars().count() <= LONGEST_NAME).then_some(variants.as_str()));
    match subject {
        Some(subject) => {
            format!("{}: {}", excerpt(&first.experiment, 40), excerpt(subject, LONGEST_NAME))
        }
        None if first.origin.axes.is_empty() => first_name(first),
        None => format!(
            "{} by {}",
            first_name(first),
            excerpt(&Vec::from_iter(first.origin.axes.keys().cloned()).join(" and "), LONGEST_NAME)
        ),
    }
}

/// The first paragraphs and table rows that fit in a tag.
fn description(text: &str, longest: usize) -> String {
    let rest = format!("\nThe rest is in the artifact `{DECISION}`.");
    if text.len() <= longest {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(longest - rest.len())];
    start[..start.rfind('\n').map_or(0, |end| end + 1)].to_owned() + &rest
}

impl Tracker {
    pub(crate) async fn update_parent(
        &self,
        parent: &mut RemoteRun,
        runs: &[&Run],
        held: &Held,
    ) -> Result<()> {
        let mut children = Vec::from_iter(runs.iter().map(|run| &run.summary));
        children.sort_by_key(|child| child.group.position);
        let (limits, group) = (Limits::of(self.client.server.kind), &children[0].group);
        let is_host = held.state.host_run_id.as_ref() == Some(&parent.info.run_id);

        let mut tags =
            fit_pairs(&user_tags(held), limits.key_length, limits.tag_length, limits.tags / 2).0;
        let decision =
            runs.iter().find_map(|run| std::fs::read_to_string(run.folder.join(DECISION)).ok());
        if let Some(text) =
            decision.filter(|text| parent.tag(DECIDED) != Some(stable_id(&[text]).as_str()))
        {
            Artifacts::of_run(&self.client, &parent.info)?
                .upload(DECISION, &Content::Bytes(text.clone().into()))
                .await?;
            let is_free = parent
                .tag(DESCRIPTION)
                .is_none_or(|held| parent.tag(DESCRIBED) == Some(stable_id(&[held]).as_str()));
            if is_free && tags.iter().all(|given| given.key != DESCRIPTION) {
                let description = description(&text, limits.tag_length);
                tags.extend([
                    Pair::new(DESCRIBED, stable_id(&[&description])),
                    Pair::new(DESCRIPTION, description),
                ]);
            }
            tags.push(Pair::new(DECIDED, stable_id(&[&text])));
        }
        tags.retain(|tag| parent.tag(&tag.key) != Some(&tag.value));
        self.client.set_tags(&parent.info.run_id, tags).await?;
        if is_host {
            return Ok(());
        }

        // A name that someone has changed stays.
        if children.len() == group.size && parent.info.run_name == first_name(children[0]) {
            let request = json!({"run_id": parent.info.run_id, "run_name": name(&children), "status": parent.info.status});
            self.client.post::<IgnoredAny>("runs/update", &request).await?;
        }
        let mut statuses =
            Vec::from_iter(children.iter().map(|child| mlflow_status(child.status).to_owned()));
        if children.len() < group.size {
            let all =
                self.client.runs_tagged(&parent.info.experiment_id, tag::GROUP, &group.id).await?;
            statuses.extend(
                all.into_iter()
                    .filter(|run| run.tag(tag::KIND) == Some("run"))
                    .map(|run| run.info.status),
            );
        }
        let has = |status: &&str| statuses.iter().any(|other| other == status);
        let worst = ["RUNNING", "KILLED", "FAILED"].into_iter().find(has).unwrap_or("FINISHED");
        let end = children.iter().map(|child| end_time(child)).max().unwrap_or_default();
        self.client.set_status(parent, worst, end).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_description_ends_with_a_whole_line() {
        let text = "| é | b |\n".repeat(100);
        let cut = description(&text, 100);
        assert_eq!(cut, "| é | b |\n".repeat(5) + "\nThe rest is in the artifact `decision.md`.");
        assert_eq!(description(&text, 5000), text);
    }
}
