//! What the command line says about a simulation.

use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct SimulateOptions {
    /// A `.jsonl` file or a folder, relative to the working directory.
    pub out: Option<PathBuf>,
    /// The variants to talk to; all if empty.
    pub variants: Vec<String>,
    /// `Some(None)` is the pipeline's latest unfinished simulation.
    pub resume: Option<Option<String>>,
    pub no_cache: bool,
}
