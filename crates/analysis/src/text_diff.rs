//! The edits that lead from one list of lines or words to another.

use std::time::{Duration, Instant};

use similar::DiffOp;
use similar::algorithms::{Capture, Compact, Replace, myers};

/// Finding a difference takes time in the square of the length. After this, it is marked coarsely.
const PATIENCE: Duration = Duration::from_millis(200);

/// Names Myers' algorithm, since `TextDiff` would compile all the others too.
pub fn diff_ops(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let mut hook = Compact::new(Replace::new(Capture::new()), old, new);
    let deadline = Some(Instant::now() + PATIENCE);
    let Ok(()) = myers::diff_deadline(&mut hook, old, 0..old.len(), new, 0..new.len(), deadline);
    hook.into_inner().into_inner().into_ops()
}
