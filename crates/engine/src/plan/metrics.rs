//! Building metrics from their specs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use evalpipe_answer::Extractor;
use evalpipe_config::catalog::{ChecksOptions, Entry, Family};
use evalpipe_config::{
    CodeSpec, CommonOptions, MetricSource, MetricSpec, PromptSource, RowMetric, RowOptions,
    in_toml_terms,
};
use evalpipe_core::{
    Description, Env, Input, OptionError, Options, Role, Scale, Turns, digest, signature,
};
use evalpipe_encoder::Models;
use evalpipe_judge::JudgeSpec;
use serde_json::json;

use super::Planner;
use super::checks::Checks;
use super::metric::{Metric, MetricKind, PaidMetric};
use super::models::Purpose;

/// A metric's own part, before the keys that all metrics take are applied.
struct Built {
    description: Description,
    kind: MetricKind,
    names: Vec<String>,
    row_options: Option<RowOptions>,
    /// The signature without what a function has captured, which may be the very fault that was mended before a resume.
    lasting_signature: Option<String>,
}

/// A local model is loaded only when nothing else is wrong, since that may be a download.
enum Staged {
    Built(Box<Built>),
    Local(evalpipe_encoder::Spec),
}

impl Built {
    fn new(description: Description, kind: MetricKind) -> Built {
        Built { description, kind, names: Vec::new(), row_options: None, lasting_signature: None }
    }
}

impl From<Built> for Staged {
    fn from(built: Built) -> Staged {
        Staged::Built(built.into())
    }
}

