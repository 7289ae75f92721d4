//! Bringing a stored run's rows up to date with its data file, such as a corrected reference or a new
//! column of labels. What was asked and answered stays as it was.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::Path;

use evalpipe_core::{Cell, Error, Result, Role, Row, same_name};
use evalpipe_ingest::{Batch, BatchBuilder, Columns, Dataset, Roles, Source};
use evalpipe_store::{Run, ScoreTable};
use evalpipe_variant::GIVEN_ROLES;

use super::{Cursor, Data, Selection, index, read};
use super::{RowFiles, own_sources, stored_column};
use crate::plan::{Metric, Plan};

/// The pipeline's data file as it is now, if the run was made from it and it has changed since.
pub fn present_version(plan: &Plan, run: &Run) -> Result<Option<Data>> {
    let (config, stored) = (&plan.pipeline().config.data, &run.summary.data);
    let is_remote =
        config.path.as_deref().is_some_and(|path| path == "-" || evalpipe_sources::is_remote(path));
    if is_remote {
        return Ok(None);
    }
    let is_here = |source: &Source| {
        config.path.is_none() || source.path.as_deref().is_some_and(Path::is_file)
    };
    let own = own_sources(plan)
        .ok()
        .filter(|(path, sources)| *path == stored.path && sources.all.iter().all(is_here));
    let Some((path, sources)) = own else { return Ok(None) };
    let mut dataset = read(plan, sources, &config.layout())?;
    RowFiles::read(plan, &mut dataset)?;
    if dataset.digest() == stored.digest {
        return Ok(None);
    }
    let roles = Roles::resolve(dataset.columns(), &config.columns)
        .map_err(|errors| Error::Input(format!("{path}: {}", errors[0])))?;
    index::build(plan, dataset, roles, stored.clone(), Selection::default(), None).map(Some)
}

/// What a stored run's rows take from the present version of their data.
#[derive(Clone, Copy)]
pub enum Edits<'a> {
    /// For `--responses`: every column, in each row that still has its query.
    AllColumns(&'a Data),
    /// For a baseline. An old response held against another question's reference would score low
    /// and hide a regression, so a row must be the same in all that its variant was given.
    Unasked(&'a Data),
}

/// How a stored run's rows differ from the present version.
#[derive(Clone, Default)]
pub struct Edited {
    /// The rows that were found again.
    pub matched: usize,
    /// For each column, how many of those took another value.
    pub columns: BTreeMap<String, usize>,
    /// The rows whose id now has another reference, but which ask something else too.
    pub asked_otherwise: usize,
}

/// Which columns of a stored row must be unchanged, and which it then takes.
struct Rule<'a> {
    /// Each with its name in the stored run, and in the present data.
    asked: Vec<(String, &'a str)>,
    taken: Vec<&'a str>,
    /// Where the stored run has the reference, if the present data may call it otherwise.
    reference: Option<&'a String>,
    /// The hashes of the queries that several rows share, if that matters. Such rows' ids only count them off.
    repeated: HashSet<&'a str>,
}

impl<'a> Rule<'a> {
    fn new(
        plan: &Plan,
        run: &'a Run,
        table: &'a ScoreTable,
        stored: &Columns,
        edits: Edits<'a>,
    ) -> Rule<'a> {
        let (Edits::AllColumns(present) | Edits::Unasked(present)) = edits;
        let (about, columns) = (&run.summary.data, present.dataset.columns());
        let holds = |roles: &[Role], name: &str| {
            let places =
                |role: &Role| present.roles.places(*role).iter().chain(about.roles.get(role));
            roles
                .iter()
                .flat_map(places)
                .any(|path| path == name || columns.find(path) == Some(name))
        };
        let given_way =
            |name: &str| Some(format!("input.{name}")).filter(|name| stored.contains(name));
        let is_output = |name: &str| {
            holds(&GIVEN_ROLES, name) || holds(&[Role::Messages], name) || given_way(name).is_some()
        };
        let is_baseline = matches!(edits, Edits::Unasked(_));
        let reads = run.summary.origin.reads.as_ref().filter(|_| is_baseline);
        // Where it is not known what the variant read, that may be anything but the reference.
        let is_checks = |name: &str| {
            plan.metrics
                .iter()
                .filter_map(Metric::checks)
                .any(|checks| same_name(&checks.column, name))
        };
        let files = plan.pipeline().config.data.files.as_slice();
        let is_file = |name: &str| {
            files
                .iter()
                .any(|column| same_name(column, name) || same_name(&stored_column(column), name))
        };
        let is_asked = |name: &str| match reads {
            _ if is_checks(name) => false,
            // A prompt is sent files that it does not name, and a response is about the file as it was.
            _ if is_file(name) => true,
            Some(reads) => reads.iter().any(|read| {
                same_name(read, name)
                    || Role::named(read).is_some_and(|role| holds(&[role, Role::Messages], name))
            }),
            None => !holds(&[Role::Response, Role::ToolCalls, Role::GroundTruth], name),
        };
        let asked = columns
            .names()
            .filter(|name| is_asked(name))
            .map(|name| (given_way(name).unwrap_or_else(|| name.to_owned()), name));
        let ids = table
            .ids
            .iter()
            .chain(&present.ids)
            .flatten()
            .filter(|_| !present.roles.has(Role::Id) && reads.is_none());
        Rule {
            asked: asked.filter(|(name, _)| stored.contains(name)).collect(),
            taken: columns
                .names()
                .filter(|name| !(is_output(name) || is_file(name) || is_baseline && is_asked(name)))
                .collect(),
            reference: about
                .roles
                .get(&Role::GroundTruth)
                .filter(|path| is_baseline && stored.contains(path) && !is_output(path)),
            repeated: ids.filter_map(|id| id.strip_suffix("-1")).collect(),
        }
    }

    /// Whether the present row with a stored row's id is that row. Both have the same query.
    fn is_same(&self, edits: Edits, id: &str, old: &Row, new: &Row) -> bool {
        let is_repeated = id.split_once('-').is_some_and(|(hash, _)| self.repeated.contains(hash));
        let asks_the_same = || {
            self.asked
                .iter()
                .all(|(stored, present)| text(old.get(stored)) == text(new.get(present)))
        };
        match edits {
            Edits::AllColumns(_) => !is_repeated || asks_the_same(),
            Edits::Unasked(_) => new.text(Role::Query).is_some() && !is_repeated && asks_the_same(),
        }
    }

    fn take<'r>(&self, row: &mut Row<'r>, new: &Row<'r>, edited: &mut Edited) {
        let cell = |name: &str| {
            new.columns().find(|(column, _)| *column == name).and_then(|(_, cell)| cell)
        };
        let reference = self.reference.map(|name| (name.as_str(), new.role(Role::GroundTruth)));
        for (name, cell) in self.taken.iter().map(|&name| (name, cell(name))).chain(reference) {
            let old = row.columns().find(|(column, _)| *column == name).and_then(|(_, cell)| cell);
            if text(old) != text(cell) {
                *edited.columns.entry(name.to_owned()).or_default() += 1;
            }
            row.set_column(name.to_owned().into(), cell.cloned());
        }
        edited.matched += 1;
    }
}

