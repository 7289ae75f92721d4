//! Python's `{query}` strings, in which every other brace stays as it was typed.

use evalpipe_core::{Role, nearest};

use super::environment::python_text;
use super::{Inputs, Rendered, Variables, leading_name};

#[derive(Debug)]
pub(crate) struct Format(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(String),
    Name(String),
}

/// The name in a `{name}` at the start of the text.
fn placeholder(text: &str) -> Option<&str> {
    let inside = text.strip_prefix('{')?;
    let name = leading_name(inside);
    let is_name = name.starts_with(|c: char| !c.is_numeric());
    (is_name && inside[name.len()..].starts_with('}')).then_some(name)
}

/// The names in single braces.
pub(super) fn placeholders(text: &str) -> Vec<&str> {
    let openings = text.match_indices('{').filter(|(at, _)| !text[..*at].ends_with('{'));
    openings.filter_map(|(at, _)| placeholder(&text[at..])).collect()
}

impl Format {
    pub fn parse(mut rest: &str) -> Format {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        // `}}` is one brace only where it closes `{{`, since nested JSON ends that way too.
        let mut doubled = Vec::new();
        while let Some(first) = rest.chars().next() {
            if let Some(name) = placeholder(rest) {
                pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Name(name.into())]);
                rest = &rest[name.len() + 2..];
                continue;
            }
            let is_escape = match first {
                '{' => {
                    doubled.push(rest.starts_with("{{"));
                    rest.starts_with("{{")
                }
                '}' => doubled.pop() == Some(true) && rest.starts_with("}}"),
                _ => false,
            };
            text.push(first);
            rest = &rest[first.len_utf8() + usize::from(is_escape)..];
        }
        pieces.push(Piece::Text(text));
        Format(pieces)
    }

    /// `{score}` may be an instruction to the model, so only a role, or a slip for one, is needed.
    pub fn variables(&self) -> Variables {
        let mut variables = Variables::default();
        for piece in &self.0 {
            if let Piece::Name(name) = piece {
                let roles = Role::ALL.into_iter().flat_map(|role| role.names().iter().copied());
                let is_slip = nearest(name, roles).is_some_and(|role| {
                    role.len().abs_diff(name.len()) <= 1 && role.get(..2) == name.get(..2)
                });
                variables.add(name, is_slip || Role::named(name).is_some());
            }
        }
        variables
    }

    pub fn render(&self, inputs: &Inputs) -> Result<Rendered<'_>, String> {
        let mut rendered = Rendered::default();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => rendered.text.push_str(text),
                Piece::Name(name) => match inputs.get(name) {
                    Some(value) => rendered.print(name, &python_text(value))?,
                    None => rendered.text.extend(["{", name, "}"]),
                },
            }
        }
        Ok(rendered)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_names_are_replaced_once_and_json_survives() {
        let format = Format::parse(r#"{query} {score} {"a": {"b": 1}} {{"q": {query}}} {0} {"#);
        let inputs = json!({"query": "{query}{{"});
        assert_eq!(
            format.render(inputs.as_object().unwrap()).unwrap().text,
            r#"{query}{{ {score} {"a": {"b": 1}} {"q": {query}{{} {0} {"#
        );
    }

    #[test]
    fn a_mistyped_role_is_needed() {
        let variables = Format::parse("{respnose} {score} {reason} {question}").variables();
        assert_eq!(variables.needed, ["respnose", "question"]);
    }
}
