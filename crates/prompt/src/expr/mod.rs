//! Jinja expressions over a row, for `expr` metrics and the data's `filter`.

mod operators;

use std::sync::LazyLock;

use evalpipe_core::{Cell, Row};
use minijinja::machinery::parse_expr;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};
use serde_json::Value as Json;

use crate::{Variables, describe_error};

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = crate::environment();
    // A mistyped field must not compare as false.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.add_function("len", minijinja::filters::length);
    operators::add_to(&mut environment);
    environment
});

pub struct Expr {
    compiled: minijinja::Expression<'static, 'static>,
    pub variables: Vec<Variable>,
    usage: Variables,
}

pub struct Variable {
    pub name: String,
    /// False when the expression copes with its absence, through `default` or `is defined`.
    pub is_needed: bool,
}

impl Expr {
    pub fn compile(source: &str) -> Result<Expr, String> {
        let explain = |error: minijinja::Error| match source.trim_start().starts_with("{{") {
            true => "write the expression without `{{ }}`".to_owned(),
            false => format!("invalid expression: {}", describe_error(&error)),
        };
        // First, since it refuses a chain too long for the compiler's stack.
        let usage = crate::expression_variables(source).map_err(explain)?;
        let rewritten = operators::rewritten(&parse_expr(source).map_err(explain)?);
        let compiled = ENVIRONMENT.compile_expression_owned(rewritten).map_err(explain)?;
        let names = usage.read.iter().filter(|name| *name != "len" || !source.contains("len("));
        let variables = names
            .map(|name| Variable { name: name.clone(), is_needed: usage.needed.contains(name) });
        Ok(Expr { compiled, variables: variables.collect(), usage })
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
        for Variable { name, .. } in &self.variables {
            let value = match (scores(name), row.get(name)) {
                (Some(score), _) => Value::from(Serde(score)),
                (None, None) => continue,
                (None, Some(Cell::Text(text)))
                    if !text.trim_start().starts_with(['[', '{', '(']) =>
                {
                    text.as_ref().into()
                }
                (None, Some(Cell::Text(text)))
                    if let Some(list) = self.usage.structure(name, text) =>
                {
                    Value::from(Serde(list))
                }
                (None, Some(_)) => Value::from(Serde(row.value(name))),
            };
            context.push((name.as_str(), value));
        }
        let context = Value::from_pairs(context);
        let cause = match self.compiled.eval(context.clone()) {
            Ok(value) if !value.is_undefined() => return Ok(value),
            Ok(_) => "the expression has no value for this row".to_owned(),
            Err(error) if error.kind() == ErrorKind::UndefinedError => describe_error(&error),
            Err(error) => return Err(describe_error(&error)),
        };
        Err(self.missing_field(&context).map_or(cause, |field| format!("the row has no `{field}`")))
    }

    fn missing_field(&self, context: &Value) -> Option<&String> {
        let value = |field: &str| {
            let source = operators::rewritten(&parse_expr(field).ok()?);
            ENVIRONMENT.compile_expression_owned(source).ok()?.eval(context.clone()).ok()
        };
        self.usage
            .fields
            .iter()
            .find(|field| value(field).is_some_and(|value| value.is_undefined()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evaluate(source: &str) -> Result<String, String> {
        let row = json!({"level": "10", "code": "007", "ok": "FALSE", "answer": "7", "tags": "['mathematics', 'x']", "none_yet": "[]", "meta": {"n": 1}});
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
            "not ok and ok | int == 0",
            "tags | length == 2 and len(tags) == 2 and 'math' not in tags and not none_yet",
            "level + answer == 17",
            "len(code) == 3",
            "level | default(0) > 2 and not (level | default(0) > 20)",
            "(missing | default(level)) == 10 and (level if level else 0) < 11",
            "2 < level <= 10 and level is even and level is gt(9) and level not in [1]",
            "[level, answer] | max == 10 and level | round == 10 and -level == -10",
            "'abcdefgh'[answer] == 'h' and 'abcdefgh'[:answer] | length == 7",
            "(ok or true) and {'a': level}.a > 9 and level ~ '' == '10' and 'a' + 'b' == 'ab'",
        ] {
            assert_eq!(evaluate(truth).as_deref(), Ok("true"), "{truth}");
        }
    }

    #[test]
    fn a_missing_field_is_named() {
        for (source, field) in [
            ("meta.m == 1", "meta.m"),
            ("meta.n == 1 and meta.m.k > 2", "meta.m"),
            ("meta[code]", "meta[code]"),
            ("(meta.x | default(1)) + tags[5] > 0", "tags[5]"),
        ] {
            assert_eq!(evaluate(source), Err(format!("the row has no `{field}`")), "{source}");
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
        assert!(evaluate("meta.m").is_err() && evaluate("meta.m == 1").is_err());
        assert!(evaluate("response ~ 'x' > 2").unwrap_err().contains("`7x` is used as a number"));
    }

    #[test]
    fn an_endless_chain_is_refused() {
        assert!(evaluate(&format!("meta{}", ".a".repeat(200_000))).unwrap_err().contains("1000"));
    }
}
