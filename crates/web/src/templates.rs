//! The templates and assets, which are compiled into the binary.

use std::sync::LazyLock;

use evalpipe_core::{Env, Result};
use evalpipe_report::html::{ROWS_SCRIPT, Templates};
use serde_json::Value as Json;

pub static APP_SCRIPT: LazyLock<String> =
    LazyLock::new(|| [ROWS_SCRIPT, include_str!("../assets/app.js")].concat());

macro_rules! templates {
    ($($name:literal),*) => {
        [$((concat!($name, ".html"), include_str!(concat!("../templates/", $name, ".html")))),*]
    };
}

const SOURCES: &[(&str, &str)] = &templates![
    "app",
    "calibration",
    "compare",
    "error",
    "graph",
    "home",
    "playground",
    "queue",
    "queues",
    "row_page",
    "rows_page",
    "run_page",
    "setup",
    "trial"
];

static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| Templates::with(SOURCES));

pub fn render(name: &str, context: Json, env: &Env) -> Result<String> {
    TEMPLATES.render(name, context, env)
}
