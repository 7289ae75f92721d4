//! Local encoder models and their metrics: embeddings, BERTScore, entailment and classifiers.
//!
//! A [`Spec`] from [`BUILTINS`] holds checked options. [`Spec::load`] turns it into a [`Metric`],
//! and [`Models`] makes sure that metrics on the same model share it.

mod batches;
mod cache;
mod config;
mod embedder;
mod language;
mod metrics;
mod model;
mod models;
mod network;
mod source;
mod tokenizer;
mod weights;
mod windows;

pub use evalpipe_hub::Download;
pub use metrics::{BUILTINS, Hosted, Metric, Spec};
pub use models::{LoadError, Models};
