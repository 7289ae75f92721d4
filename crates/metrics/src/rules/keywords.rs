use evalpipe_core::{OptionError, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GROUP, PASS_FAIL, RESPONSE, Texts, listing};
use crate::metric::{Entry, metric, pass_fail, response, verdict};
use crate::text::phrase::Matching;

pub const KEYWORDS: Entry = Entry {
    name: "keywords",
    aliases: &["contains"],
    group: GROUP,
    inputs: RESPONSE,
    range: PASS_FAIL,
    docs: "Whether the response has the required words or phrases, and none of the forbidden.\n\n\
           Whole words are matched, so `cat` is not found in `location` nor in `cats`. Case, line \
           breaks and the style of quotation marks are ignored.",
    example: r#"{ required = ["refund"], forbidden = ["guarantee", "legal advice"] }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let matching =
            Matching { ignore_case: !settings.case_sensitive, whole_words: !settings.substrings };
        let prepare = |texts: Vec<String>| -> Vec<_> {
            texts.into_iter().map(|text| (matching.searchable(&text), text)).collect()
        };
        let required = prepare(settings.required.checked("required")?);
        let any_of = prepare(settings.any_of.checked("any_of")?);
        let forbidden = prepare(settings.forbidden.checked("forbidden")?);
        if required.is_empty() && any_of.is_empty() && forbidden.is_empty() {
            return Err(OptionError::general(
                "give some keywords in `required`, `any_of` or `forbidden`",
            ));
        }
        metric(pass_fail("keywords", &settings, RESPONSE), move |row, _| {
            let text = matching.searchable(response(row));
            let list = |label, keywords: &[(String, String)], present| {
                let chosen = keywords.iter().filter(|(form, _)| text.contains(form) == present);
                listing(label, chosen.map(|(_, keyword)| keyword))
            };
            let has_one = any_of.iter().any(|(form, _)| text.contains(form));
            let faults = [
                list("missing", &required, false),
                list("has none of", &any_of, false).filter(|_| !has_one),
                list("forbidden", &forbidden, true),
            ];
            verdict(faults.into_iter().flatten().reduce(|all, next| format!("{all}; {next}")))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Each of these must appear.
    required: Texts,
    /// At least one of these must appear.
    any_of: Texts,
    /// None of these may appear.
    forbidden: Texts,
    /// Tell upper case from lower.
    case_sensitive: bool,
    /// Also match inside longer words.
    substrings: bool,
}
