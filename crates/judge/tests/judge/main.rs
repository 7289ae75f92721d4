//! Prompts and judges through the public interface.

mod published;

use std::path::{Path, PathBuf};

/// A file of third-party material beside the repository, if it is there.
fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path);
    path.exists().then_some(path)
}
