//! Outcomes sorted into columns. Numbers stay in memory; reasons, labels and errors go to a batch.

use evalpipe_core::{Cell, Name, Outcome, Value, excerpt};
use evalpipe_ingest::BatchBuilder;
use evalpipe_store::{ScoreColumn, State};
use indexmap::IndexMap;

/// Free text is no label. Past this many different ones, further kinds are not counted.
const MOST_LABELS: usize = 1000;
/// A function that invents a name for each row would otherwise make a column for each.
const MOST_NAMES: usize = 256;

/// One metric's columns, the first of which is its key's.
#[derive(Default)]
pub(super) struct Outputs {
    pub columns: Vec<Output>,
    pub first_error: Option<String>,
}

#[derive(Default)]
pub(super) struct Output {
    pub name: Name,
    pub scores: ScoreColumn,
    pub labels: IndexMap<String, u64>,
    pub has_reasons: bool,
}

/// The names of a metric's columns in the batch of texts.
pub(super) fn text_column(metric: usize, name: &Name, kind: &str) -> String {
    format!("{metric} {kind} {name:?}")
}

impl Outputs {
    pub fn new() -> Self {
        Outputs { columns: vec![Output::default()], first_error: None }
    }

    /// Takes the outcome of the row that `texts` is on.
    pub fn push(&mut self, metric: usize, key: &str, outcome: Outcome, texts: &mut BatchBuilder) {
        let mut write = |name: &Name, kind, text: &str| {
            let column = texts.column(&text_column(metric, name, kind));
            texts.set(column, &Cell::from(text));
        };
        let row = self.columns[0].scores.states.len();
        let state = match outcome {
            Outcome::Skipped => State::Skipped,
            Outcome::Failed(cause) => {
                write(&Name::Key, "error", &cause);
                self.first_error.get_or_insert(cause);
                State::Failed
            }
            Outcome::Scored(scores) => {
                for score in scores {
                    let name = if matches!(&score.name, Name::Own(own) if own == key) {
                        Name::Key
                    } else {
                        score.name
                    };
                    let Some(output) =
                        self.output(&name, row).filter(|output| output.scores.states.len() == row)
                    else {
                        continue;
                    };
                    match score.value {
                        Value::Number(number) => output.scores.push_number(number, &score.counts),
                        Value::Label(label) => {
                            write(&name, "label", &label);
                            output.count(excerpt(&label, 200), 1);
                            output.scores.push_state(State::Label);
                        }
                    }
                    if let Some(reason) = score.reason.filter(|reason| !reason.is_empty()) {
                        write(&name, "reason", &reason);
                        output.has_reasons = true;
                    }
                }
                State::Skipped
            }
        };
        for output in self.columns.iter_mut().filter(|output| output.scores.states.len() == row) {
            output.scores.push_state(state);
        }
    }

    /// Adds the rows that follow.
    pub fn append(&mut self, later: Outputs, total_rows: usize) {
        let rows = self.columns[0].scores.states.len();
        for output in &later.columns {
            self.output(&output.name, rows);
        }
        let lacking = Output::lacking(&Name::Key, &later.columns[0].scores.states);
        for output in &mut self.columns {
            let more = later.columns.iter().find(|own| own.name == output.name).unwrap_or(&lacking);
            output.scores.append(&more.scores);
            output.scores.reserve(total_rows);
            output.has_reasons |= more.has_reasons;
            more.labels.iter().for_each(|(label, times)| output.count(label.clone(), *times));
        }
        self.first_error = self.first_error.take().or(later.first_error);
    }

    /// The column of this name. A new one starts with `rows` rows.
    fn output(&mut self, name: &Name, rows: usize) -> Option<&mut Output> {
        if let Some(position) = self.columns.iter().position(|output| output.name == *name) {
            return self.columns.get_mut(position);
        }
        if self.columns.len() >= MOST_NAMES {
            return None;
        }
        self.columns.push(Output::lacking(name, &self.columns[0].scores.states[..rows]));
        self.columns.last_mut()
    }
}

impl Output {
    /// For rows that did not give this name: they failed, or else it is skipped.
    fn lacking(name: &Name, of_key: &[State]) -> Output {
        let mut output = Output { name: name.clone(), ..Default::default() };
        of_key.iter().for_each(|&state| {
            output.scores.push_state(if state == State::Failed { state } else { State::Skipped })
        });
        output
    }

    pub fn has_scores(&self) -> bool {
        self.scores.states.iter().any(|state| matches!(state, State::Number | State::Label))
    }

    fn count(&mut self, label: String, times: u64) {
        if self.labels.len() < MOST_LABELS || self.labels.contains_key(&label) {
            *self.labels.entry(label).or_default() += times;
        }
    }
}

#[cfg(test)]
mod tests {
    use evalpipe_core::Score;

    use super::*;

    fn collect(outcomes: Vec<Outcome>) -> Outputs {
        let (mut outputs, mut texts) = (Outputs::new(), BatchBuilder::default());
        for outcome in outcomes {
            texts.start_row(0);
            outputs.push(0, "key", outcome, &mut texts);
        }
        outputs
    }

    #[test]
    fn a_name_that_comes_late_shares_the_earlier_failures() {
        let mut all = Outputs::new();
        all.append(collect(vec![Outcome::Failed("down".into()), Outcome::of(1.0)]), 4);
        all.append(collect(vec![Score::new(2.0).named(Name::Own("late".into())).into()]), 4);
        all.append(collect(vec![Outcome::Failed("again".into())]), 4);
        assert_eq!(
            all.columns[1].scores.states,
            [State::Failed, State::Skipped, State::Number, State::Failed]
        );
        assert_eq!(all.first_error.as_deref(), Some("down"));
    }
}
