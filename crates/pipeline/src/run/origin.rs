//! What a run records about how it was made.

use std::collections::BTreeMap;

use evalpipe_core::digest;
use evalpipe_engine::{Metric, PaidMetric, Plan, Workload};
use evalpipe_llm::Model;
use evalpipe_store::{DataRecord, FORMAT, Fingerprint, Git, Group, Origin, Summary, new_id};
use jiff::Timestamp;
use serde_json::json;

/// A summary for each workload, as it is before anything is scored.
pub(crate) fn summaries(
    plan: &Plan,
    workloads: &[Workload],
    git: Option<Git>,
    is_scheduled: bool,
) -> Vec<Summary> {
    let (mut shared, mut fingerprints) = (BTreeMap::new(), BTreeMap::new());
    let mut judges_read = BTreeMap::new();
    for metric in &plan.metrics {
        let mut fingerprint = metric.fingerprint.clone();
        for (setting, value) in judge_settings(metric) {
            let Some(value) = value else { continue };
            // Checks learn their judges from the rows, so their signature does not name them.
            if metric.checks().is_some() {
                fingerprint += &format!("|{}", digest(value.as_bytes()));
            }
            shared.insert(setting, value);
        }
        fingerprints.insert(Fingerprint::Metric(metric.key.clone()), fingerprint);
        if let Some(PaidMetric::Judge(judge)) = metric.paid() {
            let is_registered = plan.registered.contains_key(judge.prompt().name());
            let prompt =
                if is_registered { judge.prompt().name() } else { judge.prompt().digest() };
            shared.insert(format!("judge.{}.template", metric.key), prompt.to_owned());
            let needed = metric.description.inputs.iter().map(|input| input.name().to_owned());
            let read = needed.chain(judge.prompt().all_variables().iter().cloned());
            judges_read.insert(metric.key.clone(), read.collect());
        }
    }
    let config = &plan.pipeline().config.data;
    let summary = |(position, workload): (usize, &Workload)| {
        let (mut settings, mut fingerprints, mut prompts) =
            (shared.clone(), fingerprints.clone(), plan.registered.clone());
        let present =
            workload.variant.as_ref().map(|variant| variant.settings()).unwrap_or_default();
        let data = json!([
            workload.data.about.digest,
            workload.data.roles.mapping(),
            config.filter,
            config.sample,
            config.seed
        ]);
        let chosen = workload.data.about.chosen.as_deref().unwrap_or_default();
        fingerprints.insert(Fingerprint::Data, digest(format!("{data}{chosen}").as_bytes()));
        fingerprints.insert(Fingerprint::Variant, digest(json!(present).to_string().as_bytes()));
        settings.extend(present);
        let headers = workload.variant.as_ref().map(|variant| variant.headers_digest());
        if let Some(headers) = headers.filter(|headers| !headers.is_empty()) {
            settings.insert("variant.headers".to_owned(), headers.clone());
            fingerprints.insert(Fingerprint::Headers, headers);
        }
        settings.extend(config.filter.clone().map(|filter| ("data.filter".to_owned(), filter)));
        settings.extend(config.sample.map(|rows| ("data.sample".to_owned(), rows.to_string())));
        prompts.extend(workload.variant.iter().flat_map(|variant| variant.prompts()));
        settings
            .values_mut()
            .chain(prompts.values_mut())
            .for_each(|text| *text = plan.env().redact(text).into_owned());
        let origin = Origin {
            pipeline: plan.pipeline().file.as_ref().map(|file| file.display().to_string()),
            git: git.clone(),
            overrides: plan.pipeline().overrides.clone(),
            reads: workload.variant.as_ref().and_then(|variant| variant.reads()),
            axes: workload.variant.as_ref().map(|variant| variant.axes.clone()).unwrap_or_default(),
            rules: json!(plan.pipeline().rules),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            judges_read: judges_read.clone(),
            served_by: BTreeMap::new(),
            is_reused: workload.reusable.is_some(),
            tracking: json!(plan.pipeline().config.tracking.without_server(plan.env())),
            is_scheduled,
            settings,
            prompts,
            fingerprints,
        };
        Summary {
            variant: workload.variant.as_ref().and_then(|variant| variant.name.clone()),
            rows: workload.data.rows(),
            experiment: plan.pipeline().experiment(),
            group: Group { id: String::new(), position, size: workloads.len() },
            data: DataRecord {
                is_whole: workload.data.about.is_whole && workload.reusable.is_none(),
                ..workload.data.about.clone()
            },
            format: FORMAT,
            origin,
            ..Default::default()
        }
    };
    renewed(workloads.iter().enumerate().map(summary).collect())
}

/// The settings that record a metric's judges: their models, and those models' parameters.
pub(super) fn judge_settings(metric: &Metric) -> [(String, Option<String>); 2] {
    let mut models = metric.judges();
    if metric.checks().is_some() {
        models.sort_by_key(Model::configuration);
    }
    let names = Vec::from_iter(models.iter().map(|model| model.identity().to_owned()));
    let tuned = models.iter().filter(|model| !model.parameters().is_empty());
    let parameters = Vec::from_iter(tuned.map(Model::configuration));
    [("model", names), ("parameters", parameters)].map(|(name, values)| {
        (format!("judge.{}.{name}", metric.key), (!values.is_empty()).then(|| values.join(", ")))
    })
}

/// The same runs under new ids, starting now.
pub(crate) fn renewed(mut summaries: Vec<Summary>) -> Vec<Summary> {
    let (group, started) = (new_id(), Timestamp::now());
    for summary in &mut summaries {
        (summary.id, summary.group.id, summary.started) = (new_id(), group.clone(), started);
    }
    summaries
}
