//! Jinja expressions over a row, for `expr` metrics and the data's `filter`.

use std::sync::LazyLock;

use evalpipe_core::{Cell, Row};
use evalpipe_judge::describe_error;
use minijinja::machinery::{Span, tokenize};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};
use serde_json::Value as Json;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = evalpipe_judge::environment();
    // A mistyped field must not compare as false.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.add_function("len", minijinja::filters::length);
    environment
});

pub(crate) struct Expr {
    compiled: minijinja::Expression<'static, 'static>,
    pub variables: Vec<Variable>,
}

pub(crate) struct Variable {
    pub name: String,
    /// False when the expression copes with its absence, through `default` or `is defined`.
    pub is_needed: bool,
    usage: Usage,
}

/// A spreadsheet's cells are all text, and Jinja orders text after every number without complaint.
/// So `level > 2` has to read `level` as a number to mean what it says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    AsItIs,
    /// As a number or boolean if its text spells one.
    Typed,
    /// Ordered against a number, or in arithmetic.
    Number,
}

impl Expr {
    pub fn compile(source: &str) -> Result<Expr, String> {
        let explain = |error: minijinja::Error| match source.trim_start().starts_with("{{") {
            true => "write the expression without `{{ }}`".to_owned(),
            false => format!("invalid expression: {}", describe_error(&error)),
        };
        // First, since it refuses a chain too long for the compiler's stack.
        let mut names = evalpipe_judge::expression_variables(source).map_err(explain)?;
        let compiled = ENVIRONMENT.compile_expression_owned(source.to_owned()).map_err(explain)?;
        names.retain(|(name, _)| name != "len" || !source.contains("len("));
        let variable = |(name, is_needed): (String, bool)| Variable {
            usage: usage(source, &name),
            name,
            is_needed,
        };
        Ok(Expr { compiled, variables: names.into_iter().map(variable).collect() })
    }

    pub fn has_inputs(&self, row: &Row) -> bool {
        self.variables
            .iter()
            .all(|variable| !variable.is_needed || row.get(&variable.name).is_some())
    }

    /// As a condition. A row that lacks what it reads does not meet it.
    pub fn holds(&self, row: &Row) -> Result<bool, String> {
        if !self.has_inputs(row) {
            return Ok(false);
        }
        self.evaluate(row, |_| None).map(|value| value.is_true())
    }

    /// `scores` gives the value of a name that is a metric and not a column.
    pub fn evaluate(
        &self,
        row: &Row,
        scores: impl Fn(&str) -> Option<Json>,
    ) -> Result<Value, String> {
        let mut context = Vec::with_capacity(self.variables.len());
        for Variable { name, usage, .. } in &self.variables {
            let value = match (scores(name), row.get(name)) {
                (Some(score), _) => Value::from(Serde(score)),
                (None, None) => continue,
                (None, Some(Cell::Text(text))) if *usage > Usage::AsItIs => match typed(text) {
                    Some(value) => value,
                    None if *usage == Usage::Typed => text.as_ref().into(),
                    None => {
                        let text = evalpipe_core::excerpt(text, 40);
                        return Err(format!("`{name}` is used as a number, but it is `{text}`"));
                    }
                },
                (None, Some(Cell::Text(text))) if !text.trim_start().starts_with(['[', '{']) => {
                    text.as_ref().into()
                }
                (None, Some(_)) => Value::from(Serde(row.value(name))),
            };
            context.push((name.as_str(), value));
        }
        let value = self
            .compiled
            .eval(Value::from_pairs(context))
            .map_err(|error| describe_error(&error))?;
        if value.is_undefined() {
            Err("the expression has no value for this row".to_owned())
        } else {
            Ok(value)
        }
    }
}

fn typed(text: &str) -> Option<Value> {
    let text = text.trim();
    let number = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
    let truth = || text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from);
    text.parse::<i64>().ok().map(Value::from).or_else(number).or_else(truth)
}

