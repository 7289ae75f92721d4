//! The three template languages. Each renders to text that remembers which parts came from data.

mod environment;
mod format;
mod jinja;
mod mustache;
mod tagged;
mod uses;
mod variables;

use std::ops::Range;

use evalpipe_core::Role;
use serde_json::{Map, Value as Json};

pub use environment::environment;
pub(crate) use jinja::Jinja;
pub use jinja::describe_error;
pub use tagged::tagged;
pub use variables::{Variables, expression_variables};

pub type Inputs = Map<String, Json>;

/// About a second of work: far more than any prompt needs, and an end to runaway loops.
const MAX_STEPS: usize = 5_000_000;

/// How much text counts as a step, as minijinja has it.
const STEP_BYTES: usize = 64;

const TOO_MUCH_WORK: &str = "this is too much work, past the limit of five million steps or 320 MB of \
                             text. Look for a loop that repeats too much";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Jinja,
    Mustache,
    /// Python's `{query}`.
    Format,
}

impl Language {
    /// Jinja, unless the text has tags that only Mustache has.
    pub fn of_prompty(body: &str) -> Language {
        let tags = || body.split("{{").skip(1);
        let has_section = tags().any(|tag| tag.strip_prefix('/').is_some_and(is_closed_name));
        let has_raw = tags().any(|tag| tag.strip_prefix(['{', '&']).is_some_and(is_closed_name));
        let has_comment = tags().any(|tag| tag.starts_with('!'));
        if has_section || has_raw || has_comment { Language::Mustache } else { Language::Jinja }
    }

    /// For text whose file name says nothing. In a format string `{{` is a literal brace, so where
    /// both kinds of braces occur, the kind that names a role decides.
    pub fn of_text(text: &str) -> Language {
        let placeholders = format::placeholders(text);
        let tags: Vec<_> = text.split("{{").skip(1).map(|tag| leading_name(tag.trim())).collect();
        let names_role = |names: &[&str]| names.iter().any(|name| Role::named(name).is_some());
        let only_literal_braces = tags.iter().all(|name| name.is_empty());
        let is_format = match placeholders.is_empty() {
            true => tags.is_empty(),
            false => !names_role(&tags) && (only_literal_braces || names_role(&placeholders)),
        };
        match Language::of_prompty(text) {
            Language::Jinja if is_format && !text.contains("{%") => Language::Format,
            other => other,
        }
    }
}

fn leading_name(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

fn is_closed_name(tag: &str) -> bool {
    tag.split_once("}}").is_some_and(|(name, _)| {
        let name = name.trim();
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c))
    })
}

/// A fault in a template's text.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    /// Counted from the start of the template, from 1.
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Debug)]
pub(crate) enum Template {
    Jinja(Box<Jinja>),
    Mustache(mustache::Mustache),
    Format(format::Format),
}

impl Template {
    pub fn mustache(text: &str) -> Result<Template, SyntaxError> {
        mustache::Mustache::parse(text).map(Template::Mustache)
    }

    pub fn format(text: &str) -> Template {
        Template::Format(format::Format::parse(text))
    }

    /// `declared` are the inputs that the front matter promises.
    pub fn variables(&self, declared: &[&str]) -> Variables {
        match self {
            Template::Jinja(jinja) => jinja.variables(),
            Template::Mustache(mustache) => mustache.variables(declared),
            Template::Format(format) => format.variables(),
        }
    }

    pub fn render(&self, inputs: &Inputs) -> Result<Rendered<'_>, String> {
        match self {
            Template::Jinja(jinja) => jinja.render(inputs),
            Template::Mustache(mustache) => mustache.render(inputs),
            Template::Format(format) => format.render(inputs),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Rendered<'t> {
    pub text: String,
    /// In order. An empty value has an empty range.
    pub values: Vec<Printed<'t>>,
}

/// A part of the output that the template's author did not write.
#[derive(Debug)]
pub(crate) struct Printed<'t> {
    pub range: Range<usize>,
    /// What stood between the braces.
    pub expression: &'t str,
}

impl<'t> Rendered<'t> {
    fn print(&mut self, expression: &'t str, value: &str) -> Result<(), String> {
        if (self.text.len() + value.len()) / STEP_BYTES + self.values.len() > MAX_STEPS {
            return Err(TOO_MUCH_WORK.into());
        }
        let start = self.text.len();
        self.text.push_str(value);
        self.values.push(Printed { range: start..self.text.len(), expression });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Language::{self, Format, Jinja, Mustache};

    #[test]
    fn the_language_is_told_from_the_text() {
        for (text, expected) in [
            ("Rate {response}", Format),
            (r#"Rate {response} as {{"score": 1}}"#, Format),
            ("Rate {response} as {{score}}", Format),
            (r#"Rate {text} as {"a": {"b": 1}}"#, Format),
            ("No variables", Format),
            ("Rate {{ response }} as {score}", Jinja),
            ("Rate {{ text }} as {score}", Jinja),
            ("{% if a %}{query}{% endif %}", Jinja),
            (r#"{"answer": {{answer}}}"#, Jinja),
            ("{{#items}}{{.}}{{/items}}", Mustache),
            ("{{{response}}}", Mustache),
        ] {
            assert_eq!(Language::of_text(text), expected, "{text}");
        }
    }
}
