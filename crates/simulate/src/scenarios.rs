//! Who talks to the application, and about what.

use evalpipe_config::{MOST_SIMULATED_ROWS, SimulateConfig};
use evalpipe_core::{Result, Role};
use evalpipe_ingest::UniqueIds;
use serde_json::json;

use crate::conversation::{Conversations, Scenario};
use crate::entries::{Entry, List, Reader};
use crate::rows::{columns, id_for};
use crate::session::Builtin;

const USER: Builtin = ("user.prompty", include_str!("../prompts/user.prompty"));

const PERSONAS: List = List { key: "personas", names: &["persona", "description", "text"] };
const TASKS: List = List { key: "tasks", names: &["task", "goal", "description", "text"] };
const STARTERS: List =
    List { key: "starters", names: &["starter", "query", "question", "input", "text"] };

/// Tasks and starters pair up in order, and each pair meets each persona.
pub(crate) fn read(config: &SimulateConfig, reader: &mut Reader) -> Result<Conversations> {
    let personas = reader.entries(PERSONAS, config.personas.as_ref())?;
    let tasks = reader.entries(TASKS, config.tasks.as_ref())?;
    let starters = reader.entries(STARTERS, config.starters.as_ref())?;
    let topics = tasks.len().max(starters.len());
    let count = config.count.unwrap_or(topics.saturating_mul(personas.len().max(1)));
    if count > MOST_SIMULATED_ROWS {
        let message = format!("that makes {count} conversations. Choose fewer with `count`");
        return Err(reader.mistake("personas", message));
    }
    let (mut ids, mut scenarios) = (UniqueIds::default(), reader.list_writer()?);
    let mut has_all_openings = true;
    for number in 0..count {
        let (topic, lap) = (number % topics, number / topics);
        let mut all = Entry::default();
        // Personas move on with the topics, so that even a few conversations meet many of them.
        let picked = [personas.cycled(topic + lap)?, tasks.cycled(topic)?, starters.cycled(topic)?];
        let [persona, task, starter] = picked.map(|entry| {
            let entry = entry?;
            all.columns.extend(entry.columns);
            Some(entry.text)
        });
        let [persona, task, starter] = [("persona", persona), ("task", task), ("starter", starter)]
            .map(|(name, listed)| all.take(&[name]).or(listed));
        let given = all.take(Role::Id.names());
        let id = ids.claim(&given.unwrap_or_else(|| id_for(&(&persona, &task, &starter))));
        let brief = json!({"persona": persona, "task": task});
        let mut fields = columns(brief.clone());
        fields.extend(all.columns);
        has_all_openings &= starter.is_some();
        scenarios.push(&Scenario::new(id, brief, starter, fields))?;
    }
    Ok(Conversations::new(config, USER, scenarios.finish()?, has_all_openings))
}
