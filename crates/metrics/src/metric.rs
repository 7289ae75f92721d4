//! What a code metric is, and the little that its file needs to declare one.

use evalpipe_core::{Builtin, Description, OptionError, Outcome, Pooling, Row};

use crate::Workspace;

/// A configured metric. One instance serves all threads.
pub trait Metric: Send + Sync {
    fn description(&self) -> &Description;

    /// Call [`Workspace::next_row`] first, unless the workspace last saw this same row.
    fn score(&self, row: &Row, workspace: &mut Workspace) -> Outcome;
}

pub(crate) type Entry = Builtin<Box<dyn Metric>>;
pub(crate) type Built = Result<Box<dyn Metric>, OptionError>;

/// Why a row gets no score.
#[derive(Debug, PartialEq)]
pub(crate) enum Unscored {
    Skipped,
    Failed(String),
}

impl From<String> for Unscored {
    fn from(cause: String) -> Self {
        Unscored::Failed(cause)
    }
}

pub(crate) type Scored = Result<Outcome, Unscored>;

struct FromFunction<F>(Description, F);

impl<F: Fn(&Row, &mut Workspace) -> Scored + Send + Sync> Metric for FromFunction<F> {
    fn description(&self) -> &Description {
        &self.0
    }

    fn score(&self, row: &Row, workspace: &mut Workspace) -> Outcome {
        self.1(row, workspace).unwrap_or_else(|unscored| match unscored {
            Unscored::Skipped => Outcome::Skipped,
            Unscored::Failed(cause) => Outcome::Failed(cause),
        })
    }
}

pub(crate) fn metric(
    description: Description,
    score: impl Fn(&Row, &mut Workspace) -> Scored + Send + Sync + 'static,
) -> Built {
    Ok(Box::new(FromFunction(description, score)))
}

/// Gives a metric a corpus score beside its mean.
pub(crate) fn pooled(description: Description, formula: &str, parameters: &[f64]) -> Description {
    let pooling = Pooling { formula: formula.into(), parameters: parameters.into(), leads: false };
    Description { pooling: Some(pooling), ..description }
}

/// `part / whole`, or 0 of nothing, as the reference packages have it.
pub(crate) fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}
