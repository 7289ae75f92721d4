//! Outcomes sorted into columns. Numbers go to a column; reasons, labels and errors go to a batch.

use std::io;

use evalpipe_core::{Cell, Name, Outcome, Value, excerpt};
use evalpipe_ingest::{BatchBuilder, Spool};
use evalpipe_store::{ScoreColumn, State, is_whole};
use indexmap::IndexMap;

/// Free text is no label. Past this many different ones, further kinds are not counted.
const MOST_LABELS: usize = 1000;
/// A function that invents a name for each row would otherwise make a column for each.
const MOST_NAMES: usize = 256;

/// One metric's columns for a batch of rows. The first is its key's.
pub(crate) struct Outputs {
    columns: Vec<(Output, ScoreColumn)>,
    first_error: Option<String>,
    /// The place of each of its columns in the batch of texts.
    text_columns: Vec<(Name, &'static str, usize)>,
}

/// The same for all the batches so far, whose numbers are in a spool.
pub(crate) struct Collected {
    pub columns: Vec<(Output, Spooled)>,
    pub first_error: Option<String>,
}

/// What a column has been seen to hold.
#[derive(Default)]
pub(crate) struct Output {
    pub name: Name,
    pub labels: IndexMap<String, u64>,
    pub has_numbers: bool,
    /// Labels, or parts of the response, which are not counted.
    pub has_text: bool,
    pub has_fractions: bool,
    pub has_reasons: bool,
    /// How many counts a row has.
    pub width: usize,
}

/// For each batch, a column's part of the spool.
#[derive(Default)]
pub(crate) struct Spooled(Vec<Part>);

#[derive(Clone, Copy)]
enum Part {
    Own(usize),
    /// No row of the batch gave this name, so this is the part of the key's column.
    OfKey(usize),
}

/// The names of a metric's columns in the batch of texts.
pub(crate) fn text_column(metric: usize, name: &Name, kind: &str) -> String {
    format!("{metric} {kind} {name:?}")
}

impl Outputs {
    pub fn new() -> Self {
        Outputs { columns: vec![Default::default()], first_error: None, text_columns: Vec::new() }
    }

    /// Takes the outcome of the row that `texts` is on.
    pub fn push(&mut self, metric: usize, key: &str, outcome: Outcome, texts: &mut BatchBuilder) {
        let mut write = |name: &Name, kind, text: &str| {
            let mut known = self.text_columns.iter();
            let column = match known.find(|known| known.1 == kind && known.0 == *name) {
                Some(&(.., column)) => column,
                None => {
                    let column = texts.column(&text_column(metric, name, kind));
                    self.text_columns.push((name.clone(), kind, column));
                    column
                }
            };
            texts.set(column, &Cell::from(text));
        };
        let row = self.columns[0].1.states.len();
        let state = match outcome {
            Outcome::Skipped => State::Skipped,
            Outcome::Withheld => State::Withheld,
            Outcome::Failed(cause) => {
                write(&Name::Key, "error", &cause);
                self.first_error.get_or_insert(cause);
                State::Failed
            }
            Outcome::Scored(scores) => {
                for score in scores {
                    let is_key = matches!(&score.name, Name::Own(own) if own == key);
                    let name = if is_key { Name::Key } else { score.name };
                    let found = column(&mut self.columns, &name, |of_key| {
                        lacking(&name, &of_key.states[..row])
                    });
                    let Some((output, column)) = found.filter(|found| found.1.states.len() == row)
                    else {
                        continue;
                    };
                    match score.value {
                        Value::Number(number) => {
                            column.push_number(number, &score.counts);
                            output.has_numbers = true;
                            output.has_fractions |= !is_whole(number);
                        }
                        Value::Label(label) => {
                            write(&name, "label", &label);
                            output.has_text = true;
                            if !name.is_excerpt() {
                                output.count(excerpt(&label, 200), 1);
                            }
                            column.push_state(State::Label);
                        }
                    }
                    if let Some(reason) = score.reason.filter(|reason| !reason.is_empty()) {
                        write(&name, "reason", &reason);
                        output.has_reasons = true;
                    }
                }
                State::Withheld
            }
        };
        for (output, column) in
            self.columns.iter_mut().filter(|column| column.1.states.len() == row)
        {
            column.push_state(without_value(&output.name, state));
        }
    }
}

impl Collected {
    pub fn new() -> Self {
        Collected { columns: vec![Default::default()], first_error: None }
    }