fn text<'c>(cell: Option<&'c Cell>) -> &'c str {
    cell.map_or("", Cell::as_str)
}

/// `stored` with the present cells in each row that is found again.
pub(super) fn apply(
    plan: &Plan,
    run: &Run,
    table: &ScoreTable,
    stored: &Dataset,
    edits: Edits,
) -> Result<(Dataset, Edited)> {
    let (Edits::AllColumns(present) | Edits::Unasked(present)) = edits;
    let (rule, partners) = (
        Rule::new(plan, run, table, stored.columns(), edits),
        evalpipe_store::partners(&present.ids, &table.ids),
    );
    let has_same = |role, old: &Row, new: &Row| {
        let cell = run.summary.data.roles.get(&role).and_then(|path| old.path(path));
        cell.as_ref().map(Cell::as_str) == new.text(role)
    };
    let (mut cursor, mut edited) = (Cursor::default(), Edited::default());
    let edit = |(part, rows): (usize, Range<usize>)| -> Result<Batch> {
        plan.executor.progress.check()?;
        // In the file's order, which is the quick one to read.
        let mut wanted = Vec::from_iter(partners[rows.clone()].iter().flatten().copied());
        wanted.sort_unstable();
        let found = wanted
            .iter()
            .map(|&row| cursor.row(present, row as usize))
            .collect::<Result<Vec<_>>>()?;
        let (batch, mut builder) = (stored.batch(part)?, BatchBuilder::default());
        for (at, mut row) in rows.zip(batch.owned_rows()) {
            if let Some(new) =
                partners[at].and_then(|partner| found.get(wanted.binary_search(&partner).ok()?))
            {
                if has_same(Role::Query, &row, new)
                    && rule.is_same(edits, table.ids.value(at), &row, new)
                {
                    rule.take(&mut row, new, &mut edited);
                }
                edited.asked_otherwise += usize::from(!has_same(Role::GroundTruth, &row, new));
            }
            builder.start_row(at as u64 + 1);
            for (name, cell) in row.columns() {
                let column = builder.column(name);
                if let Some(cell) = cell {
                    builder.set(column, cell);
                }
            }
        }
        Ok(builder.finish(batch.file, false))
    };
    let dataset =
        Dataset::of_batches(&plan.executor.store.scratch()?, stored.parts().enumerate().map(edit))?;
    Ok((dataset, edited))
}
