//! G-Eval (Liu et al., 2023): the model writes its own steps, and its score is weighted by the
//! probability of each possible one.

use evalpipe_core::Scale;
use evalpipe_llm::{CallError, Meter, Model, TokenLogprob};
use futures::future::join_all;
use serde_json::Value as Json;

use super::ask::{Question, row_fault, settle};
use super::combine::{Scores, combine, usable};
use super::{Judge, Subject, expectation};
use crate::json_in;
use crate::reply::{Ending, read};

/// How often to ask a model that gives no probabilities, unless `samples` says.
const SAMPLES: u32 = 10;

const TOP_LOGPROBS: u32 = 20;

impl Judge {
    /// The samples of the panel's `member`.
    pub(super) async fn g_eval(
        &self,
        member: usize,
        subject: &Subject<'_>,
    ) -> Result<Vec<Scores>, CallError> {
        let (model, meter) = (&self.models[member], subject.meter);
        let mut inputs = subject.inputs.clone();
        if self.spec.options.steps.is_none() {
            let steps =
                self.steps[member].get_or_try_init(|| self.write_steps(model, meter)).await?;
            inputs.insert("steps".into(), steps.clone().into());
        }
        let mut request = self.request(model, inputs, subject)?;
        request.parameters.insert("logprobs".into(), true.into());
        if !model.parameters().contains_key("top_logprobs") {
            request.parameters.entry("top_logprobs").or_insert(TOP_LOGPROBS.into());
        }
        let ask = async |sample| {
            let question = self.question(model, &request, sample, meter);
            let answer = question.ask(|reply, ending| {
                let mut scores = read(&reply.text, ending, &self.spec.expected)?;
                let weighted = match (&scores[..], self.spec.judging.scale) {
                    ([only], Some(scale)) => only
                        .value
                        .number()
                        .and_then(|stated| weighted(&reply.logprobs, stated, scale)),
                    _ => None,
                };
                weighted.into_iter().for_each(|mean| scores[0].value = mean.into());
                Ok((scores, weighted.is_some()))
            });
            answer.await
        };

        let first = ask(0).await;
        // Samples that are sure to be needed go in the same batch, and into a dry run's count.
        if matches!(first, Err(CallError::Deferred)) {
            let count =
                self.spec.options.samples.or(model.lacks_logprobs(&request).then_some(SAMPLES));
            settle(join_all((1..count.unwrap_or(1)).map(ask)).await)?;
        }
        let (first, is_weighted) = first?;
        let count = self.spec.options.samples.unwrap_or(if is_weighted { 1 } else { SAMPLES });
        let rest = settle(join_all((1..count).map(ask)).await)?;
        let rest = rest.into_iter().map(|sample| sample.map(|(scores, _)| scores));
        let samples = usable([Ok(first)].into_iter().chain(rest).collect())?;
        if self.spec.options.samples.is_some() {
            return Ok(samples);
        }
        // These samples only stand in for probabilities, so they are one answer, with no spread.
        Ok(vec![combine(&[samples])?.into_iter().take(1).collect()])
    }

    async fn write_steps(&self, model: &Model, meter: &Meter) -> Result<Vec<String>, CallError> {
        let mut request = self.spec.prompt.request(&self.spec.constants).map_err(row_fault)?;
        request.parameters.insert("response_format".into(), expectation::steps_format());
        request.parameters.insert("temperature".into(), 0.into());
        let reminder = "Reply with a few short steps, as the JSON object described.";
        let question = Question { model, request: &request, sample: 0, reminder, meter };
        question.ask(|reply, ending| steps(&reply.text, ending)).await
    }
}

/// The steps as a JSON list, or else as lines.
fn steps(reply: &str, ending: Ending) -> Result<Vec<String>, String> {
    let json = json_in(reply).unwrap_or_default();
    let steps: Vec<&str> = match json.get("steps").and_then(Json::as_array) {
        Some(steps) => steps.iter().filter_map(Json::as_str).collect(),
        None if ending == Ending::Finished => {
            reply.rsplit("</think>").take(1).flat_map(str::lines).collect()
        }
        None => Vec::new(),
    };
    let steps = Vec::from_iter(
        steps.iter().map(|step| step.trim()).filter(|step| !step.is_empty()).map(str::to_owned),
    );
    if steps.is_empty() { Err("it gives no evaluation steps".into()) } else { Ok(steps) }
}

/// The mean of the scores that the model weighed where it wrote `stated`.
fn weighted(tokens: &[TokenLogprob], stated: f64, scale: Scale) -> Option<f64> {
    let number = |token: &TokenLogprob| {
        let digits = token.token.trim_matches(|c: char| c.is_whitespace() || "\":,}".contains(c));
        digits.parse::<u32>().ok().map(f64::from).filter(|number| scale.contains(*number))
    };
    // The reason may hold the same digit, so the token must follow the word "score" or be alone.
    let places =
        Vec::from_iter((0..tokens.len()).filter(|at| number(&tokens[*at]) == Some(stated)));
    let follows_label = |at: &&usize| {
        let before =
            String::from_iter(tokens[at.saturating_sub(6)..**at].iter().map(|t| t.token.as_str()));
        before.trim_end_matches(|c: char| !c.is_alphanumeric()).to_lowercase().ends_with("score")
    };
    let place =
        places.iter().rfind(follows_label).or(places.first().filter(|_| places.len() == 1))?;
    // Where 10 is written digit by digit, the token `1` would stand for both.
    let is_ambiguous = scale.1 >= 10.0;
    let choices =
        tokens[*place].top_logprobs.iter().filter_map(|t| Some((number(t)?, t.logprob.exp())));
    let total: f64 = choices.clone().map(|(_, probability)| probability).sum();
    let mean = choices.map(|(score, probability)| score * probability).sum::<f64>() / total;
    (total > 0.0 && mean.is_finite() && !is_ambiguous).then(|| mean.clamp(scale.0, scale.1))
}
