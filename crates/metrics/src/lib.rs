//! The built-in code metrics: pure functions from a row to an outcome.

mod align;
mod metric;
mod overlap;
mod table;
mod text;
mod workspace;

use evalpipe_core::{Builtin, Pooling};

pub use metric::Metric;
pub use text::{sentences, words};
pub use workspace::Workspace;

/// Every built-in code metric, in the order of the reference page.
pub static BUILTINS: &[Builtin<Box<dyn Metric>>] = &[
    overlap::exact_match::EXACT_MATCH,
    overlap::f1_score::F1_SCORE,
    overlap::bleu::BLEU,
    overlap::rouge::ROUGE_1,
    overlap::rouge::ROUGE_2,
    overlap::rouge::ROUGE_3,
    overlap::rouge::ROUGE_4,
    overlap::rouge::ROUGE_5,
    overlap::rouge::ROUGE_L,
    overlap::rouge::ROUGE_LSUM,
];

/// The score of a set of rows, from the sum of their counts. `None` where it is undefined, and for
/// a formula or a number of counts that no built-in metric gives.
pub fn corpus_score(pooling: &Pooling, summed_counts: &[f64]) -> Option<f64> {
    match pooling.formula.as_str() {
        "bleu" => overlap::bleu::corpus(summed_counts),
        _ => None,
    }
}
