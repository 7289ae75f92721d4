//! The `checks` metric, whose real metrics stand in the rows and are built as the rows are read.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use evalpipe_answer::Extract;
use evalpipe_config::{CheckSpec, CheckTest, MetricSource, MetricSpec, split_checks};
use evalpipe_core::{Cell, Description, Error, Input, Role, Row, Scale, Shape, Turns, signature};
use evalpipe_encoder::Models;
use evalpipe_llm::Model;
use foldhash::HashMap;
use serde_json::json;
use tokio::runtime::Handle;

use super::{Metric, MetricKind, PaidMetric, Planner, derived};
use crate::executor::Executor;

/// Past this many different cells or checks, those that were built are dropped.
const MOST_KEPT: usize = 20_000;
const MOST_IN_A_ROW: usize = 1000;

/// Builds each row's checks, once for all the rows that have the same.
pub struct Checks {
    pub column: String,
    /// The metric's own `extract`, which applies to each check that has none.
    extract: Option<Extract>,
    executor: Arc<Executor>,
    runtime: Handle,
    local_models: Models,
    others: OnceLock<Others>,
    by_cell: Kept<Arc<[Arc<Check>]>>,
    by_item: Kept<Vec<Arc<Check>>>,
    used: Mutex<Used>,
    is_paid: AtomicBool,
    has_seen_data: AtomicBool,
}

/// One check of a row, ready to score.
pub struct Check {
    pub title: String,
    pub is_negated: bool,
    pub test: Test,
}

pub enum Test {
    Own(Box<Metric>),
    /// The score `name` of the plan's metric at `position`. `description` has the check's threshold.
    Named {
        position: usize,
        name: String,
        description: Box<Description>,
    },
}

/// Why a row's checks cannot be used.
pub struct CheckFault {
    /// The position in the row's list, if one check is at fault.
    pub item: Option<usize>,
    pub message: String,
}

/// The plan's other metrics, which a check may name.
struct Others {
    /// Each key and declared score, and beside it the position of its metric.
    names: Vec<String>,
    positions: Vec<usize>,
    /// By position.
    descriptions: Vec<Description>,
    /// The positions of the metrics that are scored after the checks.
    later: Vec<usize>,
}

/// What the checks so far have needed.
#[derive(Default)]
struct Used {
    metrics: BTreeSet<usize>,
    models: Vec<Model>,
}

/// Values by the text that they were built from.
struct Kept<T>(RwLock<HashMap<String, T>>);

impl<T: Clone> Kept<T> {
    fn new() -> Self {
        Kept(RwLock::default())
    }

    fn get_or_build<E>(&self, text: &str, build: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(text) {
            return Ok(known.clone());
        }
        let built = build()?;
        let mut kept = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(text.to_owned(), built.clone());
        Ok(built)
    }
}

impl Check {
    pub fn metric(&self) -> Option<&Metric> {
        if let Test::Own(metric) = &self.test { Some(metric) } else { None }
    }

    /// The positions of the plan's metrics whose scores it reads.
    fn reads(&self) -> Vec<usize> {
        match &self.test {
            Test::Own(metric) => metric.reads.iter().map(|(_, position)| *position).collect(),
            Test::Named { position, .. } => vec![*position],
        }
    }
}

impl Checks {
    pub(super) fn new(
        planner: &Planner,
        column: String,
        extract: Option<Extract>,
    ) -> (Description, Checks) {
        let description = Description {
            inputs: vec![Input::Column(column.clone())],
            turns: Turns::Whole,
            ..Description::new(signature("checks", 1, &json!({"column": column})), &[])
        };
        let executor = planner.executor.clone();
        let checks = Checks {
            column,
            extract,
            local_models: super::local::models(executor.env(), &executor.progress),
            executor,
            runtime: Handle::current(),
            others: OnceLock::new(),
            by_cell: Kept::new(),
            by_item: Kept::new(),
            used: Mutex::default(),
            is_paid: false.into(),
            has_seen_data: false.into(),
        };
        (description.scaled(Shape::PassFail, 0.0, 1.0), checks)
    }

    /// Whether any check asks a model. Rows that come one by one, as a monitor's do, always may.
    pub fn is_paid(&self) -> bool {
        self.is_paid.load(Relaxed) || !self.has_seen_data.load(Relaxed)
    }

    /// Says that every row's checks have been built.
    pub(crate) fn finish_reading(&self) {
        self.has_seen_data.store(true, Relaxed);
    }

    pub fn models(&self) -> Vec<Model> {
        self.used().models.clone()
    }

    /// The positions of the plan's metrics that any check reads.
    pub(super) fn metrics_read(&self) -> Vec<usize> {
        self.used().metrics.iter().copied().collect()
    }

    /// Whether one of this row's checks reads the plan's metric at this position.
    pub(super) fn reads(&self, row: &Row, position: usize) -> bool {
        self.of_row(row)
            .is_ok_and(|checks| checks.iter().any(|check| check.reads().contains(&position)))
    }

    /// Empty for a row that has none.
    pub fn of_row(&self, row: &Row) -> Result<Arc<[Arc<Check>]>, CheckFault> {
        let Some(cell) = row.path(&self.column) else { return Ok(Arc::new([])) };
        self.by_cell.get_or_build(cell.as_str(), || {
            Ok(self.of_cell(&cell)?.into_iter().flatten().collect())
        })
    }

