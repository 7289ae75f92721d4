//! DeBERTa's attention to the distance between two tokens.

use rten_tensor::{Matrix, MatrixLayout};

use super::kernels::{LayerNorm, matrix, multiply};
use super::linear::Linear;
use crate::config::Config;
use crate::weights::Weights;

/// One vector per bucket of distances, shared by all layers.
pub(super) struct Distances {
    vectors: Vec<f32>,
}

/// One layer's view of [`Distances`].
pub(super) struct Relative {
    /// Both have a row per dimension and a column per bucket.
    keys: Vec<f32>,
    queries: Vec<f32>,
    columns: usize,
    /// The column of each distance, from the most negative to the most positive.
    column_of: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Scratch {
    to_position: Vec<f32>,
    from_position: Vec<f32>,
}

impl Distances {
    pub fn load(weights: &Weights, config: &Config) -> Result<Distances, String> {
        let mut vectors = weights.tensor(
            "encoder.rel_embeddings.weight",
            2 * config.buckets,
            Some(config.width),
        )?;
        LayerNorm::load(weights, "encoder.LayerNorm", config.width, config.epsilon)?
            .apply(&mut vectors);
        Ok(Distances { vectors })
    }

    pub fn project(&self, config: &Config, query: &Linear, key: &Linear) -> Relative {
        let columns = 2 * config.buckets;
        let transposed = |linear: &Linear| {
            let mut rows = Vec::new();
            linear.apply(&self.vectors, &mut rows);
            let column = |index| rows.iter().skip(index).step_by(config.width).copied();
            (0..config.width).flat_map(column).collect()
        };
        let reach = config.positions as isize;
        let column = |distance| {
            let bucket = bucket(distance, config.buckets, config.farthest);
            bucket.saturating_add(config.buckets as isize).clamp(0, columns as isize - 1) as usize
        };
        let column_of = (-reach..=reach).map(column).collect();
        Relative { keys: transposed(key), queries: transposed(query), columns, column_of }
    }
}

impl Relative {
    /// Adds both position terms to one head's `scores`, which have a row per query and a column per
    /// key. The head's dimensions start at `offset`.
    pub fn add_scores(
        &self,
        queries: Matrix,
        keys: Matrix,
        offset: usize,
        scores: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let (rows, length, depth) = (queries.rows(), keys.rows(), keys.cols());
        // Only the buckets of distances that occur in this text are multiplied.
        let zero = self.column_of.len() / 2;
        let column_of = &self.column_of[zero + 1 - length..zero + rows];
        let low = column_of.iter().copied().min().unwrap_or(0);
        let span = column_of.iter().copied().max().unwrap_or(0) + 1 - low;
        let part = |table| {
            let table: &[f32] = table;
            matrix(&table[offset * self.columns + low..], depth, span, self.columns)
        };
        multiply(queries, part(&self.keys), &mut scratch.to_position);
        multiply(keys, part(&self.queries), &mut scratch.from_position);
        let by_query = scores.chunks_exact_mut(length).zip(scratch.to_position.chunks_exact(span));
        for (query, (scores, to_position)) in by_query.enumerate() {
            let columns = column_of[query..query + length].iter().rev();
            let by_key = scores.iter_mut().zip(scratch.from_position.chunks_exact(span));
            for ((score, from_position), column) in by_key.zip(columns) {
                *score += to_position[column - low] + from_position[column - low];
            }
        }
    }
}

/// Near distances have a bucket each, and far ones share buckets on a logarithmic scale.
fn bucket(distance: isize, buckets: usize, farthest: usize) -> isize {
    let near = (buckets / 2) as f32;
    let size = distance.abs() as f32;
    if size <= near {
        return distance;
    }
    let share = (size / near).ln() / ((farthest as f32 - 1.0) / near).ln();
    (((share * (near - 1.0)).ceil() + near) * distance.signum() as f32) as isize
}
