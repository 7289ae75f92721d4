//! Operators for which a text that spells a number is that number.
//!
//! Every cell of a spreadsheet is text, and Jinja orders text after all numbers without complaint.
//! Its operators cannot be replaced, so an expression is written out again to call those below.

use std::cmp::Ordering;

use evalpipe_core::excerpt;
use minijinja::machinery::ast::{BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};

const NUMBER_FILTERS: [&str; 9] =
    ["int", "float", "round", "abs", "sum", "min", "max", "sort", "bool"];
const NUMBER_TESTS: [&str; 9] =
    ["odd", "even", "divisibleby", "number", "integer", "float", "boolean", "true", "false"];
const COMPARING_TESTS: [(&str, &str); 10] = [
    ("eq", "=="),
    ("equalto", "=="),
    ("ne", "!="),
    ("lt", "<"),
    ("lessthan", "<"),
    ("le", "<="),
    ("gt", ">"),
    ("greaterthan", ">"),
    ("ge", ">="),
    ("in", "in"),
];

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_function("_compare", compare);
    environment.add_function("_add", add);
    environment.add_function("_item", item);
    environment.add_function("_number", |value: Value| number(&value));
    environment.add_function("_typed", typed_with_items);
}

/// The source of an expression with the same meaning, but for text that is used as a number.
pub(super) fn rewritten(expression: &Expr) -> String {
    as_value(expression)
}

fn print(expression: &Expr) -> String {
    let list = |items: &[Expr]| String::from_iter(items.iter().map(|item| print(item) + ", "));
    match expression {
        Expr::Var(variable) => variable.id.to_owned(),
        Expr::Const(constant) if constant.value.is_none() => "none".to_owned(),
        Expr::Const(constant) => serde_json::to_string(&constant.value).unwrap_or_default(),
        Expr::List(literal) => format!("[{}]", list(&literal.items)),
        Expr::Tuple(literal) => format!("({})", list(&literal.items)),
        Expr::Map(map) => {
            let entry = |(key, value)| format!("{}: {}, ", print(key), print(value));
            format!("{{{}}}", String::from_iter(map.keys.iter().zip(&map.values).map(entry)))
        }
        Expr::GetAttr(access) => format!("{}.{}", print(&access.expr), access.name),
        Expr::GetItem(access) if matches!(access.subscript_expr, Expr::Const(_)) => {
            format!("{}[{}]", print(&access.expr), print(&access.subscript_expr))
        }
        Expr::GetItem(access) => {
            format!("_item({}, {})", print(&access.expr), print(&access.subscript_expr))
        }
        Expr::Slice(slice) => {
            let bounds = [&slice.start, &slice.stop, &slice.step]
                .map(|bound| bound.as_ref().map(as_number).unwrap_or_default());
            format!("{}[{}]", print(&slice.expr), bounds.join(":"))
        }
        Expr::Call(call) => {
            let takes_numbers = matches!(&call.expr, Expr::Var(function) if function.id == "range");
            format!(
                "{}({})",
                print(&call.expr),
                arguments(&call.args, if takes_numbers { as_number } else { print })
            )
        }
        Expr::Filter(filter) => {
            let (subject, rest) = (
                filter.expr.as_ref().map(print).unwrap_or_default(),
                arguments(&filter.args, print),
            );
            let subject = if NUMBER_FILTERS.contains(&filter.name) {
                format!("_typed({subject})")
            } else {
                subject
            };
            format!("({subject} | {}({rest}))", filter.name)
        }
        Expr::Test(test) => {
            let (subject, rest) = (print(&test.expr), arguments(&test.args, print));
            match COMPARING_TESTS.iter().find(|(name, _)| *name == test.name) {
                Some((_, operator)) => format!("_compare({subject}, '{operator}', {rest})"),
                None if NUMBER_TESTS.contains(&test.name) => {
                    format!("(_typed({subject}) is {}({rest}))", test.name)
                }
                None => format!("({subject} is {}({rest}))", test.name),
            }
        }
        Expr::UnaryOp(unary) => match unary.op {
            UnaryOpKind::Not => format!("(not {})", as_value(&unary.expr)),
            UnaryOpKind::Neg => format!("(-{})", as_number(&unary.expr)),
        },
        Expr::IfExpr(choice) => {
            let otherwise =
                choice.false_expr.as_ref().map(|other| format!(" else {}", print(other)));
            format!(
                "({} if {}{})",
                print(&choice.true_expr),
                as_value(&choice.test_expr),
                otherwise.unwrap_or_default()
            )
        }
        Expr::Compare(chain) => {
            let lefts = std::iter::once(&chain.expr).chain(chain.ops.iter().map(|link| &link.expr));
            let links = lefts.zip(&chain.ops).map(|(left, link)| {
                let operator = match link.op {
                    CompareOpKind::Eq => "==",
                    CompareOpKind::Ne => "!=",
                    CompareOpKind::Lt => "<",
                    CompareOpKind::Lte => "<=",
                    CompareOpKind::Gt => ">",
                    CompareOpKind::Gte => ">=",
                    CompareOpKind::In => "in",
                    CompareOpKind::NotIn => "not in",
                };
                format!("_compare({}, '{operator}', {})", print(left), print(&link.expr))
            });
            format!("({})", Vec::from_iter(links).join(" and "))
        }
        Expr::BinOp(operation) => binary(&operation.op, &operation.left, &operation.right),
    }
}

