//! Which variables a Jinja template reads, and which of them it cannot do without.

use evalpipe_core::Row;
use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, Macro, Stmt};
use minijinja::machinery::parse_expr;
use serde_json::Value as Json;

use super::uses::Use;
use super::{Inputs, environment, uses};

/// Names that the engine itself supplies.
const IMPLICIT: [&str; 6] = ["loop", "self", "super", "caller", "varargs", "kwargs"];

/// The names that a template reads, in order of first use.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    pub read: Vec<String>,
    /// Those that it cannot do without.
    pub needed: Vec<String>,
    /// The fields that it cannot do without, such as `order.total`, each before those within it.
    pub fields: Vec<String>,
    /// Those that it uses as more than text.
    pub(super) uses: Vec<(String, Use)>,
}

impl Variables {
    /// The row's values for these names.
    pub fn inputs(&self, row: &Row) -> Inputs {
        self.read.iter().filter_map(|name| Some((name.clone(), self.value(name, row)?))).collect()
    }

    fn value(&self, name: &str, row: &Row) -> Option<Json> {
        let value = row.value(name)?;
        let mut uses = self.uses.iter().filter(|(used, _)| used == name);
        let typed =
            value.as_str().and_then(|text| uses.find_map(|(_, usage)| usage.read(name, text)));
        typed.or(Some(value))
    }

    /// What a text stands for if the template uses it as a list or a dict, or tests an empty one.
    pub fn structure(&self, name: &str, text: &str) -> Option<Json> {
        let uses = self.uses.iter().filter(|(used, usage)| used == name && *usage != Use::Number);
        uses.filter_map(|(_, usage)| usage.read(name, text))
            .find(|value| value.is_array() || value.is_object())
    }

    pub fn extend(&mut self, other: &Variables) {
        for name in &other.read {
            self.add(name, other.needed.contains(name));
        }
        self.uses.extend_from_slice(&other.uses);
    }

    pub fn add(&mut self, name: &str, needed: bool) {
        let lists = [Some(&mut self.read), needed.then_some(&mut self.needed)];
        for list in lists.into_iter().flatten() {
            if !list.iter().any(|known| known == name) {
                list.push(name.to_owned());
            }
        }
    }
}

/// The variables of an expression whose value is a score or a condition.
///
/// minijinja's own `undeclared_variables` misses some, such as the one in `response[:10]`.
pub fn expression_variables(expression: &str) -> Result<Variables, minijinja::Error> {
    super::jinja::check_chains(&format!("{{{{ {expression} }}}}"), &Default::default())
        .map_err(|long| minijinja::Error::new(minijinja::ErrorKind::SyntaxError, long.message))?;
    let mut survey = Survey::default();
    let expression = parse_expr(expression)?;
    survey.used(&expression, Use::Condition);
    survey.expression(&expression, false);
    let (mut variables, environment) = (survey.variables, environment());
    for names in [&mut variables.read, &mut variables.needed] {
        names.retain(|name| environment.globals().all(|(global, _)| global != name));
    }
    Ok(variables)
}

/// What a walk through a template's syntax tree finds.
#[derive(Debug, Default)]
pub(super) struct Survey {
    pub variables: Variables,
    /// Each template that it extends, includes or imports, with the line. `None` if computed.
    pub templates: Vec<(Option<String>, usize)>,
    /// Each filter, with the line.
    pub filters: Vec<(String, usize)>,
    /// Every name that the template gives a value, in any scope.
    pub assigned: Vec<String>,
    locals: Vec<String>,
    aliases: Vec<(String, String)>,
    /// Names that an enclosing `if` has tested.
    tested: Vec<String>,
    /// Every use so far, from which a test's names are cut.
    uses: Vec<String>,
}

impl Survey {
    fn block(&mut self, body: &[Stmt]) {
        body.iter().for_each(|statement| self.statement(statement));
    }

    fn scoped(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = self.locals.len();
        walk(self);
        self.locals.truncate(outer);
    }