/// How `name` is used, from the operator and operand on each side of it.
fn usage(source: &str, name: &str) -> Usage {
    let spelled =
        |(_, place): (_, Span)| &source[place.start_offset as usize..place.end_offset as usize];
    let tokens: Vec<_> =
        tokenize(source, true, Default::default()).map_while(Result::ok).map(spelled).collect();
    let token = |at: usize, offset: isize| {
        at.checked_add_signed(offset).and_then(|at| tokens.get(at)).copied()
    };
    // To the right of an operator, a minus is the operand's sign.
    let operand = |at: usize, offset: isize| match token(at, offset) {
        Some("-") if offset > 0 => token(at, offset + 1),
        other => other,
    };
    let is_number = |token: &str| token.starts_with(|c: char| c.is_ascii_digit());
    let is_logic = |token: Option<&str>| matches!(token, None | Some("and" | "or" | "not" | "if"));
    let of_side = |at: usize, side: isize| match (
        token(at, side).unwrap_or(""),
        operand(at, 2 * side).unwrap_or(""),
    ) {
        (_, other) if other.starts_with(['"', '\'']) => Usage::AsItIs,
        ("-" | "*" | "/" | "%" | "//" | "**", _) => Usage::Number,
        ("<" | ">" | "<=" | ">=" | "+", other) if is_number(other) => Usage::Number,
        ("<" | ">" | "<=" | ">=" | "+", _) => Usage::Typed,
        ("==" | "!=", other) if is_number(other) || typed(other).is_some() => Usage::Typed,
        ("in", "[" | "(") if side == 1 && operand(at, 3).is_some_and(is_number) => Usage::Typed,
        _ if is_logic(token(at, -1)) && is_logic(token(at, 1)) && token(at, 2) != Some("in") => {
            Usage::Typed
        }
        _ => Usage::AsItIs,
    };
    // After `.` it is a field, and before `|`, `.`, `[` or `~` something else is the operand.
    let is_operand = |&at: &usize| {
        tokens[at] == name
            && token(at, -1) != Some(".")
            && !matches!(token(at, 1), Some("|" | "." | "[" | "~"))
    };
    (0..tokens.len())
        .filter(is_operand)
        .flat_map(|at| [of_side(at, -1), of_side(at, 1)])
        .max()
        .unwrap_or(Usage::AsItIs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evaluate(source: &str) -> Result<String, String> {
        let row =
            json!({"level": "10", "code": "007", "ok": "FALSE", "answer": "7", "meta": {"n": 1}});
        let row = Row::from_object(row.as_object().unwrap());
        Expr::compile(source)?
            .evaluate(&row, |_| None)
            .map(|value| value.to_string().to_lowercase())
    }

    #[test]
    fn text_is_a_number_where_it_is_used_as_one() {
        for truth in [
            "level > 2",
            "level < 11",
            "level == 10",
            "level in [9, 10]",
            "level / 2 == 5",
            "level -1 == 9",
            "level // 3 == 3",
            "level != -10 and level in [-1, 10]",
            "level == 1e1 and level == 1_0 and level in [0xA]",
            "not ok",
            "level + answer == 17",
            "len(code) == 3",
        ] {
            assert_eq!(evaluate(truth).as_deref(), Ok("true"), "{truth}");
        }
    }

    #[test]
    fn text_stays_text_elsewhere() {
        for truth in
            ["code == '007'", "code != response", "2 < code | length", "code.startswith('0')"]
        {
            assert_eq!(evaluate(truth).as_deref(), Ok("true"), "{truth}");
        }
    }

    #[test]
    fn a_missing_field_is_an_error() {
        assert!(evaluate("meta.m").is_err());
    }

    #[test]
    fn an_endless_chain_is_refused() {
        assert!(evaluate(&format!("meta{}", ".a".repeat(200_000))).unwrap_err().contains("1000"));
    }
}
