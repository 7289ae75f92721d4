//! Which rows of the dataset were added, removed or edited between two runs.

use evalpipe_core::{Cell, Result, Role, Row, StableHash, excerpt};
use evalpipe_store::{ChangedRow, ChangedRows, RowChanges, Run, Summary};

use super::Pairing;
use crate::ScoredRun;

const LISTED: usize = 100;
const ROWS_A_READ: usize = 8192;

/// A column of the dataset, and where the baseline's results and the candidate's have it.
struct Input<'a> {
    name: &'a str,
    paths: [&'a str; 2],
}

/// `None` if the rows are the same.
pub(super) fn changes(pairing: &Pairing) -> Result<Option<RowChanges>> {
    let Pairing { baseline, candidate, .. } = *pairing;
    let (before, after) = (&baseline.run.summary.data, &candidate.run.summary.data);
    if before.digest == after.digest {
        return Ok(None);
    }
    let pairs = || (0..pairing.len()).map(|at| pairing.rows(at));
    // A row that `--limit` left out of one run is not gone from its dataset.
    let added = Vec::from_iter(
        pairs().filter_map(|(old, new)| new.filter(|_| old.is_none() && before.is_whole)),
    );
    let removed = Vec::from_iter(
        pairs().filter_map(|(old, new)| old.filter(|_| new.is_none() && after.is_whole)),
    );
    let changes = RowChanges {
        added: listed(candidate, &added)?,
        removed: listed(baseline, &removed)?,
        edited: edited(pairing)?,
    };
    Ok(Some(changes).filter(|changes| *changes != RowChanges::default()))
}

fn listed(side: &ScoredRun, rows: &[usize]) -> Result<ChangedRows> {
    let first = &rows[..rows.len().min(LISTED)];
    let has_ids = side.run.summary.data.roles.contains_key(&Role::Id);
    let mut listed =
        Vec::from_iter(first.iter().map(|&row| ChangedRow {
            id: side.table.ids.value(row).to_owned(),
            ..Default::default()
        }));
    if !has_ids && !first.is_empty() {
        for (changed, row) in
            listed.iter_mut().zip(side.run.rows(&side.table, first.iter().copied())?)
        {
            changed.query = row.exchange().0.map(|query| excerpt(&query, 60));
        }
    }
    Ok(ChangedRows { count: rows.len(), rows: listed })
}

fn edited(pairing: &Pairing) -> Result<ChangedRows> {
    let Pairing { baseline, candidate, .. } = *pairing;
    let inputs = inputs(&baseline.run, &candidate.run.summary);
    if inputs.is_empty() {
        return Ok(ChangedRows::default());
    }
    let (before, after) =
        rayon::join(|| hashes(baseline, &inputs, 0), || hashes(candidate, &inputs, 1));
    let (before, after) = (before?, after?);
    let (old, new): (Vec<_>, Vec<_>) = (0..pairing.len())
        .filter_map(|at| pairing.both(at))
        .filter(|&(old, new)| before[old] != after[new])
        .unzip();

    let mut found = listed(candidate, &new)?;
    let first = |side: &ScoredRun, rows: &[usize]| {
        side.run.rows(&side.table, rows.iter().copied().take(LISTED))
    };
    for ((changed, old), new) in
        found.rows.iter_mut().zip(first(baseline, &old)?).zip(first(candidate, &new)?)
    {
        let differing = inputs
            .iter()
            .filter(|input| value(&old, input.paths[0]) != value(&new, input.paths[1]));
        changed.columns = differing.map(|input| input.name.to_owned()).collect();
    }
    Ok(found)
}

/// The columns that both datasets have, apart from those that an application filled.
fn inputs<'a>(baseline: &'a Run, after: &'a Summary) -> Vec<Input<'a>> {
    let before = &baseline.summary;
    let of_role = |role: Role| {
        let paths = [before.data.roles.get(&role)?.as_str(), after.data.roles.get(&role)?.as_str()];
        Some(Input { name: paths[1], paths })
    };
    let mut inputs =
        Vec::from_iter([Role::Query, Role::GroundTruth].into_iter().filter_map(of_role));
    let is_recorded = |run: &Summary| {
        run.data.given.is_empty() || run.origin.settings.contains_key("variant.column")
    };
    if is_recorded(before) || is_recorded(after) {
        // Any other column of recorded responses may change with each run. The digest is read from
        // the folder, since a baseline that was scored again carries the candidate's.
        let references =
            Run::open(&baseline.folder).ok().and_then(|stored| stored.summary.data.references);
        if references.is_some() && references == after.data.references {
            inputs.clear();
        }
        return inputs;
    }
    let theirs = before.input_columns();
    for (name, path) in after.input_columns() {
        let is_known = inputs.iter().any(|input| input.paths[1] == path);
        if let Some(&(_, old)) = theirs.iter().find(|(other, _)| {
            *other == name && !is_known && Role::named(name) != Some(Role::Response)
        }) {
            inputs.push(Input { name, paths: [old, path] });
        }
    }
    inputs
}

/// For each row, a hash of its inputs. `side_number` is 0 for the baseline.
fn hashes(side: &ScoredRun, inputs: &[Input], side_number: usize) -> Result<Vec<u64>> {
    let mut hashes = Vec::with_capacity(side.table.rows());
    for start in (0..side.table.rows()).step_by(ROWS_A_READ) {
        for row in side.run.rows(&side.table, start..side.table.rows().min(start + ROWS_A_READ))? {
            let values =
                Vec::from_iter(inputs.iter().map(|input| value(&row, input.paths[side_number])));
            hashes.push(StableHash::of_texts(values.iter().map(String::as_str)).number());
        }
    }
    Ok(hashes)
}

fn value(row: &Row, path: &str) -> String {
    row.path(path).as_ref().map_or("", Cell::as_str).trim().to_owned()
}
