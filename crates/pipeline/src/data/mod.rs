//! The rows of a run: read, checked against the plan, given ids, and selected.

mod edits;
mod index;
mod inputs;
mod premises;
mod repeated;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::StringArray;
use evalpipe_core::{Role, Row};
use evalpipe_ingest::{Batch, Dataset, Layout, ReadOptions, Roles, Source};
use evalpipe_store::{Categories, RESULTS_JSONL, Run};
use serde::{Deserialize, Serialize};

pub(crate) use self::edits::{Edited, Edits, edited};
pub(crate) use self::index::passes_filter;
use crate::plan::{Engine, Plan};
use crate::{Error, Result, Watch, count, remote, variant};

pub(crate) struct Data {
    pub dataset: Dataset,
    pub roles: Roles,
    pub ids: StringArray,
    /// Each row's number before any were left out.
    pub positions: Arc<[u32]>,
    pub clusters: Option<Categories>,
    pub slices: Vec<Categories>,
    /// As a run records it.
    pub about: evalpipe_store::Data,
    /// The files on this machine that it came from.
    pub files: Vec<PathBuf>,
    /// Present for a shard.
    pub whole: Option<Whole>,
}

/// The rows that a shard is a part of.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Whole {
    pub rows: usize,
    /// Whether they are all that the pipeline asks for.
    pub is_complete: bool,
}

/// What the command line leaves out, on top of the pipeline's own filter and sample.
#[derive(Clone, Copy, Default)]
pub(crate) struct Selection {
    pub limit: Option<usize>,
}

impl Data {
    /// The pipeline's data, or `path` in its place.
    pub fn load(
        plan: &Plan,
        path: Option<&str>,
        selection: Selection,
        watch: &Watch,
    ) -> Result<Data> {
        let pipeline = &plan.pipeline;
        let config = &pipeline.config.data;
        let (path, sources) = match (path, &config.path) {
            (Some(path), _) => (path, remote::sources(path, Path::new(""), plan.env(), watch)?),
            (None, Some(path)) => {
                (path.as_str(), remote::sources(path, &pipeline.folder, plan.env(), watch)?)
            }
            (None, None) => {
                let mut checker = pipeline.checker();
                checker.report(
                    &["data"],
                    "say where the rows are: `path` under [data], or `--data FILE`",
                );
                return Err(checker.into_error(plan.env()));
            }
        };
        let files = sources.all.iter().filter_map(|source| source.path.clone()).collect();
        let mut dataset = read(plan, sources, &config.layout(), watch)?;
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
        let about = evalpipe_store::Data {
            path: plan.env().redact(path).into_owned(),
            digest: dataset.digest().to_owned(),
            is_whole: !is_narrowed,
            ..Default::default()
        };
        let data = index::build(plan, dataset, roles, about, selection, None, watch)?;
        Ok(Data { files, ..data })
    }

    /// A stored run's rows with the responses that it got, and without its scores. Also gives
    /// what `edits` did.
    pub fn of_run(
        plan: &Plan,
        run: &Run,
        selection: Selection,
        edits: Option<Edits>,
        watch: &Watch,
    ) -> Result<(Data, Edited)> {
        let table = run.scores()?;
        let file = run.folder.join(RESULTS_JSONL);
        let mut dataset =
            read(plan, vec![Source::file(file.clone())].into(), &Layout::default(), watch)?;
        if dataset.rows() != table.rows() {
            return Err(Error::Input(format!(
                "{} was changed after the run wrote it",
                file.display()
            )));
        }
        let mut stored = run.summary.data.clone();
        dataset.keep_columns(&stored.columns);
        let mut edited = Edited::default();
        if let Some(edits) = edits {
            (dataset, edited) = edits::apply(plan, run, &table, &dataset, edits, watch)?;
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
        let mut mapping = plan.pipeline.config.data.columns.clone();
        mapping.extend(stored.roles.clone());
        mapping.retain(|_, path| dataset.columns().find(path).is_some());
        let roles =
            inputs::check(plan, &format!("run {}", run.summary.id), &dataset, &mapping, &[])?;
        // Old responses say nothing about the application as it is now, so they make no baseline.
        let about = evalpipe_store::Data { is_whole: false, ..stored };
        let data = index::build(plan, dataset, roles, about, selection, Some(&table.ids), watch)?;
        Ok((Data { files: vec![file], ..data }, edited))
    }

    pub fn rows(&self) -> usize {
        self.positions.len()
    }

    /// Shows the rows to the metrics that weigh words by how many references have them.
    pub fn teach(&self, plan: &Plan) -> Result<()> {
        for metric in &plan.metrics {
            let Engine::Encoder(encoder) = &metric.engine else { continue };
            let mut encoder = encoder.write().unwrap_or_else(std::sync::PoisonError::into_inner);
            for part in (0..self.dataset.parts().len()).take(if encoder.wants_references() {
                usize::MAX
            } else {
                0
            }) {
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

fn read(plan: &Plan, sources: remote::Sources, layout: &Layout, watch: &Watch) -> Result<Dataset> {
    watch.stage("Reading", None);
    let config = &plan.pipeline.config.data;
    let read_by_metrics = plan
        .metrics
        .iter()
        .flat_map(|metric| &metric.description.inputs)
        .map(|input| input.name().to_owned());
    let named = config
        .columns
        .values()
        .chain(config.slice_by.as_slice())
        .chain(&config.cluster_by)
        .cloned();
    let read_by_variants = plan.variants.iter().flat_map(|variant| match &variant.source {
        variant::Source::Column(name) => vec![name.clone()],
        _ => variant.steps().iter().flat_map(|step| step.needs().to_vec()).collect(),
    });
    let filtered = plan.filter.iter().flat_map(|own| &own.variables).map(|own| own.name.clone());
    let options = ReadOptions {
        scratch: &plan.project.store.scratch()?,
        layout,
        expected: &named
            .chain(read_by_metrics)
            .chain(read_by_variants)
            .chain(filtered)
            .collect::<Vec<_>>(),
        should_stop: &|| watch.stop.is_cancelled(),
    };
    sources.read(options, watch)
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
        Ok(data.roles.rows(batch)(place).into_owned())
    }
}
