//! Tests of the encoder through its public API. Those on real models download about 4 GB, and run
//! with `--ignored`.

mod hosted;
mod hub;
mod loading;
mod real_models;
mod scoring;
mod server;
mod support;
