//! The templates and assets, which are compiled into the binary.

use std::sync::LazyLock;

use evalpipe_core::{Env, Result};
use evalpipe_report::html::{ROWS_SCRIPT, STYLE, Templates};
use serde_json::Value as Json;

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each with its path and its media type.
pub const ASSETS: [(&str, &str, &str); 6] = [
    ("/assets/style.css", CSS, STYLE),
    ("/assets/app.css", CSS, include_str!("../assets/app.css")),
    ("/assets/rows.js", SCRIPT, ROWS_SCRIPT),
    ("/assets/page.js", SCRIPT, include_str!("../assets/page.js")),
    ("/assets/playground.js", SCRIPT, include_str!("../assets/playground.js")),
    ("/assets/review.js", SCRIPT, include_str!("../assets/review.js")),
];

macro_rules! templates {
    ($($name:literal),*) => {
        [$((concat!($name, ".html"), include_str!(concat!("../templates/", $name, ".html")))),*]
    };
}

const SOURCES: &[(&str, &str)] = &templates![
    "app",
    "calibration",
    "compare",
    "conversation",
    "dataset",
    "error",
    "experiment",
    "feedback",
    "graph",
    "grid",
    "home",
    "playground",
    "queue",
    "queues",
    "row_page",
    "rows_page",
    "run_page",
    "setup",
    "trial",
    "widgets"
];

static TEMPLATES: LazyLock<Templates> = LazyLock::new(|| Templates::with(SOURCES));

pub fn render(name: &str, context: Json, env: &Env) -> Result<String> {
    TEMPLATES.render(name, context, env)
}
