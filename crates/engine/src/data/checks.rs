//! Building every row's checks before anything is paid for, so that a mistake in one is found at its line.

use std::path::Path;

use evalpipe_core::{Error, Result, Role, Row, excerpt, interface, nearest};
use evalpipe_ingest::{Batch, DataError, Dataset, Roles, line_of_item, map_ordered};

use crate::plan::{Check, CheckFault, Checks, Metric, Plan};

/// What rows from other tools call their checks.
const OTHER_NAMES: [&str; 3] = ["assert", "asserts", "assertions"];

/// `keep` says which rows pass the filter. In a stored run a faulty check is only its row's error.
pub(super) fn build_all(
    plan: &Plan,
    dataset: &Dataset,
    roles: &Roles,
    keep: &[bool],
    is_stored: bool,
) -> Result<()> {
    for checks in plan.metrics.iter().filter_map(Metric::checks) {
        let is_lookalike = |name: &&str| {
            let is_near = name.len().abs_diff(checks.column.len()) <= 1
                && nearest(name, [checks.column.as_str()]).is_some_and(|_| {
                    name.starts_with(&checks.column[..checks.column.floor_char_boundary(3)])
                });
            dataset.columns().find(&checks.column) != Some(name)
                && (is_near || OTHER_NAMES.contains(name))
        };
        let survey = Survey {
            plan,
            checks,
            roles,
            lookalikes: dataset.columns().names().filter(is_lookalike).collect(),
        };
        let of_part = |(part, rows): (usize, std::ops::Range<usize>)| {
            let (batch, mut has_checks) = (dataset.batch(part)?, false);
            let row_at = roles.rows(&batch);
            for place in (0..batch.len()).filter(|place| keep[rows.start + place]) {
                match survey.check_row(&row_at(place)) {
                    Ok(found) => has_checks |= found,
                    Err(_) if is_stored => {}
                    Err(fault) => {
                        return Err(Error::from(located(&batch, place, &checks.column, fault)));
                    }
                }
            }
            Ok(has_checks)
        };
        let mut has_checks = is_stored;
        map_ordered(dataset.parts().enumerate().map(Ok), of_part, |found| {
            has_checks |= found;
            plan.executor.progress.check()
        })?;
        if !has_checks && plan.filter.is_none() {
            let message = format!(
                "no row has any `{}`. {}",
                checks.column,
                dataset.columns().instead_of(&checks.column)
            );
            return Err(DataError::in_file(&dataset.batch(0)?.file, message).into());
        }
        checks.finish_reading();
    }
    Ok(())
}

struct Survey<'a> {
    plan: &'a Plan,
    checks: &'a Checks,
    roles: &'a Roles,
    /// Columns that may be a slip for that of the checks.
    lookalikes: Vec<&'a str>,
}

impl Survey<'_> {
    /// Whether the row has checks.
    fn check_row(&self, row: &Row) -> Result<bool, CheckFault> {
        let (all, column) = (self.checks.of_row(row)?, &self.checks.column);
        // A row without checks is skipped, so a slip in the key would pass unseen.
        if let Some(name) = self.lookalikes.iter().find(|name| all.is_empty() && row.has(name)) {
            return Err(CheckFault {
                item: None,
                message: format!("the row has `{name}` and no checks. Did you mean `{column}`?"),
            });
        }
        let Some((check, name)) =
            all.iter().find_map(|check| Some((check, self.lacking(check, row)?)))
        else {
            return Ok(!all.is_empty());
        };
        let items =
            row.path(column).and_then(|cell| self.checks.of_cell(&cell).ok()).unwrap_or_default();
        let remedy = if Role::named(name) == Some(Role::GroundTruth) {
            ". Add it, or give the check a `reference`"
        } else {
            ""
        };
        Err(CheckFault {
            item: items
                .iter()
                .position(|checks| checks.iter().any(|other| other.title == check.title)),
            message: format!(
                "`{}` reads `{name}`, which the row lacks{remedy}",
                excerpt(&check.title, 60)
            ),
        })
    }

    /// An input of the check that neither the row nor a variant can give.
    fn lacking<'c>(&self, check: &'c Check, row: &Row) -> Option<&'c str> {
        let metric = check.metric().filter(|metric| metric.when.is_none())?;
        let is_supplied = |input: &&evalpipe_core::Input| match input {
            evalpipe_core::Input::Role(Role::Response) if self.roles.has(Role::Response) => true,
            _ => row.has(input.name()) || self.may_come_later(input.name(), row),
        };
        metric.description.inputs.iter().find(|input| !is_supplied(input)).map(|input| input.name())
    }

    fn may_come_later(&self, name: &str, row: &Row) -> bool {
        let head = name.split('.').next().unwrap_or(name);
        let (variants, role) = (&self.plan.variants, Role::named(head));
        let is_within_reply = || {
            let mut row = row.borrowed();
            row.read_inputs().and_then(|()| row.read_response()).is_err() || row.has(head)
        };
        // With `--responses`, the pipeline's variants have answered and are not planned.
        let has_answered = variants.is_empty() && !self.plan.pipeline().variants.is_empty();
        has_answered
            || (role == Some(Role::Response)
                && (!variants.is_empty() || self.roles.has(Role::Response)))
            || variants.iter().any(|variant| variant.may_give(head))
            || row.role(Role::Messages).is_some()
            || is_within_reply()
    }
}

/// The error, on the check's own line where the file's format shows it.
fn located(batch: &Batch, place: usize, column: &str, fault: CheckFault) -> DataError {
    let (line, CheckFault { item, message }) = (batch.lines[place], fault);
    let Some(item) = item else { return batch.error(place, format!("`{column}`: {message}")) };
    let number = item + 1;
    match line_of_item(Path::new(&*batch.file), line, column, item).filter(|own| *own != line) {
        Some(own) => {
            let word = interface::line_word(&batch.file);
            DataError::at(
                &batch.file,
                own,
                format!("check {number} of the row on {word} {line}: {message}"),
            )
        }
        None => batch.error(place, format!("check {number}: {message}")),
    }
}
