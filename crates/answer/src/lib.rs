//! Finding the answer within a model's reply: what it marks as final, a number, a chosen option, JSON or code.

pub mod blocks;
pub mod choice;
mod extract;
pub mod marked;
pub mod number;

pub use extract::{Extract, Extractor};
