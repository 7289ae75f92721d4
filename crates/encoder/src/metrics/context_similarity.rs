//! How close the retrieved chunks are in meaning to the query.

use evalpipe_core::{Builtin, Role, parse_options, schema_of};
use schemars::JsonSchema;
use serde::Deserialize;

use super::similarity::{Comparison, Measure, Method};
use super::{GROUP, Spec};

const ROLES: [Role; 2] = [Role::Query, Role::Context];

pub(super) const BUILTIN: Builtin<Spec> = Builtin {
    name: "context_similarity",
    aliases: &[],
    group: GROUP,
    inputs: &ROLES,
    range: "-1 to 1",
    docs: "How relevant the retrieved context is, as the mean cosine between the embeddings of the \
           query and of each chunk.\n\n\
           A long chunk is read in windows, and its closest window counts. A chunk can be on the \
           query's topic and still not answer it.",
    example: "{ chunks = \"best\" }",
    options: schema_of::<Settings>,
    build: |options, base| {
        let Settings { model, revision, measure, chunks } = parse_options(options)?;
        let method = match chunks {
            Chunks::Mean => Method::Mean,
            Chunks::Best => Method::Best,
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
    /// Take the `mean` over the chunks, or only the `best` one.
    chunks: Chunks,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Chunks {
    #[default]
    Mean,
    Best,
}
