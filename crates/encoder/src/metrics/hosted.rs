//! The metrics on embeddings, with vectors from an endpoint.

use evalpipe_core::{Description, Outcome, Row, signature};
use evalpipe_llm::{CallError, Meter, Model};
use serde_json::json;

use super::similarity::{Comparison, Method};
use crate::windows::pieces;

/// A token is at least a byte, so a piece fits the usual limit of 8,191 tokens in any language.
const PIECE_BYTES: usize = 8000;

/// An embedding metric on a hosted model, which batches, paces and caches the calls.
pub struct Hosted {
    description: Description,
    comparison: Comparison,
    model: Model,
}

impl Hosted {
    pub(super) fn new(mut comparison: Comparison, model: Model) -> Hosted {
        // There is no tokenizer here to cut by, and no reference whose cut should be matched.
        if comparison.method == Method::Cut {
            comparison.method = Method::Whole;
        }
        let mut settings = comparison.settings();
        settings["model"] = json!(model.configuration());
        let description =
            Description::new(signature(comparison.name, 1, &settings), &comparison.roles);
        Hosted { description: comparison.with_range(description), comparison, model }
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub async fn score(&self, row: &Row<'_>, meter: &Meter) -> Result<Outcome, CallError> {
        let texts = match self.comparison.texts(row) {
            Ok(texts) => texts,
            Err(outcome) => return Ok(outcome),
        };
        // A blank text has no pieces, which suits the endpoints that refuse one.
        let (mut inputs, mut counts) = (Vec::new(), Vec::new());
        for text in &texts {
            let before = inputs.len();
            inputs.extend(pieces(text, PIECE_BYTES).map(str::to_owned));
            counts.push(inputs.len() - before);
        }
        let vectors =
            if inputs.is_empty() { Vec::new() } else { self.model.embed(&inputs, meter).await? };
        let is_usable = |vector: &Vec<f32>| {
            vector.len() == vectors[0].len()
                && vector.iter().all(|value| value.is_finite())
                && vector.iter().any(|value| *value != 0.0)
        };
        if vectors.len() != inputs.len() || !vectors.iter().all(is_usable) {
            return Ok(Outcome::Failed(
                "the endpoint's embeddings are missing, all zero or of unequal sizes".into(),
            ));
        }
        Ok(Outcome::of(self.comparison.score(&counts, vectors, false)))
    }
}
