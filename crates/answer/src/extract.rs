//! The `extract` option: the part of a response that a metric scores.

use std::borrow::Cow;

use evalpipe_core::{Cell, follow};
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{blocks, marked};

/// What to take from a response, as a pipeline says it.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected \"answer\", \"json\", \"code\", { regex = '...' }, { json = \"a.path\" } or { code = \"language\" }"
)]
pub enum Extract {
    Part(Part),
    Pattern {
        /// The first group of the last match, or the match itself if it has no group.
        regex: String,
    },
    Field {
        /// A dotted path within the response's JSON.
        json: String,
    },
    Language {
        /// The language of the code block.
        code: String,
    },
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Answer,
    Json,
    Code,
}

/// An [`Extract`], ready to use.
pub enum Extractor {
    Answer,
    Json,
    Field(String),
    Code(Option<String>),
    Pattern(Regex),
}

impl Extractor {
    pub fn new(extract: &Extract) -> Result<Extractor, String> {
        Ok(match extract {
            Extract::Part(Part::Answer) => Extractor::Answer,
            Extract::Part(Part::Json) => Extractor::Json,
            Extract::Part(Part::Code) => Extractor::Code(None),
            Extract::Field { json } => Extractor::Field(json.clone()),
            Extract::Language { code } => Extractor::Code(Some(code.clone())),
            Extract::Pattern { regex } => Extractor::Pattern(
                RegexBuilder::new(regex).crlf(true).build().map_err(|error| error.to_string())?,
            ),
        })
    }

    /// A reply that marks no answer, JSON or code may be just that, and is taken whole. A pattern
    /// or a path that finds nothing gives `None`.
    pub fn apply<'t>(&self, response: &'t str) -> Option<Cow<'t, str>> {
        let found = match self {
            Extractor::Answer => return Some(marked::final_answer(response)),
            Extractor::Json => blocks::json(response),
            Extractor::Code(language) => blocks::code(response, language.as_deref()),
            Extractor::Field(path) => {
                let value = serde_json::from_str(blocks::json(response)?).ok()?;
                return Some(Cell::from_json(&follow(&value, path)?)?.as_str().to_owned().into());
            }
            Extractor::Pattern(pattern) => {
                let is_filled = |groups: &regex::Captures| !groups[0].is_empty();
                let groups = pattern.captures_iter(response).filter(is_filled).last()?;
                groups.iter().skip(1).flatten().next().or(groups.get(0)).map(|group| group.as_str())
            }
        };
        Some(found.unwrap_or(response.trim()).into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value as Json, json};

    use super::*;

    fn extractor(option: Json) -> Extractor {
        Extractor::new(&serde_json::from_value(option).unwrap()).unwrap()
    }

    #[test]
    fn each_kind_takes_its_part() {
        for (option, response, expected) in [
            (json!("answer"), "Is the answer Lyon? No. The answer is **Paris**.", Some("Paris")),
            (json!("answer"), "The answer is St. Louis. It lies on a river.", Some("St. Louis")),
            (json!("answer"), "**Final answer:**\n\nJ. K. Rowling", Some("J. K. Rowling")),
            (json!("answer"), "So we get $\\boxed{\\text{blue}}$.", Some("blue")),
            (json!("answer"), "The answer is $3.50.", Some("$3.50")),
            (json!("answer"), "Final Answer: The final answer is $7$. I hope so.", Some("7")),
            (json!("answer"), "3 + 4 = 7\n#### 7", Some("7")),
            (json!("answer"), r#"{"why": "x", "answer": "no, never"}"#, Some("no, never")),
            (json!("answer"), " Paris\n", Some("Paris")),
            (json!("code"), "SELECT 1", Some("SELECT 1")),
            (json!({"json": "a.1"}), r#"Here: {"a": [1, "two"]}"#, Some("two")),
            (json!({"json": "b"}), r#"{"a": 1}"#, None),
            (json!({"regex": r"Score: (\d)|(none)"}), "Score: 1, then Score: 4", Some("4")),
            (json!({"regex": r"\d*"}), "a 12 b", Some("12")),
            (json!({"regex": r"\d"}), "no digit", None),
        ] {
            assert_eq!(extractor(option).apply(response).as_deref(), expected, "{response}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(22),
            ..Default::default()
        })]

        #[test]
        fn no_text_makes_a_reader_panic(
            text in r#"(```|~~~|json|\n| |\{|\}|\[|\]|"|\\|é|答案是|answer is|\\boxed|\(|\)|A|I|b|\.|\*|\$){0,30}"#
        ) {
            for option in ["answer", "json", "code"] {
                prop_assert!(extractor(json!(option)).apply(&text).is_some());
            }
            let picked = crate::choice::picked(&text, &["é".to_owned(), "A b".to_owned()]);
            prop_assert!(picked.is_none_or(|option| option < 2));
        }

        #[test]
        fn an_object_is_found_whatever_it_holds(key in "[^`]{0,8}", value in "[^`]{0,20}") {
            let object = json!({key: [value]}).to_string();
            let reply = format!("As in [1], here it is: {object} Anything else?");
            prop_assert_eq!(blocks::json(&reply), Some(object.as_str()));
        }
    }
}
