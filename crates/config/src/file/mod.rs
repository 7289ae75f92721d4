//! The file's text and its tables, as the user wrote them.

mod agent;
mod check;
mod document;
mod environment;
mod figure;
mod rules;
mod simulate;
mod tables;
mod unattended;

pub use self::check::{Checker, in_toml_terms};
pub(crate) use self::document::Document;
pub use self::document::mask_setting;
pub use self::environment::load_env;
pub(crate) use self::environment::{expand_all, learn_secrets};
pub use self::rules::{CompareConfig, GateConfig, MustPass, Rules};
pub use self::simulate::{
    InjectInto, MOST_SIMULATED_ROWS, SimulateConfig, SimulationKind, dataset_at, labelled,
};
pub use self::tables::*;
pub use self::unattended::{MonitorConfig, NotifyConfig, ScheduleConfig, WebhookFormat};

pub use self::agent::{CannedTool, OnError, ToolsConfig};
pub use self::figure::Figure;
