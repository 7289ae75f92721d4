//! One column of scores, in memory and on disk.

mod arrow_column;
mod column;
mod counts;
mod stored_column;

pub(crate) use self::arrow_column::ArrowColumn;
pub use self::column::{ScoreColumn, State, is_whole};
pub(crate) use self::stored_column::Frames;
pub use self::stored_column::StoredColumn;