    /// For each item of the cell's list, the checks that it stands for.
    pub(crate) fn of_cell(&self, cell: &Cell) -> Result<Vec<Vec<Arc<Check>>>, CheckFault> {
        let in_cell = |message| CheckFault { item: None, message };
        let items = split_checks(cell).map_err(in_cell)?;
        if items.len() > MOST_IN_A_ROW {
            return Err(in_cell(format!(
                "the row has {} checks; the limit is {MOST_IN_A_ROW}",
                items.len()
            )));
        }
        let build = |(item, json): (usize, &String)| {
            let built = self.by_item.get_or_build(json, || {
                let specs = CheckSpec::lower(json, &self.others().names)?;
                specs.into_iter().map(|spec| self.build(spec).map(Arc::new)).collect()
            });
            built.map_err(|message| CheckFault { item: Some(item), message })
        };
        items.iter().enumerate().map(build).collect()
    }

    fn build(&self, spec: CheckSpec) -> Result<Check, String> {
        let (CheckSpec { title, test, is_negated }, others) = (spec, self.others());
        let test = match test {
            CheckTest::Own { spec, reference } => Test::Own(self.metric(*spec, reference)?.into()),
            CheckTest::Named { name, threshold } => {
                let key = name.split('.').next().unwrap_or_default();
                let position = others.position(&name).or(others.position(key));
                let position = position.ok_or_else(|| format!("there is no metric `{name}`"))?;
                let mut description = Box::new(others.descriptions[position].clone());
                description.threshold = threshold.or(description.threshold);
                Test::Named { position, name, description }
            }
        };
        let description = match &test {
            Test::Own(metric) => &metric.description,
            Test::Named { description, .. } => description,
        };
        if !description.has_verdict() {
            return Err(format!(
                "`{title}` gives a score, and not a pass or a failure. Give the check a `threshold`"
            ));
        }
        let check = Check { title, is_negated, test };
        if check.reads().iter().any(|position| others.later.contains(position)) {
            return Err(format!("`{}` reads a score that depends on the checks", check.title));
        }
        self.used().metrics.extend(check.reads());
        Ok(check)
    }

    fn metric(
        &self,
        mut spec: MetricSpec,
        reference: Option<Cell<'static>>,
    ) -> Result<Metric, String> {
        spec.common.extract = spec.common.extract.or_else(|| self.extract.clone());
        let mut planner = Planner::new(&self.executor);
        let built = tokio::task::block_in_place(|| {
            self.runtime.block_on(planner.metric(&spec, &self.local_models))
        });
        let Planner { checker, models, .. } = planner;
        let mut metric = match (checker.finish(self.executor.env()), built) {
            (Ok(()), Some(metric)) => metric,
            (Err(error), _) => return Err(explain(error)),
            (Ok(()), None) => return Err("the check cannot be built".to_owned()),
        };

        if let Some(PaidMetric::Judge(judge)) = metric.paid() {
            let prompt = judge.prompt();
            if !prompt.files().is_empty() || prompt.model_settings(self.executor.env()).is_some() {
                return Err("a check's `template` names no file and no server. Define the judge under [metrics]".to_owned());
            }
        }
        if metric.is_pairwise() {
            return Err(
                "a check has no other response to compare with. Define `pairwise` under [metrics]"
                    .to_owned(),
            );
        }
        if reference.is_some() {
            if !metric.may_read(|name| Role::named(name) == Some(Role::GroundTruth)) {
                return Err(format!("`{}` reads no reference. Remove `reference`", metric.key));
            }
            metric
                .description
                .inputs
                .retain(|input| Role::named(input.name()) != Some(Role::GroundTruth));
            metric.reference = reference;
        }
        let is_checklist = matches!(&spec.source, MetricSource::Builtin { options, .. } if options.contains_key("checklist"));
        if is_checklist && metric.description.scale == Some(Scale(0.0, 1.0)) {
            metric.description.threshold.get_or_insert(1.0);
        }
        derived::link_one(&mut metric, |name| self.others().position(name));

        self.is_paid.fetch_or(metric.paid().is_some(), Relaxed);
        let known = &mut self.used().models;
        for model in models {
            if known.iter().all(|other| other.configuration() != model.configuration()) {
                known.push(model);
            }
        }
        Ok(metric)
    }

    fn others(&self) -> &Others {
        self.others.get().expect("a plan links its checks before it is used")
    }

    fn used(&self) -> std::sync::MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Others {
    fn position(&self, name: &str) -> Option<usize> {
        Some(self.positions[self.names.iter().position(|other| other == name)?])
    }
}

/// The first mistake, without its place in a pipeline that does not hold it.
fn explain(error: Error) -> String {
    let Error::Pipeline(problems) = &error else { return error.to_string() };
    let Some(first) = problems.list.first() else { return error.to_string() };
    match first.path.strip_prefix("metrics.").and_then(|path| path.split_once('.')) {
        Some((_, key)) if !first.message.contains(&format!("`{key}`")) => {
            format!("`{key}`: {}", first.message)
        }
        _ => first.message.clone(),
    }
}

/// Tells each `checks` metric what it may name, and each metric with a `when` who may ask for it.
pub(super) fn link(metrics: &mut [Metric], expression_order: &[usize]) {
    for (place, &at) in expression_order.iter().enumerate() {
        let MetricKind::Paid(PaidMetric::Checks(checks)) = &metrics[at].kind else { continue };
        let (checks, others) =
            (checks.clone(), || metrics.iter().enumerate().filter(|(other, _)| *other != at));
        let keys = others().map(|(position, metric)| (metric.key.clone(), position));
        let declared = others().flat_map(|(position, metric)| {
            metric.names.iter().map(move |name| (name.clone(), position))
        });
        let (names, positions) = keys.chain(declared).unzip();
        checks.others.get_or_init(|| Others {
            names,
            positions,
            descriptions: metrics.iter().map(|metric| metric.description.clone()).collect(),
            later: expression_order[place..].to_vec(),
        });
        for (position, metric) in metrics.iter_mut().enumerate() {
            if metric.when.is_some() && position != at {
                metric.asked_by.push((checks.clone(), position));
            }
        }
    }
}
