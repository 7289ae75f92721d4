//! Whether the data has every column that the plan reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evalpipe_core::{Role, nearest};
use evalpipe_ingest::{Columns, Roles};
use evalpipe_judge::Prompt;

use crate::Result;
use crate::config::Checker;
use crate::plan::{Paid, Plan};
use crate::variant::{Action, Source, Step, Variant};

struct Inputs<'a> {
    file: &'a str,
    columns: &'a Columns,
    roles: &'a Roles,
    checker: Checker<'a>,
}

pub(super) fn check(
    plan: &Plan,
    file: &str,
    columns: &Columns,
    mapping: &BTreeMap<Role, String>,
    variants: &[Arc<Variant>],
) -> Result<Roles> {
    let mut checker = plan.pipeline.checker();
    let roles = match Roles::resolve(columns, mapping) {
        Ok(roles) => roles,
        Err(errors) => {
            errors.iter().for_each(|error| {
                checker.report(&["data", "columns", error.role.name()], format!("{file}: {error}"))
            });
            return Err(checker.into_error(plan.env()));
        }
    };
    let matters = |role: &Role| *role != Role::Response || variants.is_empty();
    for error in Role::ALL.into_iter().filter(matters).filter_map(|role| roles.ambiguity(role)) {
        checker.report(&["data", "path"], format!("{file}: {error}"));
    }
    checker.finish(plan.env())?;

    let mut inputs = Inputs { file, columns, roles: &roles, checker: plan.pipeline.checker() };
    let data = &plan.pipeline.config.data;
    data.slice_by
        .as_slice()
        .iter()
        .for_each(|name| inputs.require(&["data", "slice_by"], name, &[]));
    data.cluster_by.iter().for_each(|name| inputs.require(&["data", "cluster_by"], name, &[]));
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
            if let Action::Prompt(prompt, _) = &step.action {
                inputs.check_braces(&path, prompt, &variant.steps()[..position]);
            }
            step.needs()
                .iter()
                .for_each(|name| inputs.require(&path, name, &variant.steps()[..position]));
        }
    }
    for metric in &plan.metrics {
        let path = ["metrics", metric.key.as_str()];
        if columns.contains(&metric.key)
            || (!variants.is_empty() && metric.key == Role::Response.name())
        {
            let key = &metric.key;
            let kind = plan.pipeline.config.metrics[key]
                .get("type")
                .and_then(|kind| kind.as_str())
                .unwrap_or(key);
            let remedy = match crate::catalog::find(kind) {
                Ok(_) => {
                    format!("as in `{key}_2 = {{ type = \"{kind}\" }}` or `-m {key}_2={kind}`")
                }
                Err(_) => format!("such as `{key}_2`"),
            };
            inputs.checker.report_key(
                &path,
                format!(
                    "{file} already has a column `{key}`. Give the metric another key, {remedy}"
                ),
            );
        }
        for variable in
            metric.when.iter().flat_map(|when| &when.variables).filter(|own| own.is_needed)
        {
            let steps = variants.first().map_or(&[][..], |variant| variant.steps());
            inputs.require(&["metrics", &metric.key, "when"], &variable.name, steps);
        }
        if let Some(Paid::Judge(judge)) = metric.paid() {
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
    inputs.checker.finish(plan.env())?;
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
        for name in known
            .iter()
            .filter(|name| is_single(name) && prompt.all_variables().iter().all(|own| own != *name))
        {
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
        is_column || in_chat || earlier.iter().any(|step| step.may_give(head))
    }

    fn require(&mut self, path: &[&str], name: &str, earlier: &[Step]) {
        if self.supplies(name, earlier) {
            return;
        }
        let head = name.split('.').next().unwrap_or(name);
        let role = Role::named(head);
        let remedy = role.map(|role| {
            format!(" Name the column that holds it: `columns = {{ {role} = \"NAME\" }}` under [data], or `--set data.columns.{role}=NAME`")
        });
        let (file, mut others) = (self.file, self.columns.instead_of(head));
        let roles = Role::ALL.into_iter().filter(|role| self.roles.has(*role)).map(Role::name);
        if let Some(meant) = nearest(head, roles).filter(|_| !others.ends_with('?')) {
            others += &format!(" Did you mean `{meant}`?");
        }
        self.checker.report_key(
            path,
            format!("{file} has no column `{name}`. {others}{}", remedy.unwrap_or_default()),
        );
    }
}
