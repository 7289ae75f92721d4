//! Variants and metrics as typed values. The engine builds from these, and so can any command.

mod check;
mod code;
mod matrix;
mod metric;
mod prompt;
mod row_options;
mod tools;
mod variant;

pub use self::check::{CheckSpec, CheckTest, split_checks};
pub use self::code::{CodeSpec, Program};
pub(crate) use self::metric::lower_metrics;
pub use self::metric::{MetricSource, MetricSpec};
pub use self::prompt::{PromptSource, registered_prompt};
pub use self::row_options::{RowMetric, RowOptions, row_fault};
pub(crate) use self::variant::lower_variants;
pub use self::variant::{HttpSpec, PromptSpec, StepKind, StepSpec, VariantSource, VariantSpec};

pub use self::tools::ToolsSpec;
