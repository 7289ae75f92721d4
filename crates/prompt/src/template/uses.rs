//! How a template uses a variable, which decides what a spreadsheet's text stands for.
//!
//! A cell that is only printed stays text, so `007` keeps its zeros. One that is added to, tested or
//! looped over is the number, boolean or list that it spells.

use evalpipe_core::{Cell, Role};
use minijinja::machinery::ast::{BinOpKind, CompareOpKind, Expr, UnaryOpKind};
use minijinja::value::ValueKind;
use serde_json::Value as Json;

const NUMBER_FILTERS: [&str; 4] = ["round", "abs", "int", "float"];
const NUMBER_TESTS: [&str; 10] =
    ["odd", "even", "divisibleby", "number", "integer", "float", "lt", "le", "gt", "ge"];
const LIST_FILTERS: [&str; 22] = [
    "length",
    "count",
    "join",
    "first",
    "last",
    "sum",
    "min",
    "max",
    "sort",
    "map",
    "select",
    "reject",
    "selectattr",
    "rejectattr",
    "list",
    "unique",
    "reverse",
    "items",
    "dictsort",
    "batch",
    "groupby",
    "tojson",
];
const DICT_METHODS: [&str; 4] = ["items", "keys", "values", "get"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// Or a boolean.
    Number,
    Condition,
    /// Or a dict.
    List,
    /// What a `for` goes through.
    Loop,
}

impl Use {
    /// What the text of the variable `name` stands for under this use, if it is more than text.
    pub fn read(self, name: &str, text: &str) -> Option<Json> {
        // A response of `[1]` or `False` is what the application said, and a row has read its other roles.
        let is_role = Role::named(name).is_some();
        let scalar = || {
            let parsed = serde_json::from_str::<Json>(&text.trim().to_ascii_lowercase()).ok();
            parsed.filter(|value| value.is_number() || value.is_boolean())
        };
        let structure = || Cell::from(text).structure();
        match self {
            Use::Number => scalar(),
            Use::Condition if !is_role => scalar().or_else(structure).filter(is_false),
            Use::List | Use::Loop if !is_role => structure(),
            // One passage is not to be taken letter by letter.
            Use::Loop if Role::named(name) == Some(Role::Context) && !text.is_empty() => {
                Some(structure().filter(Json::is_array).unwrap_or_else(|| vec![text].into()))
            }
            Use::Condition | Use::List | Use::Loop => None,
        }
    }
}

fn is_false(value: &Json) -> bool {
    !minijinja::Value::from(minijinja::value::Serde(value)).is_true()
}

/// The operands of one expression that it uses as more than text.
pub(super) fn operands<'e, 's>(expression: &'e Expr<'s>) -> Vec<(&'e Expr<'s>, Use)> {
    let all = |operands: &[&'e Expr<'s>], usage| {
        operands.iter().map(|operand| (*operand, usage)).collect()
    };
    match expression {
        Expr::UnaryOp(unary) => match unary.op {
            UnaryOpKind::Not => vec![(&unary.expr, Use::Condition)],
            UnaryOpKind::Neg => vec![(&unary.expr, Use::Number)],
        },
        Expr::BinOp(binary) => {
            let both = [&binary.left, &binary.right];
            match binary.op {
                BinOpKind::Concat => Vec::new(),
                BinOpKind::ScAnd | BinOpKind::ScOr => all(&both, Use::Condition),
                BinOpKind::In => membership(&binary.left, &binary.right),
                BinOpKind::Eq | BinOpKind::Ne if !both.into_iter().any(is_number) => Vec::new(),
                BinOpKind::Add if both.into_iter().any(has_text) => Vec::new(),
                BinOpKind::Add => [all(&both, Use::Number), all(&both, Use::List)].concat(),
                BinOpKind::Mul => all(&both, Use::Number),
                _ if both.into_iter().any(has_text) => Vec::new(),
                _ => all(&both, Use::Number),
            }
        }
        Expr::Compare(chain) => {
            let lefts = std::iter::once(&chain.expr).chain(chain.ops.iter().map(|link| &link.expr));
            let links = lefts.zip(&chain.ops).flat_map(|(left, link)| match link.op {
                CompareOpKind::In | CompareOpKind::NotIn => membership(left, &link.expr),
                _ if has_text(left) || has_text(&link.expr) => Vec::new(),
                _ => all(&[left, &link.expr], Use::Number),
            });
            links.collect()
        }
        Expr::IfExpr(choice) => vec![(&choice.test_expr, Use::Condition)],
        Expr::GetItem(get) => vec![(&get.expr, Use::List), (&get.subscript_expr, Use::Number)],
        Expr::Slice(slice) => {
            let bounds = [&slice.start, &slice.stop, &slice.step].into_iter().flatten();
            bounds.map(|bound| (bound, Use::Number)).chain([(&slice.expr, Use::List)]).collect()
        }
        Expr::GetAttr(get) => vec![(&get.expr, Use::List)],
        Expr::Filter(filter) => {
            let is = |names: &[&str], usage| names.contains(&filter.name).then_some(usage);
            let usage = is(&NUMBER_FILTERS, Use::Number).or(is(&LIST_FILTERS, Use::List));
            Vec::from_iter(filter.expr.as_ref().zip(usage))
        }
        Expr::Test(test) if NUMBER_TESTS.contains(&test.name) => vec![(&test.expr, Use::Number)],
        _ => Vec::new(),
    }
}

/// Whether a method of this name is called on a dict, and not on a text.
pub(super) fn is_dict_method(name: &str) -> bool {
    DICT_METHODS.contains(&name)
}

fn membership<'e, 's>(item: &'e Expr<'s>, container: &'e Expr<'s>) -> Vec<(&'e Expr<'s>, Use)> {
    let lists_numbers = matches!(container, Expr::List(list) if list.items.iter().any(is_number));
    let item = lists_numbers.then_some((item, Use::Number));
    item.into_iter().chain([(container, Use::List)]).collect()
}

fn is_number(expression: &Expr) -> bool {
    match expression {
        Expr::Const(constant) => {
            matches!(constant.value.kind(), ValueKind::Number | ValueKind::Bool)
        }
        Expr::UnaryOp(_) => true,
        Expr::GetAttr(get) => matches!(&get.expr, Expr::Var(variable) if variable.id == "loop"),
        _ => false,
    }
}

fn has_text(expression: &Expr) -> bool {
    match expression {
        Expr::Const(constant) => constant.value.as_str().is_some(),
        Expr::BinOp(sum) if matches!(sum.op, BinOpKind::Add) => {
            has_text(&sum.left) || has_text(&sum.right)
        }
        _ => false,
    }
}

/// The variable whose value an expression passes on as it is.
pub(super) fn variable<'s>(expression: &Expr<'s>) -> Option<&'s str> {
    match expression {
        Expr::Var(variable) => Some(variable.id),
        Expr::Filter(filter) if matches!(filter.name, "default" | "d") => {
            variable(filter.expr.as_ref()?)
        }
        _ => None,
    }
}
