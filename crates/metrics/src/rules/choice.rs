use evalpipe_answer::choice::{MOST_OPTIONS, comparable, letter, picked, position};
use evalpipe_core::{Cell, Name, Outcome, Role, Row, Score, excerpt, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{GROUP, PASS_FAIL};
use crate::metric::{Entry, metric, pass_fail, response};
use crate::unscored::Unscored;

const INPUTS: &[Role] = &[Role::Response, Role::GroundTruth];
const USUAL_COLUMNS: [&str; 2] = ["choices", "options"];

pub const CHOICE: Entry = Entry {
    name: "choice",
    aliases: &["multiple_choice"],
    group: GROUP,
    inputs: INPUTS,
    range: PASS_FAIL,
    docs: "Whether the option that the response settles on is the right one.\n\n\
           The last statement such as \"the answer is (B)\" or `\\boxed{B}` counts. Without one, a \
           lone letter, an option's text or the closing sentence does. The letter goes to \
           `KEY_picked`. A response that picks no option, or several, is wrong, and \
           `KEY_unanswered` is the share of those.\n\n\
           The reference is a letter, an index from 0, or an option's text; a list accepts any of \
           its items. The options' texts come from a `choices` or `options` column, if there is \
           one. A reference that could mean two options is a row error.",
    example: "{}",
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let mut description = pass_fail("choice", &settings, INPUTS);
        description.inputs.extend(settings.choices.clone().map(evalpipe_core::Input::Column));
        description.also_reads = USUAL_COLUMNS.map(str::to_owned).into();
        metric(description, move |row, _| {
            let options = settings.options(row)?;
            let right = settings.right_options(row, &options)?;
            let labelled =
                || options.labels.iter().position(|label| *label == comparable(response(row)));
            let pick = picked(response(row), &options.texts).or_else(labelled);

            let is_right = pick.is_some_and(|pick| right.contains(&pick));
            let found = pick.map_or("no option".to_owned(), |pick| letter(pick).to_string());
            let reason =
                (!is_right).then(|| format!("expected {}, and it picks {found}", letter(right[0])));
            let mut scores = vec![
                Score { reason, ..Score::new(is_right) },
                Score::new(pick.is_none()).named(Name::Detail("unanswered".into())),
            ];
            scores.extend(pick.map(|_| Score::new(found).named(Name::Detail(Name::PICKED.into()))));
            Ok(Outcome::Scored(scores))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The column or dotted path of the options: a list, or a table by letter.
    choices: Option<String>,
    /// What the reference is, where that cannot be told from the row.
    reference_is: Option<Reference>,
    /// The index of the first option.
    first_index: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Reference {
    Letter,
    Index,
    Text,
}

/// A row's options. Both lists are empty if it has none.
#[derive(Default)]
struct Options {
    texts: Vec<String>,
    /// What the data calls them, if it names them. Each is [`comparable`].
    labels: Vec<String>,
}

impl Options {
    /// From a list of texts, a list of `{label, text}`, `{label: [], text: []}` or `{A: text}`.
    fn read(value: &Json) -> Option<Options> {
        fn text(value: &Json) -> Option<String> {
            let is_plain = !value.is_object() && !value.is_array();
            Cell::from_json(value).filter(|_| is_plain).map(|cell| cell.as_str().to_owned())
        }
        let texts = |list: &Json| list.as_array()?.iter().map(text).collect::<Option<Vec<_>>>();
        let (labels, texts) = match value {
            Json::Array(items) if items.iter().all(Json::is_object) => (
                items.iter().map(|item| text(&item["label"])).collect(),
                items.iter().map(|item| text(&item["text"])).collect::<Option<_>>()?,
            ),
            Json::Array(_) => (None, texts(value)?),
            Json::Object(table) if table.contains_key("text") => {
                (texts(&value["label"]), texts(&value["text"])?)
            }
            Json::Object(table) => {
                let mut pairs = Vec::from_iter(table.iter().filter(|(_, text)| !text.is_null()));
                pairs.sort_by_key(|(label, _)| position(label));
                let labels = pairs.iter().map(|(label, _)| (*label).clone()).collect();
                (Some(labels), pairs.iter().map(|(_, value)| text(value)).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        let labels = labels.unwrap_or_default().iter().map(|label| comparable(label)).collect();
        Some(Options { texts: without_letters(texts), labels })
    }
}

/// The texts without their `A) `, if each starts with its own letter.
fn without_letters(texts: Vec<String>) -> Vec<String> {
    let bare = |(option, text): (usize, &String)| {
        let (first, rest) = text.trim_start_matches('(').split_once(['.', ')', ':'])?;
        (position(first) == Some(option)).then(|| rest.trim().to_owned())
    };
    texts.iter().enumerate().map(bare).collect::<Option<_>>().unwrap_or(texts)
}

impl Settings {
    fn options(&self, row: &Row) -> Result<Options, String> {
        let cell = match &self.choices {
            Some(path) => row.path(path),
            None => USUAL_COLUMNS.iter().find_map(|name| row.path(name)),
        };
        let Some(cell) = cell else { return Ok(Options::default()) };
        let options = cell.structure().as_ref().and_then(Options::read).ok_or_else(|| {
            let found = excerpt(cell.as_str(), 60);
            format!(
                "the choices are not a list of texts: `{found}`. `split` under [data] parts a cell"
            )
        })?;
        match options.texts.len() {
            count if count > MOST_OPTIONS => {
                Err(format!("{count} choices are more than there are letters"))
            }
            _ => Ok(options),
        }
    }

    /// At least one.
    fn right_options(&self, row: &Row, options: &Options) -> Result<Vec<usize>, Unscored> {
        let is_number =
            matches!(row.role(Role::GroundTruth), Some(Cell::Json(raw)) if !raw.contains('"'));
        let references = row.texts(Role::GroundTruth);
        let references = references.iter().filter(|text| !text.trim().is_empty());
        let right = references.map(|text| self.meant(text, is_number, options));
        let right = right.collect::<Result<Vec<_>, _>>()?;
        if right.is_empty() { Err(Unscored::Skipped) } else { Ok(right) }
    }

    fn meant(&self, reference: &str, is_number: bool, options: &Options) -> Result<usize, String> {
        let count = if options.texts.is_empty() { MOST_OPTIONS } else { options.texts.len() };
        let whole = comparable(reference);
        let bare = whole.trim_matches(['(', ')']);
        let with_text = || {
            let (first, rest) = bare.split_once(['.', ')', ':'])?;
            let is_its_text = |text: &String| comparable(text) == rest.trim();
            position(first).filter(|&option| options.texts.get(option).is_none_or(is_its_text))
        };
        let by_letter = options
            .labels
            .iter()
            .position(|label| label == bare)
            .or(position(bare))
            .or_else(with_text);
        // pandas writes the whole numbers of a column with gaps as `2.0`.
        let index = whole.trim_end_matches(".0").parse::<usize>().ok();
        let by_index = index.and_then(|index| index.checked_sub(self.first_index));
        let texts = || options.texts.iter();
        let by_text = texts()
            .position(|text| text == reference)
            .or_else(|| texts().position(|text| comparable(text) == whole));

        let [by_letter, by_index] =
            [by_letter, by_index].map(|option| option.filter(|&option| option < count));
        let shown = excerpt(reference, 60);
        let option = match (self.reference_is, by_index, by_text) {
            (Some(Reference::Letter), ..) => by_letter,
            (Some(Reference::Index), ..) => by_index,
            (Some(Reference::Text), ..) => by_text,
            (None, ..) if by_letter.is_some() => by_letter,
            (None, Some(index), Some(text)) if index != text && !is_number => {
                return Err(format!(
                    "the reference `{shown}` is the index of {} and the text of {}. Set `reference_is` to \"index\" or \"text\"",
                    letter(index),
                    letter(text)
                ));
            }
            (None, ..) => by_index.or(by_text),
        };
        option.ok_or_else(|| match index {
            Some(index) if index == count => {
                format!("the reference `{shown}` is past the last choice. If they count from 1, set `first_index = 1`")
            }
            _ if options.texts.is_empty() => {
                format!("the reference `{shown}` is no letter or index, and the row has no `choices` to find it in")
            }
            _ => format!("the reference `{shown}` is none of the {count} choices"),
        })
    }
}
