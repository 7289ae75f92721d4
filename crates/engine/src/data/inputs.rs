//! Whether the data has every column that the plan reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evalpipe_config::Checker;
use evalpipe_core::{Cell, Result, Role, Row, interface, nearest};
use evalpipe_ingest::{Columns, Dataset, Roles};
use evalpipe_prompt::{Expr, Prompt};
use evalpipe_variant::{Source, Step, VARIANT_SCORES, Variant};

use crate::plan::{PaidMetric, Plan};

const SAMPLE_ROWS: usize = 50;

struct Inputs<'a> {
    file: &'a str,
    columns: &'a Columns,
    /// The first rows, which show what lies within the columns.
    sample: &'a [Row<'a>],
    roles: &'a Roles,
    checker: Checker<'a>,
}

pub(super) fn check(
    plan: &Plan,
    file: &str,
    dataset: &Dataset,
    mapping: &BTreeMap<Role, String>,
    variants: &[Arc<Variant>],
) -> Result<Roles> {
    let (mut checker, columns) = (plan.pipeline().checker(), dataset.columns());
    let mut roles = match Roles::resolve(columns, mapping) {
        Ok(roles) => roles,
        Err(errors) => {
            errors.iter().for_each(|error| {
                checker.report(&["data", "columns", error.role.name()], format!("{file}: {error}"))
            });
            return Err(checker.into_error(plan.env()));
        }
    };
    roles.check_across_rows(dataset)?;
    let is_read = |role: Role| {
        plan.metrics.iter().any(|metric| metric.may_read(|name| Role::named(name) == Some(role)))
            || variants.iter().flat_map(|variant| variant.steps()).any(|step| step.may_read(role))
    };
    let matters = |role: &Role| match role {
        Role::Response => variants.is_empty(),
        Role::Context | Role::GroundTruth | Role::ToolDefinitions => is_read(*role),
        _ => true,
    };
    for error in Role::ALL.into_iter().filter(matters).filter_map(|role| roles.ambiguity(role)) {
        checker.report(&["data", "path"], format!("{file}: {error}"));
    }
    checker.finish(plan.env())?;

    let first = dataset.batch(0)?;
    let sample = Vec::from_iter((0..first.len().min(SAMPLE_ROWS)).map(roles.rows(&first)));
    let mut inputs = Inputs {
        file,
        columns,
        sample: &sample,
        roles: &roles,
        checker: plan.pipeline().checker(),
    };
    let data = &plan.pipeline().config.data;
    data.slice_by
        .as_slice()
        .iter()
        .for_each(|name| inputs.require(&["data", "slice_by"], name, &[]));
    data.cluster_by.iter().for_each(|name| inputs.require(&["data", "cluster_by"], name, &[]));
    data.trials_by.iter().for_each(|name| inputs.require(&["data", "trials_by"], name, &[]));
    for variable in plan
        .filter
        .iter()
        .flat_map(|filter| &filter.variables)
        .filter(|variable| variable.is_needed)
    {
        inputs.require(&["data", "filter"], &variable.name, &[]);
    }
    for variant in variants {
        let path = ["variants", variant.name.as_deref().unwrap_or_default()];
        if let Source::Column(name) = &variant.source {
            inputs.require(&path, name, &[]);
        }
        for (position, step) in variant.steps().iter().enumerate() {
            if let Some(prompt) = step.prompt() {
                inputs.check_braces(&path, prompt, &variant.steps()[..position]);
            }
            step.needs()
                .iter()
                .for_each(|name| inputs.require(&path, name, &variant.steps()[..position]));
        }
    }
    for metric in &plan.metrics {
        let path = ["metrics", metric.key.as_str()];
        let reads_own_column = metric.checks().is_some_and(|checks| checks.column == metric.key);
        if (columns.contains(&metric.key) && !reads_own_column)
            || (!variants.is_empty() && metric.key == Role::Response.name())
        {
            let key = &metric.key;
            let remedy = match metric.builtin {
                Some(kind) => {
                    format!("as in `{key}_2 = {{ type = \"{kind}\" }}` or `-m {key}_2={kind}`")
                }
                None => format!("such as `{key}_2`"),
            };
            inputs.checker.report_key(
                &path,
                format!(
                    "{file} already has a column `{key}`. Give the metric another key, {remedy}"
                ),
            );
        }
        for variable in metric
            .when
            .iter()
            .flat_map(|when| &when.variables)
            .filter(|variable| variable.is_needed)
        {
            let steps = variants.first().map_or(&[][..], |variant| variant.steps());
            inputs.require(&["metrics", &metric.key, "when"], &variable.name, steps);
        }
        if let Some(PaidMetric::Judge(judge)) = metric.paid() {
            inputs.check_braces(
                &path,
                judge.prompt(),
                variants.first().map_or(&[], |variant| variant.steps()),
            );
        }
        for name in metric.description.inputs.iter().map(|input| input.name()) {
            let is_given = !variants.is_empty() && Role::named(name) == Some(Role::Response);
            if is_given || name == evalpipe_judge::BASELINE_RESPONSE {
                continue;
            }
            let giver = variants
                .iter()
                .map(|variant| variant.steps())
                .find(|steps| steps.iter().any(|step| step.may_give(name)));
            inputs.require(&path, name, giver.unwrap_or_default());
        }
    }
    for (column, gate) in plan.pipeline().rules.gates.iter() {
        let Some(Ok(picks)) = gate.picks().map(Expr::compile) else { continue };
        let is_score = |name: &str| {
            plan.metrics.iter().any(|metric| metric.key == name) || VARIANT_SCORES.contains(&name)
        };
        for variable in picks
            .variables
            .iter()
            .filter(|variable| variable.is_needed && !is_score(&variable.name))
        {
            inputs.require(&["gates", column, "must_pass"], &variable.name, &[]);
        }
    }
    inputs.checker.finish(plan.env())?;
    drop(sample);
    Ok(roles)
}

