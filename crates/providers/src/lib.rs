//! What differs between model providers: addresses, requests, replies, errors and prices.
//!
//! It translates and sends nothing. `evalpipe-llm` makes the calls, and is what other crates use.

pub mod address;
pub mod apis;
pub mod error;
pub mod failure;
pub mod message;
pub mod parameters;
pub mod prices;
mod redact;
pub mod settings;
pub mod stream;
pub mod tokens;
