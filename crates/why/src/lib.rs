//! From a regression to its cause.

mod repository;

pub use repository::Repository;
