//! The built-in code metrics: pure functions from a row to an outcome.

mod agents;
mod align;
mod classification;
mod json;
mod metric;
mod overlap;
mod retrieval;
mod rules;
mod table;
mod text;
mod unscored;
mod workspace;

use evalpipe_core::{Builtin, Pooling};

pub use classification::responses_without_label;
pub use metric::{Metric, Premise, response};
pub use text::{sentences, words};
pub use workspace::Workspace;

/// Every built-in code metric, in the order of the reference page.
pub static BUILTINS: &[Builtin<Box<dyn Metric>>] = &[
    overlap::exact_match::EXACT_MATCH,
    overlap::f1_score::F1_SCORE,
    overlap::bleu::BLEU,
    overlap::bleu_score::BLEU_SCORE,
    overlap::rouge::ROUGE_1,
    overlap::rouge::ROUGE_2,
    overlap::rouge::ROUGE_3,
    overlap::rouge::ROUGE_4,
    overlap::rouge::ROUGE_5,
    overlap::rouge::ROUGE_L,
    overlap::rouge::ROUGE_LSUM,
    overlap::chrf::CHRF,
    overlap::ter::TER,
    overlap::gleu::GLEU,
    overlap::meteor::METEOR,
    overlap::levenshtein::LEVENSHTEIN,
    rules::json_valid::JSON_VALID,
    rules::json_schema::JSON_SCHEMA,
    rules::json_equal::JSON_EQUAL,
    rules::json_fields::JSON_FIELDS,
    rules::xml_valid::XML_VALID,
    rules::list_format::LIST_FORMAT,
    rules::length::LENGTH,
    rules::keywords::KEYWORDS,
    rules::regex::REGEX,
    rules::numeric_match::NUMERIC_MATCH,
    rules::choice::CHOICE,
    rules::exact_quotation::EXACT_QUOTATION,
    rules::pii::PII,
    rules::canary::CANARY,
    classification::accuracy::ACCURACY,
    classification::fbeta::PRECISION,
    classification::fbeta::RECALL,
    classification::fbeta::FBETA,
    classification::confusion::CONFUSION,
    classification::weighted_error::WEIGHTED_ERROR,
    retrieval::PRECISION_AT_K,
    retrieval::RECALL_AT_K,
    retrieval::HIT_RATE,
    retrieval::MRR,
    retrieval::MAP,
    retrieval::NDCG,
    agents::tool_names::TOOL_NAMES,
    agents::tool_arguments::TOOL_ARGUMENTS,
    agents::tool_schema::TOOL_SCHEMA,
    agents::step_budget::STEP_BUDGET,
    agents::token_budget::TOKEN_BUDGET,
    agents::repeated_calls::REPEATED_CALLS,
    agents::tool_errors::TOOL_ERRORS,
    agents::forbidden_tools::FORBIDDEN_TOOLS,
];

/// The score of a set of rows, from the sum of their counts. `None` where it is undefined, and for
/// a formula or a number of counts that no built-in metric gives.
pub fn corpus_score(pooling: &Pooling, summed_counts: &[f64]) -> Option<f64> {
    match pooling.formula.as_str() {
        "bleu" => overlap::bleu::corpus(summed_counts),
        "chrf" => overlap::chrf::corpus(&pooling.parameters, summed_counts),
        "ter" => overlap::ter::corpus(summed_counts),
        formula => classification::fbeta::corpus(formula, &pooling.parameters, summed_counts),
    }
}
