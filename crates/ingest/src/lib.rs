//! Files to Arrow batches, and results back to files.
//!
//! A [`Dataset`] reads its files once, checks them, and keeps a copy on disk. Every later pass
//! reads that copy a [`Batch`] at a time, so memory does not grow with the data.

mod batch;
mod bytes;
mod columns;
mod contain;
mod dataset;
mod error;
mod expansion;
mod export;
mod formats;
mod ids;
mod options;
mod parallel;
mod roles;
mod row_files;
mod source;
mod spool;

pub use batch::{Batch, BatchBuilder, Column};
pub use columns::Columns;
pub use contain::panic_is_contained;
pub use dataset::Dataset;
pub use error::{DataError, Error};
pub use expansion::gunzip;
pub use export::{ParquetSink, RowGroup, parquet_columns};
pub use formats::{line_of_item, parse_json_row, parse_json_rows, yaml_to_json};
pub use ids::UniqueIds;
pub use options::{Layout, ReadOptions};
pub use parallel::map_ordered;
pub use roles::{RoleError, Roles};
pub use row_files::{FileKind, read_row_file};
pub use source::{Source, read_text};
pub use spool::Spool;

/// The largest row, in bytes.
pub const MAX_ROW_BYTES: usize = 64 << 20;
/// The most distinct column names in a dataset.
pub const MAX_COLUMNS: usize = 4096;
