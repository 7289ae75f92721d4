//! The arithmetic of a transformer, on kernels that pick their vector instructions at run time.
//!
//! Matrices are row-major slices with one row per token.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_tensor::Matrix;
use rten_vecmath::{ApproxGelu, Gelu, Normalize, NormalizeOptions, Sum, SumSquareSub, Tanh};

use crate::config::Activation;
use crate::weights::Weights;

pub(super) const SHAPES_AGREE: &str = "shapes were checked when the model was loaded";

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

/// Runs `work` with the widest vector instructions that the processor has. They reach only the code
/// that is inlined into it.
#[inline(always)]
pub(super) fn vectorized(work: impl FnOnce()) {
    struct Work<F>(F);
    impl<F: FnOnce()> SimdOp for Work<F> {
        type Output = ();

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) {
            self.0()
        }
    }
    Work(work).dispatch()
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
