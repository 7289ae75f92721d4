//! The pipeline file: read, checked, and lowered once to typed specs.
//!
//! A key that cannot apply is an error here, so no later stage meets one.

pub mod catalog;
mod file;
mod pipeline;
mod schema;
mod specs;

pub use file::*;
pub use pipeline::Pipeline;
pub use schema::json_schema;
pub use specs::*;
