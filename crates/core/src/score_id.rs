//! Which score a column holds.

use crate::{Name, Outcome, Score};

/// One of a metric's scores. Column names, gates and expressions all find a score through this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScoreId<'a> {
    /// The key under `[metrics]`.
    pub metric: &'a str,
    pub name: &'a Name,
}

impl ScoreId<'_> {
    /// The name of its column where nothing else has that name.
    pub fn short_name(self) -> String {
        match self.name {
            Name::Key => self.metric.to_owned(),
            Name::Own(name) if name.is_empty() => self.full_name(),
            Name::Own(name) => name.clone(),
            Name::Field(_) => self.full_name(),
            Name::Detail(suffix) => format!("{}_{suffix}", self.metric),
        }
    }

    /// The name that no other metric's score can have.
    pub fn full_name(self) -> String {
        match self.name {
            Name::Key => self.metric.to_owned(),
            Name::Own(name) | Name::Field(name) | Name::Detail(name) => {
                format!("{}.{name}", self.metric)
            }
        }
    }

    /// The name of its column: the short one unless that `is_taken`.
    pub fn column(self, is_taken: impl Fn(&str) -> bool) -> String {
        let short = self.short_name();
        if is_taken(&short) { self.full_name() } else { short }
    }

    pub fn is_called(self, column: &str) -> bool {
        self.short_name() == column || self.full_name() == column
    }
}

impl Outcome {
    /// The score that goes by the name `column`, in an outcome of the metric with this key.
    pub fn score_called(&self, metric: &str, column: &str) -> Option<&Score> {
        self.scores().iter().find(|score| ScoreId { metric, name: &score.name }.is_called(column))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_score_keeps_its_short_name_unless_that_is_taken() {
        for (name, short, full) in [
            (Name::Key, "tone", "tone"),
            (Name::Own("warmth".into()), "warmth", "tone.warmth"),
            (Name::Detail("spread".into()), "tone_spread", "tone.spread"),
        ] {
            let id = ScoreId { metric: "tone", name: &name };
            assert_eq!([id.column(|_| false), id.column(|_| true)], [short, full]);
            assert!(id.is_called(short) && id.is_called(full) && !id.is_called("other"));
        }
    }
}
