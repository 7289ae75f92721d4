//! A dataset held in memory, as the rows that a run would read from it.

use std::collections::BTreeMap;
use std::path::Path;

use evalpipe_config::Pipeline;
use evalpipe_core::{Error, Progress, Result, Role, Row};
use evalpipe_ingest::{Columns, Layout, ReadOptions, Roles, Source};
use evalpipe_sources::Sources;

#[derive(Default)]
pub(crate) struct Table {
    pub columns: Columns,
    /// Without roles.
    pub rows: Vec<Row<'static>>,
    /// Where each row starts in its file.
    pub lines: Vec<u64>,
}

/// For each role, the column or dotted path that holds it.
pub(crate) type Places = BTreeMap<Role, String>;

impl Table {
    pub fn read(
        sources: Sources,
        layout: &Layout,
        places: &Places,
        scratch: &Path,
    ) -> Result<Table> {
        let expected = Vec::from_iter(places.values().cloned());
        let options = ReadOptions { scratch, layout, expected: &expected, should_stop: &|| false };
        let dataset = sources.read(options, &Progress::default())?;
        let mut table = Table { columns: dataset.columns().clone(), ..Default::default() };
        for part in 0..dataset.parts().len() {
            let batch = dataset.batch(part)?;
            table.rows.extend(batch.owned_rows());
            table.lines.extend(batch.lines);
        }
        Ok(table)
    }
}

/// The roles of these columns. A place that they lack was meant for another dataset, and is ignored.
pub(crate) fn roles(title: &str, columns: &Columns, places: &Places) -> Result<Roles> {
    let mut places = places.clone();
    places.retain(|_, path| path.is_empty() || columns.find(path).is_some());
    let roles = Roles::resolve(columns, &places)
        .map_err(|errors| Error::Input(format!("{title}: {}", errors[0])))?;
    match [Role::Query, Role::Messages, Role::GroundTruth]
        .into_iter()
        .find_map(|role| roles.ambiguity(role))
    {
        Some(error) => Err(Error::Input(format!("{title}: {error}"))),
        None => Ok(roles),
    }
}

/// Whether the path reads from this column.
pub(crate) fn reads(path: &str, column: &str) -> bool {
    let starts_at = |path: &str| {
        evalpipe_core::same_name(path, column)
            || path.strip_prefix(column).is_some_and(|rest| rest.starts_with('.'))
    };
    starts_at(path) || path.split('+').any(starts_at)
}

/// Whether a column holds what an application answered: by its role, or else by its name.
pub(crate) fn is_output(column: &str, places: &Places) -> bool {
    const OUTPUTS: [Role; 2] = [Role::Response, Role::ToolCalls];
    let held = Vec::from_iter(
        places.iter().filter(|(_, path)| reads(path, column)).map(|(role, _)| *role),
    );
    if held.is_empty() {
        let mut names = OUTPUTS.iter().flat_map(|role| role.column_names());
        return names.any(|name| evalpipe_core::same_name(name, column));
    }
    held.iter().any(|role| OUTPUTS.contains(role))
}

/// The pipeline's, if this is one of its data files.
pub(crate) fn layout(path: &Path, pipeline: Option<&Pipeline>) -> Layout {
    let of_pipeline = || {
        let (pipeline, real) = (pipeline?, path.canonicalize().ok()?);
        let sources = Source::find(pipeline.config.data.path.as_ref()?, &pipeline.folder).ok()?;
        let mut files = sources.into_iter().filter_map(|source| source.path?.canonicalize().ok());
        files.any(|file| file == real).then(|| pipeline.config.data.layout())
    };
    of_pipeline().unwrap_or_default()
}
