//! The arithmetic of a transformer, on kernels that pick their vector instructions at run time.
//!
//! Matrices are row-major slices with one row per token. No row's result depends on the other
//! rows, which is why a text scores the same in any batch.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_tensor::Matrix;
use rten_vecmath::{ApproxGelu, Gelu, Normalize, NormalizeOptions, Sum, SumSquareSub, Tanh};

use crate::config::Activation;
use crate::weights::Weights;

const SHAPES_AGREE: &str = "shapes were checked when the model was loaded";

/// A view of `rows` rows of `columns` numbers, whose starts lie `stride` apart.
pub(crate) fn matrix(data: &[f32], rows: usize, columns: usize, stride: usize) -> Matrix<'_> {
    Matrix::from_slice_with_strides([rows, columns], data, [stride, 1]).expect(SHAPES_AGREE)
}

/// Sets `out` to `a × b`.
pub(crate) fn multiply(a: Matrix, b: Matrix, out: &mut Vec<f32>) {
    let (a, b) = (GemmInputA::Unpacked(a), GemmInputB::Unpacked(b));
    out.resize(a.rows() * b.cols(), 0.0);
    GemmExecutor::<f32>::new().gemm(out, a, b, GemmOptions::default()).expect(SHAPES_AGREE);
}

pub(crate) fn add(values: &mut [f32], others: &[f32]) {
    values.iter_mut().zip(others).for_each(|(value, other)| *value += other);
}

pub(crate) fn activate(activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::Gelu => Gelu {}.map_mut(values),
        Activation::ApproximateGelu => ApproxGelu {}.map_mut(values),
        Activation::Tanh => Tanh {}.map_mut(values),
        Activation::Relu => values.iter_mut().for_each(|value| *value = value.max(0.0)),
    }
}

pub(crate) struct Linear {
    weight: PackedBMatrix<f32>,
    bias: Vec<f32>,
    inputs: usize,
}

impl Linear {
    pub fn load(
        weights: &Weights,
        name: &str,
        inputs: usize,
        outputs: usize,
    ) -> Result<Linear, String> {
        let weight = weights.tensor(&format!("{name}.weight"), outputs, Some(inputs))?;
        let bias = weights.tensor(&format!("{name}.bias"), outputs, None)?;
        let weight = GemmExecutor::<f32>::new()
            .prepack_b(matrix(&weight, outputs, inputs, inputs).transposed());
        Ok(Linear { weight, bias, inputs })
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }

    pub fn apply(&self, input: &[f32], out: &mut Vec<f32>) {
        out.resize(input.len() / self.inputs * self.outputs(), 0.0);
        self.accumulate(input, out, 0.0);
    }

    /// Adds the result to what `out` holds, as a residual connection does.
    pub fn add_to(&self, input: &[f32], out: &mut [f32]) {
        self.accumulate(input, out, 1.0);
    }

    fn accumulate(&self, input: &[f32], out: &mut [f32], beta: f32) {
        let input = matrix(input, input.len() / self.inputs, self.inputs, self.inputs);
        let options = GemmOptions { beta, ..Default::default() };
        GemmExecutor::<f32>::new()
            .gemm(out, GemmInputA::Unpacked(input), GemmInputB::Packed(&self.weight), options)
            .expect(SHAPES_AGREE);
        out.chunks_exact_mut(self.outputs()).for_each(|row| add(row, &self.bias));
    }
}

pub(crate) struct LayerNorm {
    scale: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl LayerNorm {
    pub fn load(
        weights: &Weights,
        name: &str,
        width: usize,
        epsilon: f32,
    ) -> Result<LayerNorm, String> {
        let scale = weights.tensor(&format!("{name}.weight"), width, None)?;
        let bias = weights.tensor(&format!("{name}.bias"), width, None)?;
        Ok(LayerNorm { scale, bias, epsilon })
    }

    pub fn apply(&self, rows: &mut [f32]) {
        let width = self.scale.len();
        for row in rows.chunks_exact_mut(width) {
            let mean = Sum::new(row).dispatch() / width as f32;
            let variance = SumSquareSub::new(row, mean).dispatch() / width as f32;
            let options = NormalizeOptions {
                pre_scale_bias: mean,
                scale: (variance + self.epsilon).sqrt().recip(),
                element_scale: Some(&self.scale),
                bias: 0.0,
                element_bias: Some(&self.bias),
            };
            Normalize::new_mut(row, options).dispatch();
        }
    }
}
