//! Reading a summary of store format 1, which has only words where later formats have types.
//!
//! Its files are never rewritten, so there is no migration that could be cut short.

use serde_json::{Value as Json, json};

use crate::{ChangeKind, GateKind, Shortfall, Summary};

impl Summary {
    /// Its JSON as the run's own format spells it, from which a tracking server's revision is made.
    pub fn in_own_format(&self) -> Json {
        let mut json = json!(self);
        if self.format == 1 {
            let drop_key = |value: &mut Json, key: &str| {
                value.as_object_mut().map(|object| object.shift_remove(key))
            };
            drop_key(&mut json, "shortfall");
            for list in ["/gates", "/comparison/changes"] {
                for item in
                    json.pointer_mut(list).and_then(Json::as_array_mut).into_iter().flatten()
                {
                    drop_key(item, "kind");
                }
            }
        }
        json
    }
}

pub(crate) fn upgrade(summary: &mut Summary) {
    for gate in &mut summary.gates {
        gate.kind = match gate.rule.split(' ').next() {
            Some("max_drop") => GateKind::MaxDrop,
            Some("max") => GateKind::Max,
            _ => GateKind::Min,
        };
    }
    for change in summary.comparison.iter_mut().flat_map(|comparison| &mut comparison.changes) {
        change.kind = match change.what.as_str() {
            "prompt" => ChangeKind::Prompt,
            "data" => ChangeKind::Data,
            "commit" => ChangeKind::Commit,
            "queries or references" => ChangeKind::References,
            what if what.starts_with("model behind ") => ChangeKind::ServedModel,
            what if what.starts_with("metric ") => ChangeKind::Metric,
            _ => ChangeKind::Setting,
        };
    }
    let is_error_rate =
        |problem: &String| problem.starts_with('`') && problem.contains(" (max_error_rate = ");
    if !summary.problems.is_empty() {
        let has_only_errors = summary.problems.iter().all(is_error_rate);
        summary.shortfall =
            Some(if has_only_errors { Shortfall::RowErrors } else { Shortfall::Halted });
    }
}
