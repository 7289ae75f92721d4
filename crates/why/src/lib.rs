//! From a regression to its cause. `docs/why.md` has the method.
//!
//! - `case` picks the score and the rows that fell, and `evidence` reads what they show for free.
//! - `chain` lays the changes between the runs in a line, and `version` rebuilds the application at each.
//! - `search` decides which experiments to make, `lab` makes them on the executor, and `inquiry` adds them up.

mod case;
mod chain;
mod checkout;
mod edits;
mod effect;
mod evidence;
mod explain;
mod forecast;
pub mod git;
mod inquiry;
mod lab;
mod notebook;
mod repository;
mod sample;
mod search;
mod themes;
mod version;

pub use edits::keep_edits;
pub use explain::{Options, add_themes, explain};
pub use repository::Repository;
pub use version::{pipeline_as_run, settings_of};
