//! The rows of a run: read, checked against the plan, given ids, and selected.

mod checks;
mod edits;
mod files;
mod index;
mod inputs;
mod premises;
mod repeated;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::StringArray;
use evalpipe_core::{Error, Result, Role, Row, count, interface};
use evalpipe_ingest::{Batch, Dataset, Layout, ReadOptions, Roles, Source};
use evalpipe_sources::Sources;
use evalpipe_store::{Categories, RESULTS_JSONL, RowText, Run, ScoreTable};
use evalpipe_variant as variant;
use serde::{Deserialize, Serialize};

use crate::plan::{Metric, MetricKind, Plan};

pub use self::edits::{Edited, Edits, present_version};
pub use self::files::{RowFiles, stored_column};
pub use self::index::passes_filter;

/// The rows that a run evaluates, with their ids and roles.
pub struct Data {
    pub dataset: Dataset,
    pub roles: Roles,
    pub ids: StringArray,
    /// Each row's number before any were left out.
    pub positions: Arc<[u32]>,
    pub clusters: Option<Categories>,
    pub slices: Vec<Categories>,
    /// As a run records it.
    pub about: evalpipe_store::DataRecord,
    /// The files on this machine that it came from.
    pub files: Vec<PathBuf>,
    /// Present if the pipeline lists `files`.
    pub row_files: Option<RowFiles>,
    /// Present for a shard.
    pub whole: Option<Whole>,
}

/// The rows that a shard is a part of.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whole {
    pub rows: usize,
    /// Whether they are all that the pipeline asks for.
    pub is_complete: bool,
}

/// What a command leaves out, on top of the pipeline's own filter and sample.
#[derive(Clone, Copy, Default)]
pub struct Selection {
    pub limit: Option<usize>,
    /// A size and a seed, in place of the pipeline's sample.
    pub sample: Option<(usize, u64)>,
}

impl Data {
    /// The pipeline's data, or `path` in its place.
    pub fn load(plan: &Plan, path: Option<&str>, selection: Selection) -> Result<Data> {
        let pipeline = plan.pipeline();
        let config = &pipeline.config.data;
        let (path, sources) = match path {
            Some(path) => (path.to_owned(), plan.executor.sources(path, Path::new(""))?),
            None => own_sources(plan)?,
        };
        let path = interface::shown_path(&path);
        let files = sources.all.iter().filter_map(|source| source.path.clone()).collect();
        let mut dataset = read(plan, sources, &config.layout())?;
        let row_files = RowFiles::read(plan, &mut dataset)?;
        let roles = inputs::check(plan, path, &dataset, &config.columns, &plan.variants)?;
        let own_columns = plan.variants.iter().filter_map(|variant| match &variant.source {
            variant::Source::Column(name) => Some(name),
            _ => None,
        });
        let responses = roles.places(Role::Response).iter().chain(own_columns);
        for name in responses
            .filter_map(|name| dataset.columns().find(name).map(str::to_owned))
            .collect::<Vec<_>>()
        {
            dataset.keep_empty_cells(&name);
        }
        premises::check(plan, path, &dataset, &roles)?;
        let is_narrowed =
            ["sample", "filter"].iter().any(|key| pipeline.is_overridden(&["data", key]));
        let about = evalpipe_store::DataRecord {
            path: plan.env().redact(path).into_owned(),
            digest: dataset.digest().to_owned(),
            is_whole: !is_narrowed,
            ..Default::default()
        };
        let data = index::build(plan, dataset, roles, about, selection, None)?;
        if let Some(row_files) = &row_files {
            row_files.check_models(plan, &data)?;
        }
        Ok(Data { files, row_files, ..data })
    }

    /// A stored run's rows with the responses that it got, and without its scores. Also gives
    /// what `edits` did.
    pub fn of_run(
        plan: &Plan,
        run: &Run,
        selection: Selection,
        edits: Option<Edits>,
    ) -> Result<(Data, Edited)> {
        let table = run.scores()?;
        let (mut dataset, file) = (stored_rows(plan, run, &table)?, run.folder.join(RESULTS_JSONL));
        let mut stored = run.summary.data.clone();
        dataset.keep_columns(&stored.columns);
        // The input's checks gave way to their score.
        for checks in plan.metrics.iter().filter_map(Metric::checks) {
            let given_way = format!("input.{}", checks.column);
            if dataset.columns().contains(&given_way) {
                dataset.rename(&given_way, &checks.column);
            }
        }
        let mut edited = Edited::default();
        if let Some(edits) = edits {
            (dataset, edited) = edits::apply(plan, run, &table, &dataset, edits)?;
            if let Edits::AllColumns(file) = edits {
                let (path, id, matched) = (&stored.path, &run.summary.id, edited.matched);
                tracing::info!(
                    "{path} has changed: {matched} of the {} of run {id} take its present references and other columns. \
                     Rows that are not found in it are scored as they were, and its new rows have no response",
                    count(table.rows(), "row")
                );
                file.dataset.digest().clone_into(&mut stored.digest);
            }
        }
        let mut mapping = plan.pipeline().config.data.columns.clone();
        mapping.extend(stored.roles.clone());
        mapping.retain(|_, path| path.is_empty() || dataset.columns().find(path).is_some());
        let roles =
            inputs::check(plan, &format!("run {}", run.summary.id), &dataset, &mapping, &[])?;
        // Old responses say nothing about the application as it is now, so they make no baseline.
        let about = evalpipe_store::DataRecord { is_whole: false, ..stored };
        let row_files = RowFiles::of_stored(plan, &dataset)?;
        let data = index::build(plan, dataset, roles, about, selection, Some(&table.ids))?;
        Ok((Data { files: vec![file], row_files, ..data }, edited))
    }

