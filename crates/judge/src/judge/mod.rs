//! Scoring a row by asking models.

mod ask;
mod builtins;
mod combine;
mod expectation;
mod g_eval;
mod items;
mod options;
mod pairwise;
mod safety;
mod spec;
mod subject;

use evalpipe_core::{
    Description, Name, OptionError, Options, Outcome, Role, Row, Scale, same_name,
};
use evalpipe_llm::{CallError, Meter, Model, Request};
use evalpipe_prompt::{Inputs, tagged};
use futures::future::join_all;
use serde_json::Value as Json;
use tokio::sync::OnceCell;

use crate::reply::{is_score, read, verdicts};
use ask::{Question, add_user_text, row_fault, settle};
use combine::{Scores, combine, usable};
use options::Method;
use subject::Subject;

pub use self::builtins::{BUILTINS, builtin_source};
pub use ask::Stop;
pub(crate) use options::builtin_options;
pub use options::custom_options;
pub use pairwise::BASELINE_RESPONSE;
pub use spec::JudgeSpec;

/// A judge with its models.
pub struct Judge {
    key: String,
    description: Description,
    spec: JudgeSpec,
    models: Vec<Model>,
    reminder: String,
    /// The steps that each model wrote for G-Eval.
    steps: Vec<OnceCell<Vec<String>>>,
}

