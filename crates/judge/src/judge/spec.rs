//! A judge as it is configured, before it has a model.

use evalpipe_core::{
    Description, Input, OptionError, Options, Role, Scale, Shape, Turns, parse_options, signature,
};
use evalpipe_llm::Model;
use evalpipe_prompt::{Inputs, Prompt};
use serde_json::{Value as Json, json};

use super::options::{CRITERIA, JudgeOptions, Judging, Method};
use super::{Judge, expectation};
use crate::reply::{Aspect, Expected};

/// Raise it whenever the same replies would give other scores.
const REVISION: u32 = 1;

const MAX_SAMPLES: u32 = 100;

#[derive(Clone, Debug)]
pub struct JudgeSpec {
    pub(super) prompt: Prompt,
    pub(super) options: JudgeOptions,
    pub(super) judging: Judging,
    pub(super) expected: Expected,
    /// Template variables that the options fix.
    pub(super) constants: Inputs,
    /// Inputs that the template never prints, and that the judge is shown after it.
    pub(super) appended: Vec<String>,
    inputs: Vec<Input>,
    pub(super) given_scale: Option<Scale>,
    /// Whether the prompt is a built-in one or an exported copy, and so prints what it reads as it is.
    pub(super) is_builtin: bool,
}

impl JudgeSpec {
    /// A judge from any prompt. `scale` wins over the one in its front matter.
    pub fn custom(
        prompt: Prompt,
        scale: Option<Scale>,
        options: &Options,
    ) -> Result<JudgeSpec, OptionError> {
        let section = prompt.judging().as_object().cloned().unwrap_or_default();
        let mut judging: Judging = parse_options(&section).map_err(|error| {
            let key = error.key.as_ref().map(|key| format!(".{key}")).unwrap_or_default();
            OptionError::at("prompt", format!("{}, `evalpipe{key}`: {error}", prompt.name()))
        })?;
        let given = options;
        let options: JudgeOptions = parse_options(given)?;
        check(&options, &judging, &prompt, given)?;

        judging.scale = scale.or(judging.scale);
        if options.checklist.is_some() && judging.takes.iter().any(|name| name == "checklist") {
            (judging.method, judging.threshold) = (Method::Checklist, None);
        }
        if matches!(
            judging.method,
            Method::Checklist | Method::Claims | Method::Ranking | Method::Pairwise
        ) {
            judging.scale = Some(Scale(0.0, 1.0));
        }
        let labels = options.labels.as_ref().or(judging.labels.as_ref());
        let labels = labels.map(|labels| labels.values()).unwrap_or_default();
        let mut expected = expectation::expected(&prompt, judging.scale, labels);
        if let Some(aspects) = &options.aspects {
            let aspect = |name: &String| Aspect { name: name.clone(), ..Aspect::default() };
            expected.aspects = aspects.keys().map(aspect).collect();
        }

        let mut constants =
            Inputs::from_iter(judging.takes.iter().map(|n| (n.clone(), Json::Null)));
        constants.extend(options.inputs.clone().unwrap_or_default());
        constants
            .extend(CRITERIA.iter().filter_map(|&n| Some((n.to_owned(), given.get(n)?.clone()))));
        let (appended, inputs) = inputs(&prompt, &constants);
        let is_builtin = prompt.title().and_then(crate::builtin_source).is_some()
            && prompt.source().contains("| tagged(");
        Ok(JudgeSpec {
            prompt,
            options,
            judging,
            expected,
            constants,
            appended,
            inputs,
            given_scale: scale,
            is_builtin,
        })
    }

    /// The names in `[models]` that it asks, in the order in which [`JudgeSpec::bind`] takes the
    /// models. `None` is the default judge model.
    pub fn model_names(&self) -> Vec<Option<&str>> {
        match &self.options.models {
            Some(panel) => panel.iter().map(|name| Some(name.as_str())).collect(),
            None => vec![self.options.model.as_deref()],
        }
    }

    pub fn prompt(&self) -> &Prompt {
        &self.prompt
    }

    /// What a row must have.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The names of the scores, if it is known to give several or to name its one.
    pub fn output_names(&self) -> Vec<&str> {
        self.expected.aspects.iter().map(|aspect| aspect.name.as_str()).collect()
    }

    /// The judge whose score goes under `key`.
    pub fn bind(&self, key: &str, models: Vec<Model>) -> Judge {
        let mut spec = self.clone();
        spec.expected.names.push(key.to_owned());
        Judge::new(key, self.describe(&models), spec, models)
    }

    pub(super) fn reads(&self, role: Role) -> bool {
        self.prompt.reads(role) || self.appended.iter().any(|name| Role::named(name) == Some(role))
    }

    pub(super) fn samples(&self) -> u32 {
        self.options.samples.unwrap_or(1)
    }

