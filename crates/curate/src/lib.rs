//! Growing a dataset from a run's failures or a monitor's low scores.
//!
//! [`Case`]s are the rows to add, parted from the answers that they got. A [`Destination`] takes
//! those that it lacks, in its own columns and format.

mod add;
mod case;
mod choice;
mod destination;
mod duplicates;
mod file;
mod form;
mod formats;
mod mlflow;
mod table;

pub use case::Case;
pub use choice::Choice;
pub use destination::{Added, AddedRow, Destination, Duplicate};