impl Planner<'_> {
    pub(super) async fn metrics(&mut self, specs: &[MetricSpec]) -> Vec<Metric> {
        let mut staged = Vec::new();
        for spec in specs {
            staged.extend(self.stage(spec).await.map(|metric| (spec, metric)));
        }
        let models = super::local::models(&self.pipeline.env, &self.executor.progress);
        let mut metrics = Vec::new();
        for (spec, metric) in staged {
            metrics.extend(self.load(spec, metric, &models).await);
        }
        metrics
    }

    /// One metric that is no part of the plan, such as a row's check.
    pub(super) async fn metric(&mut self, spec: &MetricSpec, models: &Models) -> Option<Metric> {
        let staged = self.stage(spec).await?;
        self.load(spec, staged, models).await
    }

    async fn load(&mut self, spec: &MetricSpec, staged: Staged, models: &Models) -> Option<Metric> {
        let built = match staged {
            Staged::Built(built) => *built,
            Staged::Local(local) => {
                let (description, kind) = self.local(&spec.key, local, models).await?;
                Built::new(description, kind)
            }
        };
        Some(self.complete(spec, built))
    }

    /// The metric's `extract`, unless it has no response to apply to.
    fn extractor(&mut self, spec: &MetricSpec, metric: &Metric) -> Option<Extractor> {
        let extractor = Extractor::new(spec.common.extract.as_ref()?).and_then(|extractor| {
            let reads_response = metric.may_read(|name| Role::named(name) == Some(Role::Response));
            reads_response
                .then_some(extractor)
                .ok_or("this metric does not read the response. Remove `extract`".to_owned())
        });
        let extractor = extractor.map_err(|message| OptionError::at("extract", message));
        self.checker.accept(&["metrics", &spec.key], extractor)
    }

    fn complete(&mut self, spec: &MetricSpec, built: Built) -> Metric {
        let (MetricSpec { key, common, source }, env) = (spec, &self.pipeline.env);
        let Built { description, kind, names, row_options, lasting_signature } = built;
        if let Some((threshold, scale @ Scale(low, high))) =
            common.threshold.zip(common.scale.or(description.scale))
            && !scale.contains(threshold)
        {
            self.checker.report(
                &["metrics", key, "threshold"],
                format!("{threshold} is outside the metric's scale of {low} to {high}"),
            );
        }
        let signature = lasting_signature.unwrap_or_else(|| description.signature.clone());
        let lasting = overridden(Description { signature, ..description.clone() }, common, env);
        let metric = Metric {
            key: key.clone(),
            description: overridden(description, common, env),
            fingerprint: digest(lasting.signature.as_bytes()),
            builtin: if let MetricSource::Builtin { entry, .. } = source {
                Some(entry.name)
            } else {
                None
            },
            when: common
                .when
                .as_ref()
                .and_then(|source| self.expression(&["metrics", key], "when", source)),
            reads: Vec::new(),
            kind,
            names,
            row_options,
            extractor: None,
            reference: None,
            asked_by: Vec::new(),
        };
        Metric { extractor: self.extractor(spec, &metric), ..metric }
    }

    async fn stage(&mut self, spec: &MetricSpec) -> Option<Staged> {
        let path = &["metrics", spec.key.as_str()];
        match &spec.source {
            MetricSource::Expr(source) => {
                let expr = self.expression(path, "expr", source)?;
                let needs = expr
                    .variables
                    .iter()
                    .filter(|variable| variable.is_needed)
                    .map(|variable| variable.name.as_str());
                let reads =
                    Vec::from_iter(expr.variables.iter().map(|variable| variable.name.as_str()));
                let description =
                    describe(signature("expr", 1, &json!({"expr": source})), needs, &reads);
                Some(Built::new(description, MetricKind::Expr(expr)).into())
            }
            MetricSource::Code { code, columns } => {
                self.worker(path, code, columns).await.map(Staged::from)
            }
            MetricSource::Judge { prompt: source, options } => {
                let prompt = self.prompt(path, source).await?;
                if let PromptSource::Registered(_) = source {
                    self.registered.insert(prompt.name().to_owned(), prompt.source().to_owned());
                }
                let build = |options: &Options| {
                    JudgeSpec::custom(prompt.clone(), spec.common.scale, options)
                };
                self.judge(path, options, build).map(Staged::from)
            }
            MetricSource::Builtin { entry, options } => {
                self.builtin(path, &spec.common, entry, options)
            }
        }
    }

    fn builtin(
        &mut self,
        path: &[&str; 2],
        common: &CommonOptions,
        entry: &Entry,
        options: &Options,
    ) -> Option<Staged> {
        let folder = &self.pipeline.folder;
        match entry.family {
            Family::Code(builtin) => {
                let built =
                    RowOptions::find(options, builtin.options).and_then(|by_row| match by_row {
                        Some(by_row) => {
                            Ok(Box::new(RowMetric::new(builtin, by_row, folder.clone())?) as _)
                        }
                        None => (builtin.build)(options, folder),
                    });
                let metric = self.accept_options(path, built)?;
                Some(Built::new(metric.description().clone(), MetricKind::Code(metric)).into())
            }
            Family::Judge(builtin) => {
                let built =
                    self.judge(path, options, |options| (builtin.build)(options, folder))?;
                if common.scale.is_some() && common.scale != built.description.scale {
                    let Entry { name, range, .. } = entry;
                    let remedy = format!(
                        "For another scale, edit the prompt that `evalpipe metrics {name} --export` prints"
                    );
                    self.checker.report(
                        &[path[0], path[1], "scale"],
                        format!("`{name}` gives {range}. {remedy}"),
                    );
                }
                Some(built.into())
            }
            Family::Checks => {
                let ChecksOptions { column } =
                    self.accept_options(path, evalpipe_core::parse_options(options))?;
                let (description, checks) = Checks::new(self, column, common.extract.clone());
                Some(
                    Built::new(description, MetricKind::Paid(PaidMetric::Checks(checks.into())))
                        .into(),
                )
            }
            Family::Encoder(builtin) => {
                if self.checker.accept(path, RowOptions::find(options, builtin.options))?.is_some()
                {
                    let fault = "a model is loaded once for all rows, so this metric's options cannot read one";
                    return self.checker.accept(path, Err(OptionError::general(fault)));
                }
                let spec = self.accept_options(path, (builtin.build)(options, folder))?;
                let Some(name) = spec
                    .model_name()
                    .filter(|name| self.pipeline.config.models.contains_key(*name))
                else {
                    return Some(Staged::Local(spec));
                };
                let model = self.model(path, Some(name), Purpose::Judge, None)?;
                let hosted = self.checker.accept(path, spec.hosted(model))?;
                Some(
                    Built::new(
                        hosted.description().clone(),
                        MetricKind::Paid(PaidMetric::Embeddings(hosted.into())),
                    )
                    .into(),
                )
            }
        }
    }

    fn judge(
        &mut self,
        path: &[&str; 2],
        options: &Options,
        build: impl Fn(&Options) -> Result<JudgeSpec, OptionError>,
    ) -> Option<Built> {
        let row_options =
            self.checker.accept(path, RowOptions::find(options, evalpipe_judge::custom_options))?;
        let spec = match &row_options {
            Some(by_row) => by_row.build_stand_in(build),
            None => build(options),
        };
        let spec = self.accept_options(path, spec)?;
        let model = |name| self.model(path, name, Purpose::Judge, Some(spec.prompt()));
        let judge =
            spec.bind(path[1], spec.model_names().into_iter().map(model).collect::<Option<_>>()?);
        self.checker.accept(path, judge.check_models())?;
        if let Some(advice) = judge.advice() {
            tracing::warn!("{advice}");
        }
        let description = match &row_options {
            Some(by_row) => by_row.describe(judge.description().clone()),
            None => judge.description().clone(),
        };
        let names = spec.output_names().into_iter().map(str::to_owned).collect();
        Some(Built {
            names,
            row_options,
            ..Built::new(description, MetricKind::Paid(PaidMetric::Judge(judge.into())))
        })
    }

    async fn worker(
        &mut self,
        path: &[&str; 2],
        code: &CodeSpec,
        columns: &BTreeMap<String, String>,
    ) -> Option<Built> {
        let pool = self.pool(path, code).await?;
        let signed = |captured: Option<&String>| {
            let (title, args) = (&pool.launch.title, &pool.launch.shown_args);
            let settings = json!({"of": title, "code": pool.digest(), "captured": captured, "args": args, "columns": columns});
            signature(code.program.key(), 1, &settings)
        };
        let needs = pool
            .greeting
            .needs
            .iter()
            .filter(|name| !columns.contains_key(*name))
            .chain(columns.values());
        let reads = pool
            .greeting
            .reads
            .iter()
            .flatten()
            .map(|name| columns.get(name).unwrap_or(name).as_str());
        let description = describe(
            signed(pool.greeting.captured.as_ref()),
            needs.map(String::as_str),
            &Vec::from_iter(reads),
        );
        let lasting_signature = Some(signed(None));
        let paid = PaidMetric::Worker { pool: Box::new(pool), columns: columns.clone() };
        Some(Built { lasting_signature, ..Built::new(description, MetricKind::Paid(paid)) })
    }

    fn accept_options<T>(&mut self, path: &[&str], built: Result<T, OptionError>) -> Option<T> {
        self.checker.accept(
            path,
            built.map_err(|error| OptionError { message: in_toml_terms(&error.message), ..error }),
        )
    }
}

