//! How close a response is in meaning to the context that it should rest on.

use evalpipe_core::{Builtin, Role, parse_options, schema_of};
use schemars::JsonSchema;
use serde::Deserialize;

use super::similarity::{Comparison, Measure, Method};
use super::{GROUP, Spec};

const ROLES: [Role; 2] = [Role::Response, Role::Context];

pub(super) const BUILTIN: Builtin<Spec> = Builtin {
    name: "context_overlap",
    aliases: &[],
    group: GROUP,
    inputs: &ROLES,
    range: "-1 to 1",
    docs: "Whether the response keeps to the context, as the cosine between its embedding and \
           that of the closest chunk.\n\n\
           Long texts are read in windows, and each window of the response finds its own closest \
           match. It notices a change of subject but not a wrong fact: use `entailment` for that.",
    example: "{ measure = \"euclidean\" }",
    options: schema_of::<Settings>,
    build: |options, base| {
        let Settings { model, revision, measure } = parse_options(options)?;
        Comparison { name: BUILTIN.name, roles: ROLES, measure, method: Method::Best }
            .spec(model, revision, base)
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
}