impl Judge {
    fn new(key: &str, description: Description, spec: JudgeSpec, models: Vec<Model>) -> Judge {
        let steps = models.iter().map(|_| OnceCell::new()).collect();
        Judge { key: key.to_owned(), description, reminder: reminder(&spec), spec, models, steps }
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn prompt(&self) -> &evalpipe_prompt::Prompt {
        &self.spec.prompt
    }

    pub fn models(&self) -> &[Model] {
        &self.models
    }

    /// Whether it wants the files of this column. One that never sees the question has no use for them.
    pub fn looks_at(&self, column: &str) -> bool {
        let sees_question = [Role::Query, Role::Context, Role::Messages]
            .into_iter()
            .any(|role| self.spec.reads(role));
        self.spec.options.files.unwrap_or(sees_question || self.spec.prompt.names(column))
    }

    /// The same judge with other options, such as a row's own criteria.
    pub fn with_options(&self, options: &Options) -> Result<Judge, OptionError> {
        let spec = JudgeSpec::custom(self.spec.prompt.clone(), self.spec.given_scale, options)?;
        Ok(spec.bind(&self.key, self.models.clone()))
    }

    /// Refuses a classifier for anything but the harms that it rates.
    pub fn check_models(&self) -> Result<(), OptionError> {
        let classifier = self.models.iter().find(|model| safety::is_moderator(model));
        if let Some(model) = classifier.filter(|_| self.spec.judging.harm.is_none()) {
            return Err(OptionError::general(format!(
                "{} rates only hate_unfairness, violence, self_harm and sexual. Give `{}` a chat model with `model`",
                model.identity(),
                self.key
            )));
        }
        Ok(())
    }

    /// A setting that is allowed, and probably wastes calls.
    pub fn advice(&self) -> Option<String> {
        let setter = self.models.iter().find_map(|model| self.sets_temperature_zero(model))?;
        (self.spec.samples() > 1).then(|| {
            format!(
                "{setter} sets the temperature to 0, so the samples of `{}` will hardly differ. Give it a \
                 `temperature` above 0, or remove `samples`",
                self.key
            )
        })
    }

    /// What makes the model give the same reply each time, if anything does.
    fn sets_temperature_zero<'a>(&'a self, model: &'a Model) -> Option<&'a str> {
        let of = |parameters: &Inputs| parameters.get("temperature").and_then(Json::as_f64);
        let setters = [
            (self.spec.options.temperature, "this metric"),
            (of(self.spec.prompt.parameters()), self.spec.prompt.name()),
            (of(model.parameters()), model.name()),
        ];
        let (temperature, setter) = setters.into_iter().find(|(setting, _)| setting.is_some())?;
        (temperature == Some(0.0)).then_some(setter)
    }

    /// A fault that concerns only this row is its outcome.
    pub async fn score(&self, row: &Row<'_>, meter: &Meter) -> Result<Outcome, Stop> {
        let subject = match Subject::new(&self.spec, row, meter) {
            Ok(subject) => subject,
            Err(fault) => return Ok(Outcome::Failed(fault)),
        };
        match self.scores(&subject).await {
            Ok(scores) if scores.is_empty() => Ok(Outcome::Skipped),
            Ok(scores) => Ok(Outcome::Scored(scores)),
            Err(CallError::Row(fault)) => Ok(Outcome::Failed(fault.message)),
            Err(CallError::Halt(halt)) => Err(Stop::Halt(halt)),
            Err(CallError::Deferred) => Err(Stop::Deferred),
        }
    }

    async fn scores(&self, subject: &Subject<'_>) -> Result<Scores, CallError> {
        let members = (0..self.models.len()).map(|member| self.samples(member, subject));
        // A panel without one of its members would be another judge.
        let mut panel =
            settle(join_all(members).await)?.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut scores = match &mut panel[..] {
            [] => return Err(row_fault("the judge has no model")),
            [samples] if samples.len() == 1 => samples.swap_remove(0),
            _ => combine(&panel)?,
        };
        if self.spec.judging.method == Method::Severity {
            scores.extend(scores.first().and_then(|score| score.value.number()).map(safety::label));
        }
        Ok(scores)
    }

    /// The usable answers of one member of the panel.
    async fn samples(
        &self,
        member: usize,
        subject: &Subject<'_>,
    ) -> Result<Vec<Scores>, CallError> {
        let (model, judging) = (&self.models[member], &self.spec.judging);
        if judging.method == Method::GEval {
            return self.g_eval(member, subject).await;
        }
        if let Some(harm) = judging.harm.filter(|_| safety::is_moderator(model)) {
            return Ok(vec![safety::moderate(model, harm, subject).await?]);
        }
        let asked = (0..self.spec.samples()).map(async |sample| match judging.method {
            Method::Pairwise => self.compare(model, sample, subject).await,
            Method::Claims | Method::Ranking | Method::Checklist => {
                self.count(model, sample, subject).await
            }
            _ => self.rate(model, sample, subject).await,
        });
        let answers = settle(join_all(asked).await)?.into_iter();
        usable(
            answers.map(|a| a.or_else(|fault| safety::from_filter(fault, judging.harm))).collect(),
        )
    }

    async fn rate(
        &self,
        model: &Model,
        sample: u32,
        subject: &Subject<'_>,
    ) -> Result<Scores, CallError> {
        let expected = &self.spec.expected;
        let mut request = self.request(model, subject.inputs.clone(), subject)?;
        if self.spec.options.aspects.is_some() && !self.spec.judging.takes.is_empty() {
            let format = expectation::aspects_format(&expected.aspects, expected.scale);
            request.parameters.insert("response_format".into(), format);
        }
        let question = self.question(model, &request, sample, subject.meter);
        let mut scores = question.ask(|reply, ending| read(&reply.text, ending, expected)).await?;
        let is_named =
            |name: &Name, test: &dyn Fn(&str) -> bool| matches!(name, Name::Own(own) if test(own));
        let place =
            |test: &dyn Fn(&str) -> bool| scores.iter().position(|s| is_named(&s.name, test));
        // A column of the key's own name, or one called just `score`, is the metric's own.
        if let Some(found) = place(&|name| same_name(name, &self.key)).or_else(|| place(&is_score))
        {
            scores[found].name = Name::Key;
        }
        Ok(scores)
    }

    /// Asks for a verdict on each claim, chunk or point of the checklist.
    async fn count(
        &self,
        model: &Model,
        sample: u32,
        subject: &Subject<'_>,
    ) -> Result<Scores, CallError> {
        let method = self.spec.judging.method;
        let checklist = self.spec.options.checklist.as_deref().unwrap_or_default();
        let mut inputs = subject.inputs.clone();
        let mut count = (method == Method::Checklist).then_some(checklist.len());
        if method == Method::Ranking {
            if let Some(fault) = subject.row.object_fault(Role::Context, Role::Context.name()) {
                return Err(row_fault(fault));
            }
            let chunks = subject.row.texts(Role::Context);
            let context =
                inputs.iter_mut().filter(|(name, _)| Role::named(name) == Some(Role::Context));
            context.for_each(|(_, value)| *value = Json::from(chunks.clone()));
            count = Some(chunks.len());
        }
        if count == Some(0) {
            return Ok(Vec::new());
        }
        let mut request = self.request(model, inputs, subject)?;
        if let Some(count) = count {
            request
                .parameters
                .insert("response_format".into(), expectation::numbered_format(count));
        }
        let question = self.question(model, &request, sample, subject.meter);
        let verdicts = question.ask(|reply, _| verdicts(&reply.text, count)).await?;
        Ok(match method {
            Method::Ranking => items::average_precision(&verdicts),
            _ => items::share(&verdicts, checklist),
        })
    }

    fn request(
        &self,
        model: &Model,
        inputs: Inputs,
        subject: &Subject<'_>,
    ) -> Result<Request, CallError> {
        let mut files = self.spec.prompt.files_of(subject.row);
        files.retain(|file| self.looks_at(&file.column));
        let mut request = self.spec.prompt.request_about(inputs, &files).map_err(row_fault)?;
        let shown = self
            .spec
            .appended
            .iter()
            .filter_map(|name| Some(tagged(name, subject.inputs.get(name)?)));
        let shown = shown.collect::<Vec<_>>().join("\n\n");
        if !shown.is_empty() {
            add_user_text(&mut request, &shown);
        }
        if !subject.attachments.is_empty() {
            add_user_text(
                &mut request,
                "These were attached to the messages above, in this order:",
            );
            let last = request.messages.len() - 1;
            for part in &subject.attachments {
                request.messages[last].push(part.clone());
            }
        }
        if let Some(temperature) = self.spec.options.temperature {
            request.parameters.insert("temperature".into(), temperature.into());
        } else if !model.parameters().contains_key("temperature") {
            // Samples at 0 would all be the same.
            let is_sampled = self.spec.samples() > 1 || self.spec.judging.method == Method::GEval;
            request.parameters.entry("temperature").or_insert(u8::from(is_sampled).into());
        }
        // The model would otherwise sort a copy.
        request.parameters.sort_keys();
        Ok(request)
    }

    fn question<'a>(
        &'a self,
        model: &'a Model,
        request: &'a Request,
        sample: u32,
        meter: &'a Meter,
    ) -> Question<'a> {
        Question { model, request, sample, reminder: &self.reminder, meter }
    }
}

/// What a second attempt adds to the prompt.
fn reminder(spec: &JudgeSpec) -> String {
    let expected = &spec.expected;
    let labels = Vec::from_iter(expected.labels.iter().map(|(label, _)| label.as_str())).join(", ");
    let value = match expected.scale {
        _ if matches!(
            spec.judging.method,
            Method::Claims | Method::Ranking | Method::Checklist
        ) =>
        {
            return "Reply with the JSON object described and nothing else. Keep reasons short."
                .into();
        }
        _ if !labels.is_empty() => format!("exactly one of: {labels}"),
        Some(Scale(low, high)) => format!("one number from {low} to {high}"),
        None => "one definite value".to_owned(),
    };
    let names =
        Vec::from_iter(expected.aspects.iter().map(|aspect| aspect.name.as_str())).join(", ");
    let subject = if names.is_empty() { "Your verdict".into() } else { format!("Each of {names}") };
    format!("Reply briefly, in the format asked for. {subject} must be {value}.")
}