/// For users' code. It sees a chat whole if it reads the chat and not the response.
fn describe<'a>(
    signature: String,
    needs: impl Iterator<Item = &'a str>,
    reads: &[&str],
) -> Description {
    let reads_role = |role| reads.iter().any(|name| Role::named(name) == Some(role));
    let reads_chat = reads_role(Role::Messages) || reads.contains(&evalpipe_core::STEPS);
    let turns = if reads_chat && !reads_role(Role::Response) { Turns::Whole } else { Turns::Mean };
    let inputs = needs.map(|name| Input::Column(name.to_owned())).collect();
    Description { inputs, turns, ..Description::new(signature, &[]).parsing() }
}

fn overridden(mut description: Description, common: &CommonOptions, env: &Env) -> Description {
    // An option may have come from a secret variable, and signatures are stored.
    if let Cow::Owned(redacted) = env.redact(&description.signature) {
        description.signature =
            format!("{redacted}|{}", evalpipe_core::digest(description.signature.as_bytes()));
    }
    if let Some(Scale(low, high)) = common.scale.filter(|scale| Some(*scale) != description.scale) {
        description.signature += &format!("|scale:{low}..{high}");
        description.scale = common.scale;
    }
    if let Some(when) = &common.when {
        description.is_conditional = true;
        description.signature += &format!("|when:{}", evalpipe_core::digest(when.as_bytes()));
    }
    if let Some(extract) = &common.extract {
        description.signature +=
            &format!("|extract:{}", digest(json!(extract).to_string().as_bytes()));
    }
    description.higher_is_better = common.higher_is_better.unwrap_or(description.higher_is_better);
    description.threshold = common.threshold.or(description.threshold);
    description
}
