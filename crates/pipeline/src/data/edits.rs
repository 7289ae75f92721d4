//! Bringing a stored run's rows up to date with its data file, such as a corrected reference or a new
//! column of labels. What was asked and answered stays as it was.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use evalpipe_core::{Cell, Role, Row};
use evalpipe_ingest::{BatchBuilder, Dataset, Roles, Source};
use evalpipe_store::{Run, ScoreTable};

use super::{Cursor, Data, Selection, index, read};
use crate::compare::Pairing;
use crate::plan::Plan;
use crate::variant::GIVEN_ROLES;
use crate::{Error, Result, Watch, remote};

/// The pipeline's data file as it is now, if the run was made from it and it has changed since.
pub(crate) fn edited(plan: &Plan, run: &Run, watch: &Watch) -> Result<Option<Data>> {
    let (config, stored) = (&plan.pipeline.config.data, &run.summary.data);
    let is_own = |path: &&str| {
        *path == stored.path && *path != "-" && remote::url(Path::new(path)).is_none()
    };
    let Some(path) = config.path.as_deref().filter(is_own) else { return Ok(None) };
    let sources = remote::sources(path, &plan.pipeline.folder, plan.env(), watch);
    let is_here = |source: &Source| source.path.as_deref().is_some_and(Path::is_file);
    let Some(sources) = sources.ok().filter(|own| own.all.iter().all(is_here)) else {
        return Ok(None);
    };
    let dataset = read(plan, sources, &config.layout(), watch)?;
    if dataset.digest() == stored.digest {
        return Ok(None);
    }
    let roles = Roles::resolve(dataset.columns(), &config.columns)
        .map_err(|errors| Error::Input(format!("{path}: {}", errors[0])))?;
    index::build(plan, dataset, roles, stored.clone(), Selection::default(), None, watch).map(Some)
}

/// What a stored run's rows take from newer data.
#[derive(Clone, Copy)]
pub(crate) enum Edits<'a> {
    AllColumns(&'a Data),
    /// For a baseline. An old response held against another question's reference would score low
    /// and hide a regression, so a row must be the same in all else.
    References(&'a Data),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Edited {
    /// The rows that were found again.
    pub matched: usize,
    /// Those of them whose reference has changed.
    pub new_references: usize,
    /// The rows whose id now has another reference, and that may not be the same row.
    pub doubtful: usize,
}

/// Decides whether a newer row with a stored row's id is that row.
struct Matcher<'a> {
    edits: Edits<'a>,
    query: Option<&'a String>,
    /// The columns that both have, apart from references and responses: each stored name and the newer one.
    others: Vec<(String, &'a str)>,
    /// The hashes of the queries that several rows share. Such rows' ids only count them off.
    repeated: HashSet<&'a str>,
}

impl Matcher<'_> {
    fn is_same(&self, id: &str, old: &Row, new: &Row) -> bool {
        let (asked, query) = (self.query.and_then(|path| old.path(path)), new.text(Role::Query));
        let is_repeated = id.split_once('-').is_some_and(|(hash, _)| self.repeated.contains(hash));
        let is_same_in = |(stored, newer): &(String, &str)| {
            let [old, new] =
                [old.get(stored), new.get(newer)].map(|own| own.map_or("", Cell::as_str));
            old == new
        };
        let has_same_others = || self.others.iter().all(is_same_in);
        asked.as_ref().map(Cell::as_str) == query
            && match self.edits {
                Edits::AllColumns(_) => !is_repeated || has_same_others(),
                Edits::References(_) => query.is_some() && !is_repeated && has_same_others(),
            }
    }
}

