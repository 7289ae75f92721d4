//! What a dry run would have asked.

use std::collections::HashSet;

use evalpipe_providers::tokens::Tokens;
use serde::Serialize;

use super::Inner;
use crate::cache::Key;
use crate::pricing::BATCH_FACTOR;
use crate::{CallError, Request, lock};

/// The tokens of a short reply, of a long one, and of one with long reasoning.
const SHORT_REPLY: u64 = 20;
const LONG_REPLY: u64 = 1000;
const REASONED_REPLY: u64 = 4000;

/// What a dry run would have asked of one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Forecast {
    /// The model's identity.
    pub model: String,
    pub calls: u64,
    /// Estimated from the length of the text.
    pub input_tokens: u64,
    /// The least and the most that the replies are likely to take, with reasoning.
    pub output_tokens: [u64; 2],
    /// US dollars for the input tokens alone. Absent without prices.
    pub cost: Option<f64>,
    /// The least and the most that the calls are likely to cost in all.
    pub cost_range: Option<[f64; 2]>,
    pub first_request: Option<Request>,
}

#[derive(Default)]
pub(crate) struct Rehearsal {
    pub forecasts: Vec<Forecast>,
    seen: HashSet<Key>,
}

impl Inner {
    /// In a dry run, notes the call and defers it. Calls with the same key count once.
    /// A chat comes with its limit on the reply's tokens.
    pub fn rehearse(
        &self,
        key: Option<Key>,
        tokens: Tokens,
        chat: Option<(&Request, Option<u64>)>,
    ) -> Result<(), CallError> {
        let Some(rehearsal) = &self.shared.rehearsal else { return Ok(()) };
        let Rehearsal { forecasts, seen } = &mut *lock(rehearsal);
        if key.is_none_or(|key| seen.insert(key)) {
            let index = forecasts.iter().position(|known| known.model == self.identity);
            let index = index.unwrap_or_else(|| {
                let shown = |(request, _): (&Request, _)| {
                    request.redacted(&self.shared.env.secrets).into_owned()
                };
                let (model, first_request) = (self.identity.clone(), chat.map(shown));
                forecasts.push(Forecast { model, first_request, ..Forecast::default() });
                forecasts.len() - 1
            });
            let is_judge = key.is_some() && chat.is_some();
            let factor = if is_judge && self.settings.batch { BATCH_FACTOR } else { 1.0 };
            let cost = |input, output| {
                self.pricing.estimate(Tokens { output, ..Tokens::of_input(input) }, factor).cost
            };
            let [least, most] =
                chat.map_or([0, 0], |(_, limit)| self.likely_output(limit, is_judge));
            // Tokenizers differ, and a judge will also read a response that is not written yet.
            let most_input = tokens.input * 3 / 2 + if is_judge { LONG_REPLY } else { 0 };
            let forecast = &mut forecasts[index];
            forecast.calls += 1;
            forecast.input_tokens += tokens.input;
            forecast.output_tokens =
                [forecast.output_tokens[0] + least, forecast.output_tokens[1] + most];
            if let Some(cost) = cost(tokens.input, 0) {
                *forecast.cost.get_or_insert(0.0) += cost;
            }
            let so_far = if forecast.calls == 1 { Some([0.0; 2]) } else { forecast.cost_range };
            let range = cost(tokens.input * 3 / 4, least).zip(cost(most_input, most));
            forecast.cost_range =
                so_far.zip(range).map(|([low, high], more)| [low + more.0, high + more.1]);
        }
        Err(CallError::Deferred)
    }

    fn likely_output(&self, limit: Option<u64>, is_judge: bool) -> [u64; 2] {
        let may_reason = self.pricing.listing.is_none_or(|listing| listing.reasons);
        let usual = if may_reason { REASONED_REPLY } else { LONG_REPLY };
        let most = match limit {
            // A judge that thinks is given more room.
            Some(limit) if is_judge && may_reason => limit.max(usual),
            limit => limit.unwrap_or(usual),
        };
        [SHORT_REPLY.min(limit.unwrap_or(SHORT_REPLY)), most]
    }
}
