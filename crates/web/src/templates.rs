//! The templates and assets, which are compiled into the binary.

use std::sync::LazyLock;

use evalpipe_core::Env;
use evalpipe_pipeline::{Error, Result, number, signed};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::Environment;
use minijinja::value::Serde;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

pub const STYLE: &str = include_str!("../assets/style.css");
pub const REPORT_SCRIPT: &str =
    concat!(include_str!("../assets/rows.js"), include_str!("../assets/report.js"));
pub const APP_SCRIPT: &str =
    concat!(include_str!("../assets/rows.js"), include_str!("../assets/app.js"));

macro_rules! templates {
    ($($name:literal),*) => {
        [$((concat!($name, ".html"), include_str!(concat!("../templates/", $name, ".html")))),*]
    };
}

const SOURCES: &[(&str, &str)] = &templates![
    "app",
    "calibration",
    "compare",
    "comparison",
    "error",
    "graph",
    "home",
    "parts",
    "playground",
    "queue",
    "queues",
    "report",
    "row",
    "row_page",
    "rows",
    "rows_page",
    "run_page",
    "setup",
    "summary",
    "trial"
];

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_loader(|name| {
        Ok(SOURCES.iter().find(|(own, _)| *own == name).map(|(_, source)| source.to_string()))
    });
    templates.add_filter("number", number);
    templates.add_filter("signed", signed);
    templates.add_filter("interval", |ci: Option<Vec<f64>>| {
        evalpipe_pipeline::interval(ci.and_then(|ends| ends.try_into().ok()))
    });
    templates.add_filter("percent", |share: f64| format!("{:.1}%", 100.0 * share));
    templates.add_filter("grouped", grouped);
    templates.add_filter("counted", |count: u64, noun: &str| {
        format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
    });
    templates.add_filter("moment", |text: &str| {
        let local = |at: Timestamp| at.to_zoned_datetime(TimeZone::system());
        text.parse().map(|at| local(at).strftime("%Y-%m-%d %H:%M").to_string()).unwrap_or_default()
    });
    templates.add_filter("url", in_url);
    templates
});

/// No secret that `env` knows is left in the page.
pub fn render(name: &str, mut context: Json, env: &Env) -> Result<String> {
    evalpipe_core::map_strings(&mut context, &|text| env.redact(text));
    let page = TEMPLATES.get_template(name).and_then(|template| template.render(Serde(&context)));
    page.map_err(|error| Error::Internal(format!("cannot draw {name}: {error:#}")))
}

pub fn in_url(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// With commas between thousands.
fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
