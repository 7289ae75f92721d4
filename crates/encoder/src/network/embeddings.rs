//! The vectors that enter the first layer.

use super::kernels::{LayerNorm, add};
use crate::config::{Config, Family};
use crate::tokenizer::Sequence;
use crate::weights::{Table, Weights};

pub(super) struct Embeddings {
    words: Table,
    /// Empty where the architecture has none, as `types` may be.
    positions: Vec<f32>,
    types: Vec<f32>,
    norm: LayerNorm,
}

impl Embeddings {
    pub fn load(weights: &Weights, config: &Config) -> Result<Embeddings, String> {
        let table = |name: &str, rows| match rows {
            0 => Ok(Vec::new()),
            _ => weights.tensor(&format!("embeddings.{name}.weight"), rows, Some(config.width)),
        };
        let positions = if config.absolute_positions { config.positions } else { 0 };
        Ok(Embeddings {
            words: weights.table("embeddings.word_embeddings.weight", Some(config.width))?,
            positions: table("position_embeddings", positions)?,
            types: table("token_type_embeddings", config.token_types)?,
            norm: LayerNorm::load(weights, "embeddings.LayerNorm", config.width, config.epsilon)?,
        })
    }

    pub fn vocabulary_size(&self) -> usize {
        self.words.rows
    }

    pub fn append(
        &self,
        weights: &Weights,
        config: &Config,
        sequence: &Sequence,
        out: &mut Vec<f32>,
    ) -> Result<(), String> {
        let width = config.width;
        let mut counted = config.padding_id as usize;
        for (index, (&id, &kind)) in sequence.ids.iter().zip(&sequence.types).enumerate() {
            let position = match config.family {
                Family::Roberta if id == config.padding_id => id as usize,
                Family::Roberta => {
                    counted += 1;
                    counted
                }
                _ => index,
            };
            let start = out.len();
            weights.append_rows(&self.words, id as usize, 1, out)?;
            let row = &mut out[start..];
            // RoBERTa has one type, whatever its tokenizer says of a pair.
            let kind = if config.family == Family::Roberta { 0 } else { usize::from(kind) };
            add(row, self.types.chunks_exact(width).nth(kind).unwrap_or_default());
            add(row, self.positions.chunks_exact(width).nth(position).unwrap_or_default());
            self.norm.apply(row);
        }
        Ok(())
    }
}
