//! Views as text for an 80-column terminal.

mod calibration;
mod comparison;
mod history;
mod page;
mod run;
mod why;

use anstyle::{AnsiColor, Style};

pub use self::calibration::calibration;
pub use self::history::{history, server_history};
pub use self::page::Page;
pub use self::run::{report, worst_rows};
pub use self::why::why;

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
