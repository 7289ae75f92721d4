//! The templates and assets, which are compiled into the binary.

use evalpipe_core::{Env, Error, Result, number, signed};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::Environment;
use minijinja::value::Serde;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

pub const STYLE: &str = include_str!("../../assets/style.css");
pub const ROWS_SCRIPT: &str = include_str!("../../assets/rows.js");
pub(super) const REPORT_SCRIPT: &str =
    concat!(include_str!("../../assets/rows.js"), include_str!("../../assets/report.js"));

const SOURCES: [(&str, &str); 7] = [
    ("comparison.html", include_str!("../../templates/comparison.html")),
    ("parts.html", include_str!("../../templates/parts.html")),
    ("report.html", include_str!("../../templates/report.html")),
    ("row.html", include_str!("../../templates/row.html")),
    ("rows.html", include_str!("../../templates/rows.html")),
    ("summary.html", include_str!("../../templates/summary.html")),
    ("why.html", include_str!("../../templates/why.html")),
];

/// The report's templates and filters, with any that build on them.
pub struct Templates(Environment<'static>);

impl Templates {
    /// `more` has each further template's name and text.
    pub fn with(more: &'static [(&str, &str)]) -> Templates {
        let mut templates = Environment::new();
        templates.set_loader(move |name| {
            Ok(SOURCES
                .iter()
                .chain(more)
                .find(|(known, _)| *known == name)
                .map(|(_, source)| source.to_string()))
        });
        templates.add_filter("number", number);
        templates.add_filter("signed", signed);
        templates.add_filter("interval", |ci: Option<Vec<f64>>| {
            evalpipe_core::interval(ci.and_then(|ends| ends.try_into().ok()))
        });
        templates.add_filter("percent", |share: f64| format!("{:.1}%", 100.0 * share));
        templates.add_filter("grouped", grouped);
        templates.add_filter("counted", |count: u64, noun: &str| {
            format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
        });
        templates.add_filter("moment", |text: &str| text.parse().map(moment).unwrap_or_default());
        templates.add_filter("url", in_url);
        Templates(templates)
    }

    /// No secret that `env` knows is left in the page.
    pub fn render(&self, name: &str, mut context: Json, env: &Env) -> Result<String> {
        evalpipe_core::map_strings(&mut context, &|text| env.redact(text));
        let page = self.0.get_template(name).and_then(|template| template.render(Serde(&context)));
        page.map_err(|error| Error::Internal(format!("cannot draw {name}: {error:#}")))
    }
}

pub fn in_url(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// In the machine's time zone.
pub(super) fn moment(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// With commas between thousands.
fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
