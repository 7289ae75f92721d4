//! What a dry run would have asked.

use std::collections::HashSet;

use serde::Serialize;

use crate::cache::Key;
use crate::ledger::Tokens;
use crate::model::Inner;
use crate::{CallError, Request, lock};

/// What a dry run would have asked of one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Forecast {
    /// The model's identity.
    pub model: String,
    pub calls: u64,
    /// Estimated from the length of the text.
    pub input_tokens: u64,
    /// Of the input tokens alone. Absent without prices.
    pub cost: Option<f64>,
    pub first_request: Option<Request>,
}

#[derive(Default)]
pub(crate) struct Rehearsal {
    pub forecasts: Vec<Forecast>,
    seen: HashSet<Key>,
}

impl Inner {
    /// In a dry run, notes the call and defers it. Calls with the same key count once.
    pub fn rehearse(
        &self,
        key: Option<Key>,
        tokens: Tokens,
        request: Option<&Request>,
    ) -> Result<(), CallError> {
        let Some(rehearsal) = &self.shared.rehearsal else { return Ok(()) };
        let Rehearsal { forecasts, seen } = &mut *lock(rehearsal);
        if key.is_none_or(|key| seen.insert(key)) {
            let index = forecasts.iter().position(|known| known.model == self.identity);
            let index = index.unwrap_or_else(|| {
                let shown = |request: &Request| request.redacted(&self.shared.env.secrets);
                let (model, first_request) = (self.identity.clone(), request.map(shown));
                forecasts.push(Forecast { model, first_request, ..Forecast::default() });
                forecasts.len() - 1
            });
            let batched = self.settings.batch && key.is_some() && request.is_some();
            let share = if batched { crate::batch::PRICE } else { 1.0 };
            let forecast = &mut forecasts[index];
            forecast.calls += 1;
            forecast.input_tokens += tokens.input;
            if let Some(cost) = Tokens::of_input(tokens.input).usage(&self.settings, share).cost {
                *forecast.cost.get_or_insert(0.0) += cost;
            }
        }
        Err(CallError::Deferred)
    }
}