    fn describe(&self, models: &[Model]) -> Description {
        let mut settings = json!(self.options);
        settings["prompt"] = self.prompt.digest().into();
        settings["scale"] = json!(self.judging.scale);
        let mut configurations = Vec::from_iter(models.iter().map(Model::configuration));
        configurations.sort_unstable();
        settings["models"] = configurations.join(",").into();
        let mut parameters = models.iter().map(Model::parameters).chain([self.prompt.parameters()]);
        let may_sample = self.samples() > 1 || self.judging.method == Method::GEval;
        if may_sample && parameters.any(|parameter| parameter.contains_key("seed")) {
            settings["seeds"] = "rising".into();
        }
        if self.is_builtin && self.reads(Role::ToolCalls) {
            settings["tools"] = "outlined".into();
        }
        Description {
            // A prompt of the user's own may reach into an object.
            parses: !self.is_builtin,
            finds_secrets: false,
            is_conditional: false,
            also_reads: Vec::new(),
            inputs: self.inputs.clone(),
            signature: signature("judge", REVISION, &settings),
            shape: self.shape(models.len() > 1 || self.samples() > 1),
            scale: self.judging.scale,
            higher_is_better: !self.judging.lower_is_better,
            threshold: self.judging.threshold,
            tolerates_no_defect: false,
            defect_at: self.options.defect_at.or(self.judging.defect_at),
            pooling: None,
            turns: match self.judging.worst_turn {
                _ if self.inputs.contains(&Input::Role(Role::Messages))
                    && !self.reads(Role::Response) =>
                {
                    Turns::Whole
                }
                true => Turns::Worst,
                false => Turns::Mean,
            },
        }
    }

    fn shape(&self, is_averaged: bool) -> Shape {
        let declares =
            |kind| self.prompt.declared_outputs().iter().any(|output| output.kind() == kind);
        match self.judging.method {
            Method::Rating | Method::Severity => match self.expected.labels.first() {
                Some((_, value)) if value.number().is_none() => Shape::Label,
                _ if !self.expected.aspects.is_empty() || self.judging.scale.is_none() => {
                    Shape::Unknown
                }
                _ if is_averaged => Shape::Continuous,
                _ if declares("boolean") => Shape::PassFail,
                _ if declares("integer") => Shape::Rating,
                _ => Shape::Unknown,
            },
            _ => Shape::Continuous,
        }
    }
}

/// The names to show after the prompt, and what a row must have.
fn inputs(prompt: &Prompt, constants: &Inputs) -> (Vec<String>, Vec<Input>) {
    let is_free = |name: &&String| !constants.contains_key(*name);
    let is_response = |name: &&String| Role::named(name) == Some(Role::Response);
    let read = Vec::from_iter(prompt.all_variables().iter().filter(is_free));
    let declared = prompt.declared_inputs().iter().filter(|input| is_free(&&input.name));

    // A judge that is shown no row would give every row the same score.
    let mut appended = Vec::from_iter(declared.clone().map(|input| input.name.clone()));
    if !read.is_empty() {
        let reads_response = read.iter().any(is_response);
        appended.retain(|name| is_response(&name) && !reads_response);
    }
    let mut needed = Vec::from_iter(prompt.variables().iter().filter(is_free).cloned());
    let required = declared.filter(|input| input.default().is_none() && !input.is_optional());
    needed.extend(required.map(|input| input.name.clone()).filter(|name| appended.contains(name)));
    if read.is_empty() && appended.is_empty() {
        appended = [Role::Query, Role::Response].map(|role| role.name().to_owned()).into();
    }
    // No default or `if` makes up for the very thing that is judged.
    let judged = |role| {
        read.iter().copied().chain(&appended).find(|name| Role::named(name) == Some(role)).cloned()
    };
    needed.extend(
        judged(Role::Response).or_else(|| judged(Role::Messages).filter(|_| needed.is_empty())),
    );

    let mut inputs = Vec::new();
    for name in needed {
        let input = Role::named(&name).map_or(Input::Column(name), Input::Role);
        if !inputs.contains(&input) {
            inputs.push(input);
        }
    }
    (appended, inputs)
}

fn check(
    options: &JudgeOptions,
    judging: &Judging,
    prompt: &Prompt,
    given: &Options,
) -> Result<(), OptionError> {
    let fault = |key, message: String| Err(OptionError::at(key, message));
    if options.model.is_some() && options.models.is_some() {
        return fault("models", "give `model` or `models`, not both".into());
    }
    if options.samples.is_some_and(|samples| !(1..=MAX_SAMPLES).contains(&samples)) {
        return fault("samples", format!("`samples` must be from 1 to {MAX_SAMPLES}"));
    }
    if options.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
        return fault("temperature", "`temperature` must be from 0 to 2".into());
    }
    let is_blank = |value: &Json| value.as_str().is_some_and(|text| text.trim().is_empty());
    for (key, value) in given.iter().filter(|(key, _)| *key != "inputs") {
        let has_blank = value.as_array().is_some_and(|items| items.iter().any(is_blank));
        if is_blank(value) || has_blank || *value == json!([]) || *value == json!({}) {
            return fault(key, format!("`{key}` is empty, or has an empty item"));
        }
    }
    let panel = options.models.as_deref().unwrap_or_default();
    if let Some((_, name)) = panel.iter().enumerate().find(|(at, name)| panel[..*at].contains(name))
    {
        return fault("models", format!("`{name}` is listed twice; `samples` asks a model again"));
    }

    let is_read = |name: &str| prompt.all_variables().iter().any(|read| read == name);
    let chosen = Vec::from_iter(CRITERIA.into_iter().filter(|name| given.contains_key(*name)));
    if let Some(name) = chosen.iter().find(|name| !is_read(name)) {
        return fault(name, format!("{} does not use `{name}`", prompt.name()));
    }
    if let Some(name) = options.inputs.iter().flat_map(|inputs| inputs.keys()).find(|n| !is_read(n))
    {
        return fault("inputs", format!("{} has no variable `{name}`", prompt.name()));
    }
    let choices = || judging.takes.join("`, `");
    match chosen[..] {
        _ if judging.takes.is_empty() => Ok(()),
        [] => Err(OptionError::general(format!("say what to judge, with one of `{}`", choices()))),
        [_, second, ..] if second != "steps" => {
            fault(second, format!("give only one of `{}`", choices()))
        }
        _ => Ok(()),
    }
}
