//! What a code metric is, and the little that its file needs to declare one.

use evalpipe_core::{
    Builtin, Cell, Description, Input, OptionError, Outcome, Pooling, Role, Row, Score, Shape,
    signature,
};
use serde::Serialize;

use crate::Workspace;
use crate::unscored::Unscored;

/// A configured metric. One instance serves all threads.
pub trait Metric: Send + Sync {
    fn description(&self) -> &Description;

    /// Call [`Workspace::next_row`] first, unless the workspace last saw this same row.
    fn score(&self, row: &Row, workspace: &mut Workspace) -> Outcome;

    fn premises(&self) -> &[Premise];
}

/// What at least one row of a dataset must show. If none does, the metric is set up wrongly, and
/// would give scores that look real.
pub struct Premise {
    /// The role that it is about. Where a variant gives that role, the dataset cannot tell.
    pub role: Role,
    pub holds: Box<dyn Fn(&Row) -> bool + Send + Sync>,
    /// The cause and the remedy.
    pub otherwise: String,
}

pub(crate) type Entry = Builtin<Box<dyn Metric>>;
pub(crate) type Built = Result<Box<dyn Metric>, OptionError>;

pub(crate) type Scored = Result<Outcome, Unscored>;

struct FromFunction<F>(Description, F, Vec<Premise>);

impl<F: Fn(&Row, &mut Workspace) -> Scored + Send + Sync> Metric for FromFunction<F> {
    fn description(&self) -> &Description {
        &self.0
    }

    fn premises(&self) -> &[Premise] {
        &self.2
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
    premised(description, None, score)
}

pub(crate) fn premised(
    description: Description,
    premises: impl IntoIterator<Item = Premise>,
    score: impl Fn(&Row, &mut Workspace) -> Scored + Send + Sync + 'static,
) -> Built {
    Ok(Box::new(FromFunction(description, score, Vec::from_iter(premises))))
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

/// Describes a metric that gives 1 for a pass and 0 for a failure.
pub(crate) fn pass_fail(name: &str, settings: &impl Serialize, roles: &[Role]) -> Description {
    Description::new(signature(name, 1, settings), roles).scaled(Shape::PassFail, 0.0, 1.0)
}

/// The description under a later revision, for a metric whose scores have changed.
pub(crate) fn revised(description: Description, revision: u32) -> Description {
    let signature = description.signature.replacen("@1", &format!("@{revision}"), 1);
    Description { signature, ..description }
}

/// A pass, or a failure with its fault as the reason.
pub(crate) fn verdict(fault: Option<String>) -> Scored {
    Ok(fault.map_or_else(|| Score::new(true), |fault| Score::new(false).because(fault)).into())
}

pub fn response<'r>(row: &'r Row) -> &'r str {
    row.text(Role::Response).unwrap_or_default()
}

/// The column that an option names, or else a role.
pub(crate) fn column_or(column: Option<&str>, role: Role) -> Input {
    column.map_or(Input::Role(role), |name| Input::Column(name.into()))
}

pub(crate) fn read<'r>(row: &'r Row, input: &Input) -> Result<Cell<'r>, Unscored> {
    let cell = match input {
        Input::Role(role) => row.role(*role).map(Cell::borrowed),
        Input::Column(path) => row.path(path),
    };
    cell.ok_or(Unscored::Skipped)
}

/// Checks the weight of recall in an F-score.
pub(crate) fn check_beta(beta: f64) -> Result<(), OptionError> {
    let usable = beta > 0.0 && beta <= 1000.0;
    usable.then_some(()).ok_or_else(|| OptionError::at("beta", "must be above 0 and at most 1000"))
}
