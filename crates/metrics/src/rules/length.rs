use evalpipe_core::{Description, Name, Outcome, Score, Shape, parse_options, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bounds, GROUP, RESPONSE};
use crate::metric::{Entry, metric, pass_fail, response};
use crate::sentences;
use crate::text::unicode::{composed, composed_and_spaced, is_space};

pub const LENGTH: Entry = Entry {
    name: "length",
    aliases: &[],
    group: GROUP,
    inputs: RESPONSE,
    range: "a count; with `min` or `max`, pass or fail",
    docs: "The length of the response in characters, words, sentences or model tokens.\n\n\
           With `min` or `max` it passes or fails, and the count goes to `KEY_count`. Without, the \
           count is the score, and comparisons take shorter as better. A word is anything between \
           spaces with a letter or digit in it; in Chinese, Japanese and Thai, each character. \
           Tokens are OpenAI's, so for other models they are an estimate.",
    example: r#"{ unit = "words", max = 120 }"#,
    options: schema_of::<Settings>,
    build: |options, _| {
        let settings: Settings = parse_options(options)?;
        let bounds = Bounds(settings.min, settings.max).checked("min")?;
        let is_rule = settings.min.or(settings.max).is_some();
        let mut description = pass_fail("length", &settings, RESPONSE);
        if !is_rule {
            description = Description {
                shape: Shape::Continuous,
                scale: None,
                ..description.lower_is_better()
            };
        }
        metric(description, move |row, _| {
            let (count, unit) = settings.count(response(row))?;
            if !is_rule {
                return Ok(Outcome::of(count as f64));
            }
            let reason = bounds.fault(count, unit);
            let detail = Score::new(count as f64).named(Name::Detail("count".into()));
            let passed = Score::new(reason.is_none());
            Ok(Outcome::Scored(vec![Score { reason, ..passed }, detail]))
        })
    },
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// What to count.
    unit: Unit,
    /// The least that passes.
    min: Option<usize>,
    /// The most that passes.
    max: Option<usize>,
    /// The vocabulary for `tokens`: `o200k_base` since GPT-4o, `cl100k_base` before.
    encoding: Encoding,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unit {
    #[default]
    #[serde(alias = "chars")]
    Characters,
    Words,
    Sentences,
    Tokens,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    O200kBase,
    Cl100kBase,
}

impl Settings {
    fn count(&self, text: &str) -> Result<(usize, &'static str), String> {
        let has_letters = |part: &&str| part.contains(char::is_alphanumeric);
        Ok(match self.unit {
            Unit::Characters => (composed(text).chars().count(), "characters"),
            Unit::Words => {
                (composed_and_spaced(text).split(is_space).filter(has_letters).count(), "words")
            }
            Unit::Sentences => {
                (sentences(text).into_iter().filter(has_letters).count(), "sentences")
            }
            Unit::Tokens => {
                let vocabulary = match self.encoding {
                    Encoding::O200kBase => tiktoken_rs::o200k_base_singleton(),
                    Encoding::Cl100kBase => tiktoken_rs::cl100k_base_singleton(),
                };
                let (tokens, _) =
                    vocabulary.encode(text, &Default::default()).map_err(|error| {
                        format!("a run of like characters is past the tokenizer's limit: {error}")
                    })?;
                (tokens.len(), "tokens")
            }
        })
    }
}
