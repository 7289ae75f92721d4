//! How a dataset is to be read.

use std::collections::BTreeMap;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// Where the copy is kept.
    pub scratch: &'a Path,
    pub layout: &'a Layout,
    /// Columns that the pipeline names. With the roles' names, they tell a header from a title.
    pub expected: &'a [String],
    /// Asked between batches; reading ends with `Interrupted` when it says so.
    pub should_stop: &'a (dyn Fn() -> bool + Sync),
}

/// What a file cannot say about itself.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The workbook's sheet. By default, the one that looks like data.
    pub sheet: Option<String>,
    /// The dotted path to the list of rows in a JSON, YAML or TOML document.
    pub rows: Option<String>,
    /// The column names of a table that has no header row.
    pub header: Option<Vec<String>>,
    /// For each column whose cells hold several values, what parts them.
    pub split: BTreeMap<String, String>,
}