fn binary(kind: &BinOpKind, left: &Expr, right: &Expr) -> String {
    let comparison =
        |operator| format!("_compare({}, '{operator}', {})", print(left), print(right));
    let arithmetic = |operator| format!("({} {operator} {})", as_number(left), as_number(right));
    let logic = |operator| {
        // A long chain of one operator would nest too deeply with each link in parentheses.
        let is_chain = matches!(left, Expr::BinOp(inner) if std::mem::discriminant(&inner.op) == std::mem::discriminant(kind));
        let first = if is_chain { print(left) } else { format!("({})", as_value(left)) };
        format!("({} {operator} {})", &first[1..first.len() - 1], as_value(right))
    };
    match kind {
        BinOpKind::Eq => comparison("=="),
        BinOpKind::Ne => comparison("!="),
        BinOpKind::Lt => comparison("<"),
        BinOpKind::Lte => comparison("<="),
        BinOpKind::Gt => comparison(">"),
        BinOpKind::Gte => comparison(">="),
        BinOpKind::In => comparison("in"),
        BinOpKind::ScAnd => logic("and"),
        BinOpKind::ScOr => logic("or"),
        BinOpKind::Add => format!("_add({}, {})", print(left), print(right)),
        BinOpKind::Sub => arithmetic("-"),
        BinOpKind::Mul => arithmetic("*"),
        BinOpKind::Div => arithmetic("/"),
        BinOpKind::FloorDiv => arithmetic("//"),
        BinOpKind::Rem => arithmetic("%"),
        BinOpKind::Pow => arithmetic("**"),
        BinOpKind::Concat => format!("({} ~ {})", print(left), print(right)),
    }
}

fn arguments(arguments: &[CallArg], print: fn(&Expr) -> String) -> String {
    let each = arguments.iter().map(|argument| match argument {
        CallArg::Pos(value) => print(value),
        CallArg::Kwarg(name, value) => format!("{name}={}", print(value)),
        CallArg::PosSplat(value) => format!("*{}", print(value)),
        CallArg::KwargSplat(value) => format!("**{}", print(value)),
    });
    Vec::from_iter(each).join(", ")
}

fn as_number(expression: &Expr) -> String {
    match expression {
        Expr::Const(_) | Expr::List(_) => print(expression),
        _ => format!("_number({})", print(expression)),
    }
}

/// For a condition or a result. A cell that spells `0` or `FALSE` is false; what a text filter gives stays text.
fn as_value(expression: &Expr) -> String {
    fn is_cell(expression: &Expr) -> bool {
        match expression {
            Expr::Var(_) | Expr::GetAttr(_) => true,
            Expr::Filter(filter) => ["default", "d"].contains(&filter.name),
            Expr::IfExpr(choice) => {
                is_cell(&choice.true_expr) || choice.false_expr.as_ref().is_some_and(is_cell)
            }
            _ => false,
        }
    }
    if is_cell(expression) { format!("_typed({})", print(expression)) } else { print(expression) }
}

