//! Metrics of a ranked list of documents, as `trec_eval` defines them. Each is a few lines on a
//! [`Ranking`], so they share a file.

mod ranking;

use evalpipe_core::{
    Description, OptionError, Options, Outcome, Role, Shape, parse_options, schema_of, signature,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::ranking::Ranking;
use crate::metric::{Built, Entry, column_or, metric, read, share};

const DEFAULT_K: Option<usize> = Some(10);

pub const PRECISION_AT_K: Entry = Entry {
    name: "precision_at_k",
    aliases: &[],
    group: "Retrieval",
    inputs: &[Role::Context, Role::GroundTruth],
    range: "0 to 1",
    docs: "The share of the first `k` places that hold a relevant document.\n\n\
           All retrieval metrics compare two lists. The retrieved one, best first, holds ids, texts \
           or objects with an `id`. The relevant one is the same, where an object may have a \
           `relevance`, or is a table of grades such as `{\"d1\": 2, \"d7\": 1}`. They must be \
           equal, not just similar. A repeated document counts once, and a row with no relevant \
           document is skipped. A list shorter than `k` is still divided by `k`. Reference: \
           `trec_eval`.",
    example: "{ k = 5 }",
    options: schema_of::<Settings>,
    build: |options, _| {
        build("precision_at_k", DEFAULT_K, options, |ranking, k| share(ranking.hits(k).count(), k))
    },
};

pub const RECALL_AT_K: Entry = Entry {
    name: "recall_at_k",
    docs: "The share of the relevant documents that are among the first `k`.\n\n\
           The inputs are those of `precision_at_k`.",
    build: |options, _| {
        build("recall_at_k", DEFAULT_K, options, |ranking, k| {
            share(ranking.hits(k).count(), ranking.ideal.len())
        })
    },
    ..PRECISION_AT_K
};

pub const HIT_RATE: Entry = Entry {
    name: "hit_rate",
    aliases: &["hit_rate_at_k", "hit_at_k"],
    range: "pass or fail",
    docs: "Whether any of the first `k` documents is relevant.\n\n\
           The inputs are those of `precision_at_k`.",
    build: |options, _| {
        build("hit_rate", DEFAULT_K, options, |ranking, k| ranking.hits(k).next().is_some().into())
    },
    ..PRECISION_AT_K
};

pub const MRR: Entry = Entry {
    name: "mrr",
    aliases: &["reciprocal_rank"],
    docs: "One over the rank of the first relevant document, or 0; the mean is the mean reciprocal \
           rank.\n\nThe inputs are those of `precision_at_k`.",
    build: |options, _| {
        build("mrr", None, options, |ranking, k| {
            ranking.hits(k).next().map_or(0.0, |rank| share(1, rank))
        })
    },
    ..PRECISION_AT_K
};

pub const MAP: Entry = Entry {
    name: "map",
    aliases: &["average_precision"],
    docs: "The precision at each relevant document's rank, averaged over all relevant documents; \
           the mean is the mean average precision.\n\n\
           A relevant document that is not retrieved counts 0. The inputs are those of \
           `precision_at_k`.",
    build: |options, _| {
        build("map", None, options, |ranking, k| {
            let sum =
                ranking.hits(k).zip(1..).fold(0.0, |sum, (rank, found)| sum + share(found, rank));
            sum / ranking.ideal.len() as f64
        })
    },
    ..PRECISION_AT_K
};

pub const NDCG: Entry = Entry {
    name: "ndcg",
    aliases: &["ndcg_at_k"],
    docs: "The grades of the retrieved documents, discounted by rank, as a share of those of the \
           best possible ranking.\n\n\
           The gain is the grade itself, not 2 to its power. The inputs are those of \
           `precision_at_k`.",
    build: |options, _| {
        build("ndcg", None, options, |ranking, k| {
            let gain = |grades: &[f64]| {
                let ranked = grades.iter().take(k).zip(2..);
                ranked.fold(0.0, |sum, (grade, place)| sum + grade / f64::from(place).log2())
            };
            (gain(&ranking.grades) / gain(&ranking.ideal)).min(1.0)
        })
    },
    ..PRECISION_AT_K
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// How many documents count. If not set: 10 for precision, recall and hit rate, else all.
    k: Option<usize>,
    /// The column of retrieved documents; the context if not set.
    retrieved: Option<String>,
    /// The column of relevant documents; the ground truth if not set.
    relevant: Option<String>,
}

fn build(
    name: &str,
    default_k: Option<usize>,
    options: &Options,
    measure: fn(&Ranking, usize) -> f64,
) -> Built {
    let mut settings: Settings = parse_options(options)?;
    settings.k = settings.k.or(default_k);
    if settings.k == Some(0) {
        return Err(OptionError::at("k", "must be at least 1"));
    }
    let retrieved = column_or(settings.retrieved.as_deref(), Role::Context);
    let relevant = column_or(settings.relevant.as_deref(), Role::GroundTruth);
    let shape = if name == HIT_RATE.name { Shape::PassFail } else { Shape::Continuous };
    let mut description =
        Description::new(signature(name, 1, &settings), &[]).scaled(shape, 0.0, 1.0).parsing();
    description.inputs = vec![retrieved.clone(), relevant.clone()];
    metric(description, move |row, _| {
        let ranking = Ranking::new(&read(row, &retrieved)?, &read(row, &relevant)?)?;
        Ok(Outcome::of(measure(&ranking, settings.k.unwrap_or(usize::MAX))))
    })
}
