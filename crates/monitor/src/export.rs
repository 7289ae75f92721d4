//! Which rows score low, and their lines in the exported dataset.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use evalpipe_analysis::is_low;
use evalpipe_core::{Cell, Outcome, Role, Row, same_name};
use evalpipe_engine::Metric;
use evalpipe_ingest::{UniqueIds, parse_json_row};
use serde_json::{Map, Value as Json, json};

use crate::found::{Stamp, stamp};
use crate::line::Line;
use crate::tally::Tally;

/// The one key that is added, since a run refuses data that has a column named like a metric.
const KEY: &str = "evalpipe_monitor";

pub(crate) struct Export {
    pub path: PathBuf,
    /// The column or dotted path of the rows' ids.
    id: String,
    /// Whether that is another role too, such as the query, which a new id would spoil.
    is_id_content: bool,
    /// Those in the file, once they have been needed.
    ids: Option<UniqueIds>,
    /// The file as the monitor left it.
    left: Option<Stamp>,
}

impl Export {
    pub fn new(path: &Path, columns: &BTreeMap<Role, String>) -> Export {
        let id = columns.get(&Role::Id).map_or(Role::Id.name(), String::as_str);
        let is_id_content = columns.iter().any(|(role, column)| *role != Role::Id && column == id);
        Export { path: path.to_owned(), id: id.to_owned(), is_id_content, ids: None, left: None }
    }

    /// Call it before a round of additions, since the file may be moved or edited between them.
    pub fn notice_edits(&mut self) {
        if self.left != self.stamp() {
            self.ids = None;
        }
    }

    /// Call it once the additions are made.
    pub fn note_written(&mut self) {
        self.left = self.stamp();
    }

    /// The row as it was logged, with its place and `low` scores added, and an id that is not taken.
    pub fn line(&mut self, line: &Line, low: Map<String, Json>) -> Option<String> {
        let mut about = json!({"from": line.place(), "low": low});
        let mut text = line.text.clone().ok()?;
        if let Some(id) = id_in(&text, &self.id) {
            let ids = self.ids.get_or_insert_with(|| ids_in(&self.path, &self.id));
            let claimed = ids.claim(&id);
            if claimed != id {
                text = with_id(&text, &self.id, &claimed).filter(|_| !self.is_id_content)?;
                about["id"] = id.into();
            }
        }
        let fields = text.trim_end_matches(',').strip_suffix('}')?.trim_end();
        if fields.ends_with('{') || fields.contains(&format!("\"{KEY}\"")) {
            return Some(format!("{fields}}}\n"));
        }
        Some(format!("{fields},\"{KEY}\":{about}}}\n"))
    }

    fn stamp(&self) -> Option<Stamp> {
        self.path.metadata().ok().as_ref().map(stamp)
    }
}

fn id_in(line: &str, path: &str) -> Option<String> {
    let cells = parse_json_row(line.trim_start_matches('\u{feff}')).ok()?;
    let row = Row::new(cells.into_iter().map(|(name, cell)| (name.into(), cell)).collect());
    Some(row.path(path)?.as_str().trim().to_owned()).filter(|id| !id.is_empty())
}

fn ids_in(file: &Path, path: &str) -> UniqueIds {
    let mut ids = UniqueIds::default();
    let lines = File::open(file).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    for line in lines.map_while(Result::ok) {
        if let Some(id) = id_in(&String::from_utf8_lossy(&line), path) {
            ids.claim(&id);
        }
    }
    ids
}

/// The line with `id` at `path`. Its other columns keep their spelling.
fn with_id(line: &str, path: &str, id: &str) -> Option<String> {
    let column = |(name, cell): (String, Option<Cell>)| {
        let inner = path.strip_prefix(&name).and_then(|rest| rest.strip_prefix('.'));
        let value = match (cell, inner) {
            _ if same_name(&name, path) => json!(id).to_string(),
            (Some(cell), Some(inner)) => {
                let mut whole = cell.structure()?;
                *whole.pointer_mut(&format!("/{}", inner.replace('.', "/")))? = id.into();
                whole.to_string()
            }
            (Some(Cell::Json(raw)), _) => raw.into_owned(),
            (text, _) => json!(text.as_ref().map(Cell::as_str)).to_string(),
        };
        Some(format!("{}:{value}", json!(name)))
    };
    let columns = parse_json_row(line).ok()?.into_iter().map(column);
    Some(format!("{{{}}}", columns.collect::<Option<Vec<_>>>()?.join(",")))
}

fn has_limit(metric: &Metric) -> bool {
    metric.description.threshold.or(metric.description.defect_at).is_some()
}

pub(crate) fn can_tell_low(metrics: &[Metric]) -> bool {
    metrics.iter().any(|metric| has_limit(metric) || metric.description.scale.is_some())
}

/// A row's low scores by name. `None` if it has none.
pub(crate) fn low_scores(
    metrics: &[Metric],
    outcomes: &[Outcome],
    tally: &Tally,
) -> Option<Map<String, Json>> {
    let (mut low, goes_by_scale) = (Map::new(), !metrics.iter().any(has_limit));
    for (metric, outcome) in metrics.iter().zip(outcomes) {
        // A filter blocks the judge on just the worst rows.
        if matches!(outcome, Outcome::Failed(_)) && metric.description.defect_at.is_some() {
            low.insert(metric.key.clone(), Json::Null);
        }
        for score in outcome.scores() {
            let number = score
                .value
                .number()
                .filter(|&number| is_low(&metric.description, number, goes_by_scale));
            if let Some((number, name)) =
                number.and_then(|number| Some((number, tally.name_of(metric, score)?)))
            {
                low.insert(name, number.into());
            }
        }
    }
    (!low.is_empty()).then_some(low)
}
