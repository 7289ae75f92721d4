//! The classification head, which turns a text's first token into one number per label.

use super::kernels::{Linear, activate};
use crate::config::{Activation, Config, Family};
use crate::weights::Weights;

pub(super) struct Head {
    dense: Linear,
    activation: Activation,
    output: Linear,
}

impl Head {
    /// `None` for a model that does not classify whole texts.
    pub fn load(weights: &Weights, config: &Config) -> Result<Option<Head>, String> {
        let (dense, activation, output) = match config.family {
            Family::Bert => ("pooler.dense", Activation::Tanh, "classifier"),
            Family::Roberta => ("classifier.dense", Activation::Tanh, "classifier.out_proj"),
            Family::DistilBert => ("pre_classifier", Activation::Relu, "classifier"),
            Family::Deberta => ("pooler.dense", config.pooler_activation, "classifier"),
        };
        let bias = format!("{output}.bias");
        if !config.is_classifier || !weights.has(&bias) {
            return Ok(None);
        }
        let labels = weights.table(&bias, None)?.rows.max(1);
        Ok(Some(Head {
            dense: Linear::load(weights, dense, config.width, config.width)?,
            activation,
            output: Linear::load(weights, output, config.width, labels)?,
        }))
    }

    pub fn labels(&self) -> usize {
        self.output.outputs()
    }

    pub fn logits(&self, first_tokens: &[f32]) -> Vec<f32> {
        let (mut hidden, mut logits) = (Vec::new(), Vec::new());
        self.dense.apply(first_tokens, &mut hidden);
        activate(self.activation, &mut hidden);
        self.output.apply(&hidden, &mut logits);
        logits
    }
}