/// The number or boolean that a text spells, and any other value as it is.
fn typed(value: &Value) -> Value {
    let Some(text) = value.as_str().map(str::trim) else { return value.clone() };
    let number = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
    let truth = || text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from);
    text.parse::<i128>()
        .ok()
        .map(whole)
        .or_else(number)
        .or_else(truth)
        .unwrap_or_else(|| value.clone())
}

fn whole(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| number.into(), Value::from)
}

/// A list's texts become numbers only if all of them can.
fn typed_with_items(value: Value) -> Value {
    if value.kind() != ValueKind::Seq {
        return typed(&value);
    }
    let items = Vec::from_iter(value.try_iter().into_iter().flatten().map(|item| typed(&item)));
    if items.iter().any(|item| item.as_str().is_some()) { value } else { items.into() }
}

fn number(value: &Value) -> Result<Value, Error> {
    let value = typed(defined(value)?);
    match value.as_str() {
        Some(text) => Err(invalid(format!("`{}` is used as a number", excerpt(text, 40)))),
        None if value.kind() == ValueKind::Bool => Ok(i64::from(value.is_true()).into()),
        None => Ok(value),
    }
}

/// A mistyped field must not compare as false.
fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

fn compare(left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    let (left, right) = (defined(left)?, defined(right)?);
    Ok(match operator {
        "==" => is_equal(left, right),
        "!=" => !is_equal(left, right),
        "in" => contains(right, left)?,
        "not in" => !contains(right, left)?,
        "<" => order(left, right)?.is_lt(),
        "<=" => order(left, right)?.is_le(),
        ">" => order(left, right)?.is_gt(),
        _ => order(left, right)?.is_ge(),
    })
}

/// Two texts are compared as texts, so `007` is not `7`.
fn is_equal(left: &Value, right: &Value) -> bool {
    match (left.as_str(), right.as_str()) {
        (Some(left), Some(right)) => left == right,
        _ => typed(left) == typed(right),
    }
}

fn order(left: &Value, right: &Value) -> Result<Ordering, Error> {
    match (number(left), number(right)) {
        (Ok(left), Ok(right)) if left.kind() == right.kind() => Ok(left.cmp(&right)),
        _ if left.kind() == right.kind() => Ok(left.cmp(right)),
        (Err(error), _) | (_, Err(error)) => Err(error),
        _ => Err(invalid(format!("cannot order {} against {}", left.kind(), right.kind()))),
    }
}

fn contains(container: &Value, wanted: &Value) -> Result<bool, Error> {
    match container.as_str() {
        Some(text) => Ok(text.contains(&wanted.to_string())),
        None => Ok(container.try_iter()?.any(|item| is_equal(&item, wanted))),
    }
}

fn add(left: &Value, right: &Value) -> Result<Value, Error> {
    match (number(left), number(right)) {
        (Ok(left), Ok(right)) if left.is_number() && right.is_number() => {
            let exact = left
                .as_i64()
                .zip(right.as_i64())
                .filter(|_| left.is_integer() && right.is_integer());
            match exact {
                Some((left, right)) => Ok(whole(i128::from(left) + i128::from(right))),
                None => Ok((f64::try_from(left)? + f64::try_from(right)?).into()),
            }
        }
        _ if left.as_str().is_some() && right.as_str().is_some() => {
            Ok(format!("{left}{right}").into())
        }
        (Err(error), _) | (_, Err(error)) => Err(error),
        _ if [left, right]
            .iter()
            .all(|operand| matches!(operand.kind(), ValueKind::Seq | ValueKind::Iterable)) =>
        {
            Ok(left.try_iter()?.chain(right.try_iter()?).collect())
        }
        _ => Err(invalid(format!("cannot add {} and {}", left.kind(), right.kind()))),
    }
}

fn item(container: &Value, key: &Value) -> Result<Value, Error> {
    let found = defined(container)?.get_item(key)?;
    if found.is_undefined() { container.get_item(&typed(key)) } else { Ok(found) }
}

fn invalid(detail: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, detail)
}