    fn used(&mut self, operand: &Expr, usage: Use) {
        let Some(name) = uses::variable(operand) else { return };
        // A name that was set to a variable stands for it.
        let name =
            self.aliases.iter().rfind(|(alias, _)| alias == name).map_or(name, |(_, name)| name);
        if !self.variables.uses.iter().any(|known| known.0 == name && known.1 == usage) {
            self.variables.uses.push((name.to_owned(), usage));
        }
    }

    fn guarded(&mut self, test: &Expr, walk: impl FnOnce(&mut Self)) {
        self.used(test, Use::Condition);
        let (outer, first_use) = (self.tested.len(), self.uses.len());
        self.expression(test, true);
        self.tested.extend_from_slice(&self.uses[first_use..]);
        walk(self);
        self.tested.truncate(outer);
    }

    pub fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(template) => self.block(&template.children),
            Stmt::EmitExpr(emit) => self.expression(&emit.expr, false),
            Stmt::ForLoop(each) => {
                self.used(&each.iter, Use::Loop);
                self.expression(&each.iter, !each.else_body.is_empty());
                self.scoped(|survey| {
                    survey.assign(&each.target);
                    each.filter_expr.iter().for_each(|test| survey.expression(test, true));
                    survey.block(&each.body);
                });
                self.block(&each.else_body);
            }
            Stmt::IfCond(branch) => self.guarded(&branch.expr, |survey| {
                survey.block(&branch.true_body);
                survey.block(&branch.false_body);
            }),
            Stmt::WithBlock(with) => self.scoped(|survey| {
                for (target, value) in &with.assignments {
                    survey.expression(value, false);
                    survey.assign(target);
                }
                survey.block(&with.body);
            }),
            Stmt::Set(set) => {
                if let (Expr::Var(alias), Some(name)) = (&set.target, uses::variable(&set.expr)) {
                    self.aliases.push((alias.id.to_owned(), name.to_owned()));
                }
                self.expression(&set.expr, false);
                self.assign(&set.target);
            }
            Stmt::SetBlock(set) => {
                self.block(&set.body);
                set.filter.iter().for_each(|filter| self.expression(filter, false));
                self.assign(&set.target);
            }
            Stmt::AutoEscape(escape) => self.block(&escape.body),
            Stmt::FilterBlock(filter) => {
                self.expression(&filter.filter, false);
                self.block(&filter.body);
            }
            Stmt::Block(block) => self.scoped(|survey| survey.block(&block.body)),
            Stmt::Extends(extends) => self.template(&extends.name),
            Stmt::Include(include) => self.template(&include.name),
            Stmt::Import(import) => {
                self.template(&import.expr);
                self.assign(&import.name);
            }
            Stmt::FromImport(import) => {
                self.template(&import.expr);
                for (name, alias) in &import.names {
                    self.assign(alias.as_ref().unwrap_or(name));
                }
            }
            Stmt::Macro(definition) => {
                self.define(definition.name);
                self.definition(definition);
            }
            Stmt::CallBlock(block) => {
                self.call(&block.call, false);
                self.definition(&block.macro_decl);
            }
            Stmt::Do(action) => self.call(&action.call, false),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
        }
    }

    fn definition(&mut self, definition: &Macro) {
        self.scoped(|survey| {
            survey.expressions(&definition.defaults, false);
            definition.args.iter().for_each(|argument| survey.assign(argument));
            survey.block(&definition.body);
        });
    }

    fn template(&mut self, name: &Expr) {
        let fixed = match name {
            Expr::Const(constant) => constant.value.as_str().map(str::to_owned),
            _ => None,
        };
        self.templates.push((fixed, name.span().start_line as usize));
    }

    fn define(&mut self, name: &str) {
        self.locals.push(name.to_owned());
        self.assigned.push(name.to_owned());
    }

    fn assign(&mut self, target: &Expr) {
        match target {
            Expr::Var(variable) => self.define(variable.id),
            Expr::List(list) => list.items.iter().for_each(|item| self.assign(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.assign(item)),
            _ => {}
        }
    }

    fn expressions<'a, 's: 'a>(
        &mut self,
        all: impl IntoIterator<Item = &'a Expr<'s>>,
        optional: bool,
    ) {
        all.into_iter().for_each(|expression| self.expression(expression, optional));
    }

    fn arguments(&mut self, arguments: &[CallArg], optional: bool) {
        for argument in arguments {
            let (CallArg::Pos(value)
            | CallArg::Kwarg(_, value)
            | CallArg::PosSplat(value)
            | CallArg::KwargSplat(value)) = argument;
            self.expression(value, optional);
        }
    }

    fn call(&mut self, call: &Call, optional: bool) {
        let (callee, usage) = match &call.expr {
            Expr::GetAttr(method) if !uses::is_dict_method(method.name) => {
                (&method.expr, (method.name == "join").then_some(Use::List))
            }
            Expr::Var(function) if function.id == "range" => (&call.expr, Some(Use::Number)),
            Expr::Var(function) if function.id == "len" => (&call.expr, Some(Use::List)),
            other => (other, None),
        };
        for argument in &call.args {
            if let (CallArg::Pos(value), Some(usage)) = (argument, usage) {
                self.used(value, usage);
            }
        }
        self.expression(callee, optional);
        self.arguments(&call.args, optional);
    }

    fn expression(&mut self, expression: &Expr, optional: bool) {
        for (operand, usage) in uses::operands(expression) {
            self.used(operand, usage);
        }
        match expression {
            Expr::Var(variable) => {
                let among = |names: &[String]| names.iter().any(|name| name == variable.id);
                if !among(&self.locals) && !IMPLICIT.contains(&variable.id) {
                    self.variables.add(variable.id, !optional && !among(&self.tested));
                    self.uses.push(variable.id.to_owned());
                }
            }
            Expr::Const(_) => {}
            Expr::Slice(slice) => {
                self.expression(&slice.expr, optional);
                let bounds = [&slice.start, &slice.stop, &slice.step];
                self.expressions(bounds.into_iter().flatten(), optional);
            }
            Expr::UnaryOp(unary) => self.expression(&unary.expr, optional),
            Expr::BinOp(binary) => {
                // `name or "none"` is a default; `a > 1 or b > 1` is not.
                let has_fallback =
                    matches!((&binary.op, &binary.left), (BinOpKind::ScOr, Expr::Var(_)));
                self.expression(&binary.left, optional || has_fallback);
                self.expression(&binary.right, optional);
            }
            Expr::Compare(compare) => {
                self.expression(&compare.expr, optional);
                self.expressions(compare.ops.iter().map(|operand| &operand.expr), optional);
            }
            Expr::IfExpr(choice) => self.guarded(&choice.test_expr, |survey| {
                survey.expression(&choice.true_expr, optional);
                survey.expressions(&choice.false_expr, optional);
            }),
            Expr::Filter(filter) => {
                self.filters.push((filter.name.to_owned(), expression.span().start_line as usize));
                self.expressions(&filter.expr, optional || matches!(filter.name, "default" | "d"));
                self.arguments(&filter.args, optional);
            }
            Expr::Test(test) => {
                let asks_presence = matches!(test.name, "defined" | "undefined");
                self.expression(&test.expr, optional || asks_presence);
                self.arguments(&test.args, optional);
            }
            Expr::GetAttr(get) => self.expression(&get.expr, optional),
            Expr::GetItem(get) => self.expressions([&get.expr, &get.subscript_expr], optional),
            Expr::Call(call) => self.call(call, optional),
            Expr::List(list) => self.expressions(&list.items, optional),
            Expr::Tuple(tuple) => self.expressions(&tuple.items, optional),
            Expr::Map(map) => self.expressions(map.keys.iter().chain(&map.values), optional),
        }
        if !optional && matches!(expression, Expr::GetAttr(_) | Expr::GetItem(_)) {
            self.variables.fields.extend(path(expression));
        }
    }
}

/// The source of a lookup such as `orders[id].total`.
fn path(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Var(variable) => Some(variable.id.to_owned()),
        Expr::Const(constant) => serde_json::to_string(&constant.value).ok(),
        Expr::GetAttr(get) if !uses::is_dict_method(get.name) => {
            Some(format!("{}.{}", path(&get.expr)?, get.name))
        }
        Expr::GetItem(get) => Some(format!("{}[{}]", path(&get.expr)?, path(&get.subscript_expr)?)),
        _ => None,
    }
}
