use evalpipe_core::{OptionError, excerpt, parse_options, schema_of};
use regex::RegexBuilder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, PASS_FAIL, RESPONSE};
use crate::metric::{Entry, metric, pass_fail, response, verdict};

pub const REGEX: Entry = Entry {
    name: "regex",
    aliases: &["regex_match"],
    group: GROUP,
    inputs: RESPONSE,
    range: PASS_FAIL,
    docs: "Whether a regular expression matches somewhere in the response.\n\n\
           Anchor it with `^` and `$` to match the whole response; whitespace at its ends is \
           ignored. The syntax is that of Rust's `regex`, which takes linear time and so has no \
           look-around or backreferences. Flags such as `(?m)` and `(?s)` work.",
    example: r"{ pattern = 'ORD-\d{6}' }",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let mut builder = RegexBuilder::new(&settings.pattern);
        let pattern = builder.case_insensitive(settings.ignore_case).crlf(true).build();
        let pattern = pattern.map_err(|error| OptionError::at("pattern", error.to_string()))?;
        metric(pass_fail("regex", &settings, RESPONSE), move |row, _| {
            let text = response(row);
            let found = pattern.find(text).or_else(|| pattern.find(text.trim()));
            verdict(match (found, settings.forbidden) {
                (None, false) => {
                    Some(format!("nothing matches `{}`", excerpt(pattern.as_str(), 80)))
                }
                (Some(found), true) => {
                    Some(format!("forbidden match: `{}`", excerpt(found.as_str(), 80)))
                }
                _ => None,
            })
        })
    },
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The regular expression. In TOML, single quotes keep its backslashes.
    pattern: String,
    /// Pass only when it does not match.
    #[serde(default)]
    forbidden: bool,
    /// Ignore letter case.
    #[serde(default)]
    ignore_case: bool,
}
