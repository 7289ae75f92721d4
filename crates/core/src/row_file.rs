//! A file that a row names, such as the invoice to read.

use std::path::PathBuf;

/// One file of a column under `files`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowFile {
    pub column: String,
    /// As the row spells it.
    pub name: String,
    /// What a function is given: the user's own file, or else the store's copy.
    pub path: PathBuf,
    /// What a model is sent: the store's copy, which cannot change during the run.
    pub content: PathBuf,
    pub media_type: &'static str,
}
