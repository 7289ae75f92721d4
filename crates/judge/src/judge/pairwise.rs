//! Which of two responses is better. Models favour a position, so both orders are asked.

use evalpipe_core::{Name, Role, Score};
use evalpipe_llm::{CallError, Model};
use futures::future::join_all;
use serde_json::Value as Json;

use super::ask::{row_fault, settle};
use super::combine::Scores;
use super::{Judge, Subject};
use crate::reply::read;

/// The column that holds the response to compare with.
pub const BASELINE_RESPONSE: &str = "baseline_response";

const TIE: f64 = 0.5;

impl Judge {
    pub(super) async fn compare(
        &self,
        model: &Model,
        sample: u32,
        subject: &Subject<'_>,
    ) -> Result<Scores, CallError> {
        let inputs = &subject.inputs;
        let response = inputs.keys().find(|name| Role::named(name) == Some(Role::Response));
        let (Some(response), Some(baseline)) = (response, inputs.get(BASELINE_RESPONSE)) else {
            return Err(row_fault(format!(
                "comparing needs a response and a `{BASELINE_RESPONSE}`"
            )));
        };
        if inputs[response] == *baseline {
            return Ok(verdict(Score::new(TIE).because("The two responses are identical."), false));
        }
        let mut swapped = inputs.clone();
        let former: Option<Json> = swapped.insert(response.clone(), baseline.clone());
        swapped.insert(BASELINE_RESPONSE.into(), former.unwrap_or_default());

        let ask = async |inputs| {
            let request = self.request(model, inputs, subject)?;
            let question = self.question(model, &request, sample, subject.meter);
            let answer = question.ask(|reply, ending| {
                let scores = read(&reply.text, ending, &self.spec.expected)?;
                let first = scores.into_iter().next().ok_or("it names no winner")?;
                Ok((first.value.number().ok_or("its label has no score")?, first.reason))
            });
            answer.await
        };
        let answers = settle(join_all([inputs.clone(), swapped].map(ask)).await)?;
        let mut answers = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (as_first, reason) = answers.swap_remove(0);
        let is_flipped = as_first != 1.0 - answers[0].0;
        let lead = match is_flipped {
            true => {
                "The verdict changed with the order. With this response as A and the baseline as B"
            }
            false => "With this response as A and the baseline as B",
        };
        let reason = format!("{lead}: {}", reason.as_deref().unwrap_or("no reason was given."));
        Ok(verdict(Score::new(if is_flipped { TIE } else { as_first }).because(reason), is_flipped))
    }
}

fn verdict(score: Score, is_flipped: bool) -> Scores {
    vec![score, Score::new(is_flipped).named(Name::Detail("flipped".into()))]
}
