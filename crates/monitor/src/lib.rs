//! The `monitor` command: scoring production logs and traces as they arrive, and alerting on drift.

mod alerts;
mod checkpoint;
mod command;
mod counts;
mod coverage;
mod export;
mod found;
mod line;
mod logs;
mod mark;
mod otlp;
mod outlets;
mod rare;
mod scorer;
mod settings;
mod tally;
mod traces;
mod track;

pub use checkpoint::Totals;
pub use command::{Standing, monitor};
pub use counts::Counts;
pub use evalpipe_stats::DriftStatus;
pub use settings::MonitorOptions;
pub use tally::{Figures, Window};
