//! Results as text: for an 80-column terminal, a pull request and a CI server.

mod calibration;
mod comparison;
mod history;
mod junit;
mod markdown;
mod monitor;
mod page;
mod run;
mod simulation;

use anstyle::{AnsiColor, Style};
use evalpipe_pipeline::compare::diff;
use evalpipe_pipeline::{interval, number, signed};

pub use self::calibration::calibration;
pub use self::history::{history, server_history};
pub use self::junit::junit;
pub use self::markdown::markdown;
pub use self::monitor::{standing, window};
pub use self::page::Page;
pub use self::run::{forecast, messages, report, worst_rows};
pub use self::simulation::simulation;

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Cells that hold plain text, for any of the forms to lay out and escape.
struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn new(header: &[&str]) -> Table {
        Table { header: header.iter().map(|&title| title.to_owned()).collect(), rows: Vec::new() }
    }
}