    pub fn rows(&self) -> usize {
        self.positions.len()
    }

    /// Shows each row with its id. What `visit` refuses is an error at the row's line.
    pub fn each_row(&self, mut visit: impl FnMut(&str, &Row) -> Result<(), String>) -> Result<()> {
        for (part, rows) in self.dataset.parts().enumerate() {
            let batch = self.dataset.batch(part)?;
            for (place, row) in (0..batch.len()).map(self.roles.rows(&batch)).enumerate() {
                visit(self.ids.value(rows.start + place), &row)
                    .map_err(|message| batch.error(place, message))?;
            }
        }
        Ok(())
    }

    /// Shows the rows to the metrics that weigh words by how many references have them.
    pub fn fit_idf(&self, plan: &Plan) -> Result<()> {
        for metric in &plan.metrics {
            let MetricKind::Encoder(encoder) = &metric.kind else { continue };
            let mut encoder = encoder.write().unwrap_or_else(std::sync::PoisonError::into_inner);
            if !encoder.wants_references() {
                continue;
            }
            for part in 0..self.dataset.parts().len() {
                let batch = self.dataset.batch(part)?;
                let rows = (0..batch.len()).map(self.roles.rows(&batch));
                encoder.learn(
                    &rows.filter(|row| row.role(Role::GroundTruth).is_some()).collect::<Vec<_>>(),
                );
            }
        }
        Ok(())
    }
}

/// The pipeline's own data, and what runs call it.
fn own_sources(plan: &Plan) -> Result<(String, Sources)> {
    let pipeline = plan.pipeline();
    if let Some(path) = &pipeline.config.data.path {
        return Ok((path.clone(), plan.executor.sources(path, &pipeline.folder)?));
    }
    if let Some(rows) = pipeline.inline_rows() {
        return Ok((pipeline.file_name().to_owned(), vec![rows].into()));
    }
    let mut checker = pipeline.checker();
    let option = interface::option_with("data", "FILE");
    checker.report(
        &["data"],
        format!("say where the rows are: `path` under [data], [[data.rows]] tables, or {option}"),
    );
    Err(checker.into_error(plan.env()))
}

/// A stored run's rows, with its scores' texts or even its scores among their columns.
fn stored_rows(plan: &Plan, run: &Run, table: &ScoreTable) -> Result<Dataset> {
    if let RowText::Objects(results) = &table.text {
        let (title, scratch) = (format!("run {}", run.summary.id), plan.executor.store.scratch()?);
        let batch = |part| {
            plan.executor.progress.check()?;
            Ok(Batch { file: title.as_str().into(), ..results.texts(part)? })
        };
        return Dataset::of_batches(&scratch, (0..results.parts().len()).map(batch));
    }
    let file = run.folder.join(RESULTS_JSONL);
    let dataset = read(plan, vec![Source::file(file.clone())].into(), &Layout::default())?;
    if dataset.rows() != table.rows() {
        return Err(Error::Input(format!("{} was changed after the run wrote it", file.display())));
    }
    Ok(dataset)
}

fn read(plan: &Plan, sources: Sources, layout: &Layout) -> Result<Dataset> {
    plan.executor.progress.stage("Reading", None);
    let config = &plan.pipeline().config.data;
    let read_by_metrics = plan
        .metrics
        .iter()
        .flat_map(|metric| &metric.description.inputs)
        .map(|input| input.name().to_owned());
    let named = config
        .columns
        .values()
        .chain(config.slice_by.as_slice())
        .chain(config.grouped_by())
        .cloned();
    let read_by_variants = plan.variants.iter().flat_map(|variant| match &variant.source {
        variant::Source::Column(name) => vec![name.clone()],
        _ => variant.steps().iter().flat_map(|step| step.needs().to_vec()).collect(),
    });
    let filtered = plan
        .filter
        .iter()
        .flat_map(|filter| &filter.variables)
        .map(|variable| variable.name.clone());
    let options = ReadOptions {
        scratch: &plan.executor.store.scratch()?,
        layout,
        expected: &named
            .chain(read_by_metrics)
            .chain(read_by_variants)
            .chain(filtered)
            .collect::<Vec<_>>(),
        should_stop: &|| plan.executor.progress.stop.is_cancelled(),
    };
    sources.read(options, &plan.executor.progress)
}

/// Reads single rows in any order, and is quickest in their own.
#[derive(Default)]
pub(crate) struct Cursor {
    held: Option<(usize, Batch)>,
}

impl Cursor {
    pub fn row(&mut self, data: &Data, row: usize) -> Result<Row<'static>> {
        let (part, place) = data.dataset.locate(row);
        let batch = match &mut self.held {
            Some((held, batch)) if *held == part => batch,
            stale => &mut stale.insert((part, data.dataset.batch(part)?)).1,
        };
        let mut row = data.roles.rows(batch)(place).into_owned();
        if let Some(files) = &data.row_files {
            files.attach(&mut row);
        }
        Ok(row)
    }
}
