use evalpipe_core::{excerpt, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bounds, GROUP, PASS_FAIL, RESPONSE};
use crate::metric::{Entry, metric, pass_fail, response, verdict};

pub const LIST_FORMAT: Entry = Entry {
    name: "list_format",
    aliases: &["is_list"],
    group: GROUP,
    inputs: RESPONSE,
    range: PASS_FAIL,
    docs: "Whether the response is a bulleted or numbered list with the right number of items.\n\n\
           An item starts with `-`, `*`, `+`, `•`, `1.` or `1)`. Numbers must count up from 1. \
           Indented lines belong to the item above, so nested items are not counted.",
    example: r#"{ style = "numbered", min_items = 3, max_items = 5 }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let bounds =
            Bounds(settings.min_items.or(Some(1)), settings.max_items).checked("min_items")?;
        metric(pass_fail("list_format", &settings, RESPONSE), move |row, _| {
            verdict(
                settings
                    .count(response(row))
                    .map_or_else(Some, |items| bounds.fault(items, "items")),
            )
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The kind of list; `any` takes either, but not a mix.
    style: Style,
    /// The fewest items; 1 if not set.
    min_items: Option<usize>,
    /// The most items.
    max_items: Option<usize>,
    /// Accept other lines, such as an introduction, beside the items.
    allow_text: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Style {
    #[default]
    Any,
    #[serde(alias = "bullet", alias = "bullets")]
    Bulleted,
    Numbered,
}

impl Settings {
    /// The number of items, or the first line that breaks the format.
    fn count(&self, text: &str) -> Result<usize, String> {
        let (mut items, mut style, mut margin) = (0, self.style, None);
        for (line, number) in text.trim_start_matches('\u{FEFF}').lines().zip(1..) {
            let content = line.trim();
            let indent =
                line[..line.len() - line.trim_start().len()].replace('\t', "    ").chars().count();
            if content.is_empty() || margin.is_some_and(|margin| indent >= margin + 2) {
                continue;
            }
            let fault =
                |what: &str| Err(format!("line {number} {what}: `{}`", excerpt(content, 60)));
            let Some((own_style, ordinal)) = marker(content) else {
                if self.allow_text {
                    continue;
                }
                return fault("is not a list item");
            };
            items += 1;
            match style {
                Style::Any => style = own_style,
                Style::Bulleted if own_style != style => return fault("should have a bullet"),
                Style::Numbered if own_style != style => return fault("should have a number"),
                _ => {}
            }
            if style == Style::Numbered && ordinal != items {
                return fault(&format!("should have the number {items}"));
            }
            margin.get_or_insert(indent);
        }
        Ok(items)
    }
}

/// The style and number of the item that a trimmed line starts.
fn marker(line: &str) -> Option<(Style, usize)> {
    // ASCII marks need a space, or `-5` and `1.5` would be items.
    let follows = |rest: &str, spaced: &[char], tight: &[char]| {
        let item = rest.strip_prefix(spaced).filter(|item| item.starts_with(char::is_whitespace));
        let item = item.or_else(|| rest.strip_prefix(tight));
        item.is_some_and(|item| !item.trim_matches([' ', '*', '-']).is_empty())
    };
    if follows(line, &['-', '*', '+', '–'], &['•', '◦', '▪', '●', '・']) {
        return Some((Style::Bulleted, 0));
    }
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let ordinal = line[..line.len() - rest.len()].parse().ok()?;
    follows(rest, &['.', ')'], &['、', '．', '）']).then_some((Style::Numbered, ordinal))
}