    /// Adds the batch that follows.
    pub fn append(&mut self, later: Outputs, spool: &mut Spool) -> io::Result<()> {
        let (batches, key_part) = (self.columns[0].1.0.len(), spool.parts());
        for (more, scores) in later.columns {
            let earlier = |of_key: &Spooled| {
                Spooled(of_key.0[..batches].iter().map(|part| Part::OfKey(part.at())).collect())
            };
            let Some((output, spooled)) = column(&mut self.columns, &more.name, earlier) else {
                continue;
            };
            spooled.0.push(Part::Own(spool.parts()));
            spool.push(&scores.to_bytes())?;
            output.has_numbers |= more.has_numbers;
            output.has_text |= more.has_text;
            output.has_fractions |= more.has_fractions;
            output.has_reasons |= more.has_reasons;
            output.width = output.width.max(scores.width());
            more.labels.into_iter().for_each(|(label, times)| output.count(label, times));
        }
        for (_, spooled) in &mut self.columns {
            spooled.0.resize(batches + 1, Part::OfKey(key_part));
        }
        self.first_error = self.first_error.take().or(later.first_error);
        Ok(())
    }
}

impl Spooled {
    pub fn read(
        &self,
        name: &Name,
        batch: usize,
        rows: usize,
        spool: &Spool,
    ) -> io::Result<ScoreColumn> {
        let part = self.0[batch];
        let column = ScoreColumn::from_bytes(&spool.bytes(part.at())?, rows);
        Ok(if let Part::Own(_) = part { column } else { lacking(name, &column.states) })
    }
}

impl Part {
    fn at(self) -> usize {
        let (Part::Own(at) | Part::OfKey(at)) = self;
        at
    }
}

impl Output {
    fn count(&mut self, label: String, times: u64) {
        if self.labels.len() < MOST_LABELS || self.labels.contains_key(&label) {
            *self.labels.entry(label).or_default() += times;
        }
    }
}

/// The column of this name. A new one gets its earlier rows from the key's column.
fn column<'c, T>(
    columns: &'c mut Vec<(Output, T)>,
    name: &Name,
    earlier: impl FnOnce(&T) -> T,
) -> Option<&'c mut (Output, T)> {
    let position = columns.iter().position(|(output, _)| output.name == *name);
    if position.is_none() && columns.len() < MOST_NAMES {
        columns.push((Output { name: name.clone(), ..Default::default() }, earlier(&columns[0].1)));
        return columns.last_mut();
    }
    columns.get_mut(position?)
}

/// A column for rows that did not give its name.
fn lacking(name: &Name, of_key: &[State]) -> ScoreColumn {
    let mut column = ScoreColumn::default();
    for &state in of_key {
        column.push_state(without_value(name, state));
    }
    column
}

/// A row that gave other scores owes this one too, unless it is only a detail or a field.
fn without_value(name: &Name, of_row: State) -> State {
    match (of_row, name) {
        (State::Failed | State::Skipped, _) => of_row,
        (_, Name::Detail(_) | Name::Field(_)) => State::Skipped,
        _ => State::Withheld,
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
        let (mut all, mut spool) = (Collected::new(), Spool::new(&std::env::temp_dir()));
        let batches = [
            vec![Outcome::Failed("down".into()), Outcome::of(1.0)],
            vec![Outcome::Skipped, Score::new(2.0).named(Name::Own("late".into())).into()],
            vec![Outcome::of(1.0), Outcome::Failed("again".into())],
        ];
        batches.into_iter().for_each(|batch| all.append(collect(batch), &mut spool).unwrap());
        let states = [0, 1, 2].map(|batch| {
            all.columns[1].1.read(&Name::Own("late".into()), batch, 2, &spool).unwrap().states
        });
        use State::*;
        assert_eq!(states, [[Failed, Withheld], [Skipped, Number], [Withheld, Failed]]);
        assert_eq!(all.first_error.as_deref(), Some("down"));
    }
}