/// `stored` with the newer cells in each row that is found again.
pub(super) fn apply(
    plan: &Plan,
    run: &Run,
    table: &ScoreTable,
    stored: &Dataset,
    edits: Edits,
    watch: &Watch,
) -> Result<(Dataset, Edited)> {
    let (Edits::AllColumns(file) | Edits::References(file)) = edits;
    let (about, columns) = (&run.summary.data, file.dataset.columns());
    let holds_any = |roles: &[Role], name: &str| {
        let places = |role: &Role| file.roles.places(*role).iter().chain(about.roles.get(role));
        roles.iter().flat_map(places).any(|path| path == name || columns.find(path) == Some(name))
    };
    let given_way =
        |name: &str| Some(format!("input.{name}")).filter(|own| stored.columns().contains(own));
    let is_fixed = |name: &str| {
        holds_any(&GIVEN_ROLES, name)
            || holds_any(&[Role::Messages], name)
            || given_way(name).is_some()
    };
    let reference = about.roles.get(&Role::GroundTruth);
    let is_taken = |name: &str| match edits {
        Edits::AllColumns(_) => true,
        Edits::References(_) => reference.and_then(|path| columns.find(path)) == Some(name),
    };
    let editable = Vec::from_iter(columns.names().filter(|name| is_taken(name) && !is_fixed(name)));
    // The newer data may keep its references under another name.
    let own_column = reference.filter(|path| stored.columns().contains(path) && !is_fixed(path));
    let own_column = own_column.filter(|_| matches!(edits, Edits::References(_)));
    let others = (columns.names())
        .filter(|name| !holds_any(&[Role::Response, Role::ToolCalls, Role::GroundTruth], name))
        .map(|name| (given_way(name).unwrap_or_else(|| name.to_owned()), name))
        .filter(|(name, _)| stored.columns().contains(name));
    let ids = table.ids.iter().chain(&file.ids).flatten().filter(|_| !file.roles.has(Role::Id));
    let matcher = Matcher {
        edits,
        query: about.roles.get(&Role::Query),
        others: others.collect(),
        repeated: ids.filter_map(|id| id.strip_suffix("-1")).collect(),
    };

    let partners = Pairing::partners(&file.ids, &table.ids);
    let mut joined =
        tempfile::Builder::new().suffix(".jsonl").tempfile_in(plan.project.store.scratch()?)?;
    let (mut cursor, mut edited) = (Cursor::default(), Edited::default());
    for (part, rows) in stored.parts().enumerate() {
        // In the file's order, which is the quick one to read.
        let mut wanted: Vec<_> = partners[rows.clone()].iter().flatten().copied().collect();
        wanted.sort_unstable();
        let found = wanted.iter().map(|&row| cursor.row(file, row as usize));
        let found = found.collect::<Result<Vec<_>>>()?;
        let (batch, mut builder) = (stored.batch(part)?, BatchBuilder::default());
        for (place, at) in rows.enumerate() {
            let cells = batch.columns.iter().map(|own| (own.name.as_str().into(), own.cell(place)));
            let mut row = Row::new(cells.collect());
            if let Some(new) =
                partners[at].and_then(|row| found.get(wanted.binary_search(&row).ok()?))
            {
                let is_stale = |row: &Row| {
                    let old = reference.and_then(|path| row.path(path));
                    old.as_ref().map(Cell::as_str) != new.text(Role::GroundTruth)
                };
                let was_stale = is_stale(&row);
                if matcher.is_same(table.ids.value(at), &row, new) {
                    edited.matched += 1;
                    for &name in &editable {
                        let cell =
                            new.columns().find(|(own, _)| *own == name).and_then(|own| own.1);
                        row.set_column(name.into(), cell.cloned());
                    }
                    if let Some(name) = own_column {
                        row.set_column(name.as_str().into(), new.role(Role::GroundTruth).cloned());
                    }
                }
                match (was_stale, is_stale(&row)) {
                    (true, true) => edited.doubtful += 1,
                    (true, false) => edited.new_references += 1,
                    (false, _) => {}
                }
            }
            builder.start_row(0);
            for (name, cell) in row.columns() {
                let column = builder.column(name);
                cell.into_iter().for_each(|cell| builder.set(column, cell));
            }
        }
        let mut lines = Vec::new();
        builder.finish("".into(), false).write_json_lines(&mut lines);
        joined.write_all(&lines)?;
    }
    Ok((
        read(
            plan,
            vec![Source::file(joined.path().to_owned())].into(),
            &Default::default(),
            watch,
        )?,
        edited,
    ))
}
