//! The classification head, which turns a text's first token into one number per label.

use super::kernels::{activate, add, matrix, multiply};
use crate::config::{Activation, Config, Family};
use crate::weights::Weights;

pub(super) struct Head {
    dense: Dense,
    activation: Activation,
    output: Dense,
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
            dense: Dense::load(weights, dense, config.width, config.width)?,
            activation,
            output: Dense::load(weights, output, config.width, labels)?,
        }))
    }

    pub fn labels(&self) -> usize {
        self.output.bias.len()
    }

    pub fn logits(&self, first_token: &[f32]) -> Vec<f32> {
        let mut hidden = self.dense.apply(first_token);
        activate(self.activation, &mut hidden);
        self.output.apply(&hidden)
    }
}

/// A layer for one vector, of any size.
struct Dense {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl Dense {
    fn load(weights: &Weights, name: &str, inputs: usize, outputs: usize) -> Result<Dense, String> {
        let (weight, bias) = weights.dense(name, inputs, outputs)?;
        Ok(Dense { weight, bias })
    }

    fn apply(&self, input: &[f32]) -> Vec<f32> {
        let (width, mut out) = (input.len(), Vec::new());
        multiply(
            matrix(&self.weight, self.bias.len(), width, width),
            matrix(input, width, 1, 1),
            &mut out,
        );
        add(&mut out, &self.bias);
        out
    }
}
