//! How close a response is in meaning to its reference.

use evalpipe_core::{Builtin, Role, parse_options, schema_of};
use schemars::JsonSchema;
use serde::Deserialize;

use super::similarity::{Comparison, Measure, Method};
use super::{GROUP, Spec};

const ROLES: [Role; 2] = [Role::Response, Role::GroundTruth];

pub(super) const BUILTIN: Builtin<Spec> = Builtin {
    name: "embedding_similarity",
    aliases: &["semantic_similarity"],
    group: GROUP,
    inputs: &ROLES,
    range: "-1 to 1",
    docs: "How close the response is in meaning to the reference, as the cosine of their \
           embeddings.\n\n\
           It follows the topic more than the facts: a sentence and its negation score high. Of \
           several references, the closest counts. Reference: sentence-transformers 5.7.0, which \
           cuts a text at the model's limit (256 tokens by default); such rows are counted.",
    example: "{ long_text = \"windows\" }",
    options: schema_of::<Settings>,
    build: |options, base| {
        let Settings { model, revision, measure, long_text } = parse_options(options)?;
        let method = match long_text {
            LongText::Cut => Method::Cut,
            LongText::Windows => Method::Whole,
        };
        Comparison { name: BUILTIN.name, roles: ROLES, measure, method }.spec(model, revision, base)
    },
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// A name on the Hugging Face hub, a folder, or one of the pipeline's `[models]` that serves
    /// embeddings. The default is `sentence-transformers/all-MiniLM-L6-v2`.
    model: Option<String>,
    /// The branch, tag or commit of a model on the hub.
    revision: Option<String>,
    /// `cosine` similarity, or `euclidean` distance, for which lower is better.
    measure: Measure,
    /// Past a local model's limit, `cut` the text as the reference does, or average its `windows`.
    long_text: LongText,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum LongText {
    #[default]
    Cut,
    Windows,
}
