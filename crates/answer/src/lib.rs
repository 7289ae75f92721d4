//! Finding the answer within a model's reply (what it marks as final, a number, an option, JSON or code), and comparing it.

pub mod blocks;
pub mod choice;
pub mod decimal;
mod extract;
pub mod fields;
pub mod marked;
pub mod number;

pub use extract::{Extract, Extractor};