impl Inputs<'_> {
    /// In a format string, a `{name}` that nothing fills is sent as it stands. That may be meant, as
    /// in `{score}`, but not if it is nearly a column's name, or if the prompt then holds nothing of the row.
    fn check_braces(&mut self, path: &[&str], prompt: &Prompt, earlier: &[Step]) {
        let is_single = |name: &str| {
            prompt.source().replace(&format!("{{{{{name}}}}}"), "").contains(&format!("{{{name}}}"))
        };
        let (filled, unfilled): (Vec<_>, Vec<_>) =
            prompt.all_variables().iter().partition(|name| self.supplies(name, earlier));
        let roles = Role::ALL
            .iter()
            .flat_map(|role| role.names())
            .copied()
            .filter(|name| self.supplies(name, earlier));
        let known: BTreeSet<_> = self
            .columns
            .names()
            .chain(roles)
            .chain(earlier.iter().filter_map(|step| step.output.as_deref()))
            .collect();
        for name in unfilled
            .into_iter()
            .filter(|name| is_single(name) && !prompt.variables().contains(name))
        {
            let meant = nearest(name, known.iter().copied())
                .filter(|meant| meant.len().abs_diff(name.len()) <= 1);
            if meant.is_some() || filled.is_empty() {
                let hint =
                    meant.map(|meant| format!(" Did you mean `{{{meant}}}`?")).unwrap_or_default();
                self.checker.report_key(
                    path,
                    format!("no column of {} fills `{{{name}}}`.{hint}", self.file),
                );
            }
        }
        for name in known.iter().filter(|name| {
            is_single(name) && prompt.all_variables().iter().all(|variable| variable != *name)
        }) {
            tracing::warn!(
                "{}: `{{{name}}}` is sent as it stands. In this prompt a value is written `{{{{{name}}}}}`",
                prompt.name()
            );
        }
    }

    fn supplies(&self, name: &str, earlier: &[Step]) -> bool {
        let head = name.split('.').next().unwrap_or(name);
        let role = Role::named(head);
        // A chat's turns may hold these.
        let in_chat = self.roles.has(Role::Messages)
            && !matches!(role, None | Some(Role::Id | Role::ToolDefinitions));
        let is_column =
            self.columns.find(name).is_some() || role.is_some_and(|role| self.roles.has(role));
        let is_within = |row: &Row| {
            let mut row = row.borrowed();
            let answer = row.read_inputs().and_then(|()| row.read_response());
            // A reply that is more than text shows which tools it called, if only that it called none.
            row.get(head).is_some()
                || (role == Some(Role::ToolCalls) && matches!(answer, Ok(Some(_))))
        };
        let has_path = || {
            [Role::Messages, Role::ToolCalls].iter().any(|role| self.supplies(role.name(), earlier))
        };
        is_column
            || in_chat
            || (head == evalpipe_core::STEPS && has_path())
            || earlier.iter().any(|step| step.may_give(head))
            || self.sample.iter().any(is_within)
    }

    fn require(&mut self, path: &[&str], name: &str, earlier: &[Step]) {
        if self.supplies(name, earlier) {
            return;
        }
        let head = name.split('.').next().unwrap_or(name);
        let role = Role::named(head);
        let lists_rows = |(column, cell): &(&str, Option<&Cell>)| {
            !["checks", "assert"].contains(column)
                && cell.is_some_and(|cell| {
                    cell.as_str().starts_with("[{")
                        && evalpipe_core::Transcript::read_cell(cell).is_none()
                })
        };
        let document =
            if let [only] = self.sample { only.columns().find(lists_rows) } else { None };
        let remedy = match (document, role) {
            (Some((list, _)), _) => {
                format!(" If the rows are in `{list}`, say so: `rows = \"{list}\"` under [data]")
            }
            (None, Some(role)) => format!(
                " Name the column or dotted path that holds it: {}",
                interface::column_setting(role, "NAME")
            ),
            (None, None) => String::new(),
        };
        // A column of numbers, such as `response_score`, is never the text that was meant.
        let is_text = |name: &&str| {
            let mut cells = self.sample.iter().filter_map(|row| row.get(name));
            !matches!(role, Some(Role::Query | Role::Response | Role::Context))
                || cells.any(|cell| {
                    cell.as_str().contains(char::is_alphabetic)
                        && cell.as_str().to_lowercase().parse::<bool>().is_err()
                })
        };
        let roles = Role::ALL.into_iter().filter(|role| self.roles.has(*role)).map(Role::name);
        let meant =
            nearest(head, self.columns.names().filter(is_text)).or_else(|| nearest(head, roles));
        let hint = meant.map(|meant| format!(" Did you mean `{meant}`?")).unwrap_or_default();
        let (file, others) = (self.file, self.columns.listed() + &hint);
        self.checker.report_key(path, format!("{file} has no column `{name}`. {others}{remedy}"));
    }
}
