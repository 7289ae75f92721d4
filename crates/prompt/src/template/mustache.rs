//! Mustache, as Prompty files use it: values, sections and comments.

use serde_json::Value as Json;

use super::environment::python_text;
use super::uses::Use;
use super::{Inputs, MAX_STEPS, Rendered, STEP_BYTES, SyntaxError, TOO_MUCH_WORK, Variables};

const MAX_DEPTH: usize = 50;

#[derive(Debug)]
pub(crate) struct Mustache(Vec<Node>);

#[derive(Debug)]
enum Node {
    Text(String),
    Value { name: String, escaped: bool },
    Section { name: String, inverted: bool, body: Vec<Node> },
}

impl Mustache {
    pub fn parse(source: &str) -> Result<Mustache, SyntaxError> {
        let fault = |at: usize, message: String| SyntaxError {
            line: Some(source[..at].matches('\n').count() + 1),
            message,
        };
        let (mut nodes, mut open, mut position) = (Vec::new(), Vec::new(), 0);
        while let Some(start) = source[position..].find("{{").map(|offset| position + offset) {
            let inside = &source[start + 2..];
            let closer = if inside.starts_with('{') { "}}}" } else { "}}" };
            let (tag, _) = inside
                .split_once(closer)
                .ok_or_else(|| fault(start, format!("this tag lacks its `{closer}`")))?;
            let end = start + 2 + tag.len() + closer.len();
            let tag = tag.trim();
            let sigil = tag.chars().next().filter(|c| "#^/!{&>=".contains(*c));
            let name = tag[sigil.map_or(0, char::len_utf8)..].trim().to_owned();

            let prints = matches!(sigil, None | Some('{' | '&'));
            let own_line = if prints { None } else { own_line(source, start, end) };
            let (text_end, next) = own_line.unwrap_or((start, end));
            nodes.push(Node::Text(source[position..text_end].to_owned()));
            position = next;
            match sigil {
                Some('!') => {}
                Some('#' | '^') if open.len() == MAX_DEPTH => {
                    return Err(fault(start, format!("sections nest over {MAX_DEPTH} deep")));
                }
                Some('#' | '^') => {
                    open.push((name, sigil == Some('^'), start, std::mem::take(&mut nodes)));
                }
                Some('/') => {
                    let Some((name, inverted, _, outer)) = open.pop().filter(|o| o.0 == name)
                    else {
                        return Err(fault(start, format!("`{name}` is not the open section")));
                    };
                    let body = std::mem::replace(&mut nodes, outer);
                    nodes.push(Node::Section { name, inverted, body });
                }
                Some('>' | '=') => {
                    let message = "Mustache's partials and delimiter changes are not supported";
                    return Err(fault(start, message.into()));
                }
                _ => nodes.push(Node::Value { name, escaped: sigil.is_none() }),
            }
        }
        if let Some((name, _, start, _)) = open.pop() {
            return Err(fault(start, format!("close this section with `{{{{/{name}}}}}`")));
        }
        nodes.push(Node::Text(source[position..].to_owned()));
        Ok(Mustache(nodes))
    }

    /// A name inside a section may be an item's field, and a section is also Mustache's `if`.
    pub fn variables(&self, declared: &[&str]) -> Variables {
        fn collect(nodes: &[Node], outermost: bool, declared: &[&str], found: &mut Variables) {
            for node in nodes {
                let (Node::Value { name, .. } | Node::Section { name, .. }) = node else {
                    continue;
                };
                let root = name.split('.').next().unwrap_or_default();
                if !root.is_empty() {
                    let printed = matches!(node, Node::Value { .. });
                    found.add(root, outermost && (printed || declared.contains(&root)));
                    if !printed || root != name {
                        found.uses.extend(
                            [Use::List, Use::Condition].map(|usage| (root.to_owned(), usage)),
                        );
                    }
                }
                if let Node::Section { body, .. } = node {
                    collect(body, false, declared, found);
                }
            }
        }
        let mut found = Variables::default();
        collect(&self.0, true, declared, &mut found);
        found
    }

    pub fn render(&self, inputs: &Inputs) -> Result<Rendered<'_>, String> {
        let mut run = Run { inputs, scopes: Vec::new(), output: Rendered::default(), steps: 0 };
        run.render(&self.0)?;
        Ok(run.output)
    }
}

/// The bounds of the tag's line, if nothing else stands on it. Such a line leaves no trace.
fn own_line(source: &str, start: usize, end: usize) -> Option<(usize, usize)> {
    let before = source[..start].trim_end_matches([' ', '\t']);
    let after = source[end..].trim_start_matches([' ', '\t']);
    let rest = after.strip_prefix('\n').or(after.is_empty().then_some(after))?;
    (before.is_empty() || before.ends_with('\n')).then(|| (before.len(), source.len() - rest.len()))
}

struct Run<'t, 'i> {
    inputs: &'i Inputs,
    scopes: Vec<&'i Json>,
    output: Rendered<'t>,
    steps: usize,
}

impl<'t, 'i> Run<'t, 'i> {
    fn render(&mut self, nodes: &'t [Node]) -> Result<(), String> {
        self.steps += nodes.len();
        if self.steps + self.output.text.len() / STEP_BYTES > MAX_STEPS {
            return Err(TOO_MUCH_WORK.into());
        }
        for node in nodes {
            match node {
                Node::Text(text) => self.output.text.push_str(text),
                Node::Value { name, escaped } => {
                    let text = self.find(name).map(python_text).unwrap_or_default();
                    self.output.print(name, &if *escaped { escape(&text) } else { text })?;
                }
                Node::Section { name, inverted, body } => {
                    let items = self.find(name).map_or(&[][..], items);
                    if *inverted && items.is_empty() {
                        self.render(body)?;
                    }
                    for item in items.iter().filter(|_| !inverted) {
                        self.scopes.push(item);
                        self.render(body)?;
                        self.scopes.pop();
                    }
                }
            }
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Option<&'i Json> {
        if name == "." {
            return self.scopes.last().copied();
        }
        let mut steps = name.split('.');
        let root = steps.next()?;
        let scoped = self.scopes.iter().rev().find_map(|scope| scope.get(root));
        let found = steps.try_fold(scoped.or(self.inputs.get(root))?, |value, step| match value {
            Json::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        });
        found.filter(|value| !value.is_null())
    }
}

/// What a section repeats over: a list's items, or any other true value once.
fn items(value: &Json) -> &[Json] {
    match value {
        Json::Array(items) => items,
        Json::Bool(false) => &[],
        _ if value == "" || value.as_f64() == Some(0.0) => &[],
        _ => std::slice::from_ref(value),
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
