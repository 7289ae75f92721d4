//! The forward pass that BERT, RoBERTa, DistilBERT and DeBERTa-v3 share, in 32-bit floats.

mod embeddings;
mod head;
mod kernels;
mod layer;
mod linear;
mod relative;

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use serde::Serialize;

use self::embeddings::Embeddings;
use self::head::Head;
pub(crate) use self::kernels::{matrix, multiply};
use self::layer::Layer;
pub(crate) use self::layer::Scratch;
use self::relative::Distances;
use crate::config::{Config, Family};
use crate::tokenizer::Sequence;
use crate::weights::Weights;

/// What is wanted of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    /// A vector of length 1 for every token, after this many layers.
    Tokens(usize),
    Pooled(Pool),
    Logits,
}

/// How the last layer's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pool {
    Mean,
    Max,
    First,
}

pub(crate) struct Network {
    pub config: Config,
    weights: Weights,
    embeddings: Embeddings,
    distances: Option<Distances>,
    /// Filled by [`Network::prepare`], since BERTScore never reaches the last ones.
    layers: Vec<OnceLock<Result<Layer, String>>>,
    head: Option<Head>,
}

impl Network {
    pub fn load(config: Config, weights: Weights) -> Result<Network, String> {
        let relative = config.family == Family::Deberta;
        Ok(Network {
            embeddings: Embeddings::load(&weights, &config)?,
            distances: relative.then(|| Distances::load(&weights, &config)).transpose()?,
            layers: (0..config.layers).map(|_| OnceLock::new()).collect(),
            head: Head::load(&weights, &config)?,
            config,
            weights,
        })
    }

    /// Reads the layers that `output` needs.
    pub fn prepare(&self, output: Output) -> Result<(), String> {
        self.layers[..self.depth(output)].par_iter().enumerate().try_for_each(|(index, slot)| {
            if slot.get().is_none() {
                // Not `get_or_init`: loading runs rayon jobs, one of which could be this very slot.
                let layer =
                    Layer::load(&self.weights, &self.config, self.distances.as_ref(), index);
                let _ = slot.set(layer);
            }
            self.layer(index).map(drop)
        })
    }

    pub fn vocabulary_size(&self) -> usize {
        self.embeddings.vocabulary_size()
    }

    /// `None` without a classification head.
    pub fn label_count(&self) -> Option<usize> {
        self.head.as_ref().map(Head::labels)
    }

    pub fn forward(
        &self,
        batch: &[&Sequence],
        output: Output,
        scratch: &mut Scratch,
    ) -> Result<Vec<Arc<[f32]>>, String> {
        let config = &self.config;
        let lengths: Vec<usize> = batch.iter().map(|sequence| sequence.len()).collect();
        let mut states = Vec::new();
        for sequence in batch {
            self.embeddings.append(&self.weights, config, sequence, &mut states)?;
            states.resize(states.len().next_multiple_of(2 * config.width), 0.0);
        }
        let depth = self.depth(output);
        let first_only = matches!(output, Output::Logits | Output::Pooled(Pool::First));
        for index in 0..depth {
            let first_only = first_only && index + 1 == depth;
            self.layer(index)?.apply(config, &mut states, &lengths, first_only, scratch);
        }
        let mut rest = states.as_mut_slice();
        let finish = |length: &usize| {
            let size = layer::rows(*length, first_only) * config.width;
            let (tokens, others) = std::mem::take(&mut rest).split_at_mut(size);
            rest = others;
            self.finish(&mut tokens[..if first_only { 1 } else { *length } * config.width], output)
        };
        lengths.iter().map(finish).collect()
    }

    fn finish(&self, tokens: &mut [f32], output: Output) -> Result<Arc<[f32]>, String> {
        let width = self.config.width;
        let column = |index| tokens.iter().skip(index).step_by(width).copied();
        Ok(match output {
            Output::Tokens(_) => {
                tokens.chunks_exact_mut(width).for_each(normalize);
                (&*tokens).into()
            }
            Output::Pooled(Pool::Mean | Pool::First) => {
                let mut sum = vec![0.0; width];
                tokens.chunks_exact(width).for_each(|token| kernels::add(&mut sum, token));
                sum.iter().map(|sum| sum / (tokens.len() / width) as f32).collect()
            }
            Output::Pooled(Pool::Max) => {
                (0..width).map(|index| column(index).fold(f32::NEG_INFINITY, f32::max)).collect()
            }
            Output::Logits => {
                self.head.as_ref().ok_or("the model has no head")?.logits(tokens).into()
            }
        })
    }

    fn depth(&self, output: Output) -> usize {
        match output {
            Output::Tokens(depth) => depth,
            Output::Pooled(_) | Output::Logits => self.layers.len(),
        }
    }

    fn layer(&self, index: usize) -> Result<&Layer, String> {
        self.layers[index].get().ok_or("a layer was not loaded")?.as_ref().map_err(String::clone)
    }
}

/// Scales a vector to length 1, unless it is all zeros.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}
