//! YAML 1.2. A value without quotes is a number only where JSON would spell it so: `007` and `no` are text.

use evalpipe_core::MAX_NESTING;
use foldhash::{HashMap, HashSet};
use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::{Fault, Node, Value};
use crate::batch::quote;

const MERGE_KEY: &str = "<<";

/// A list or a mapping whose end has not come yet. A mapping's keys and values alternate.
struct Open {
    line: u64,
    anchor: usize,
    is_mapping: bool,
    nodes: Vec<Node>,
}

/// Several documents become one list of all their rows.
pub(super) fn parse(text: &str) -> Result<Node, Fault> {
    let (mut open, mut documents) = (Vec::<Open>::new(), Vec::new());
    let mut anchors = HashMap::<usize, Node>::default();
    for next in Parser::new_from_str(text) {
        let (event, span) = next.map_err(|error| {
            let remedy = "Indent with spaces, and put quotes around a text that has `: ` or starts with a sign";
            Fault(Some(blamed_line(text, error.marker().line()) as u64), format!("invalid YAML: {}. {remedy}", error.info()))
        })?;
        let line = span.start.line() as u64;
        if let Some(tag) = event.tag().filter(|tag| tag.core_suffix().is_none()) {
            let message = format!(
                "the tag `{}` means nothing here. If it is text, put quotes around it",
                tag.original()
            );
            return Err(Fault(Some(line), message));
        }
        let (anchor, node) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                (anchor_id, Node::new(line, Value::Scalar(scalar(&value, style, tag.as_deref())))?)
            }
            Event::Alias { anchor_id, .. } => {
                let circular =
                    || Fault(Some(line), "this alias is within its own anchor".to_owned());
                (0, anchors.get(&anchor_id).cloned().ok_or_else(circular)?)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if open.len() > MAX_NESTING {
                    return Err(Fault(Some(line), evalpipe_core::too_deep()));
                }
                let is_mapping = matches!(event, Event::MappingStart { .. });
                open.push(Open { line, anchor: anchor_id, is_mapping, nodes: Vec::new() });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { line, anchor, is_mapping, nodes }) = open.pop() else { continue };
                (
                    anchor,
                    Node::new(line, if is_mapping { table(&nodes)? } else { Value::List(nodes) })?,
                )
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        open.last_mut().map_or(&mut documents, |parent| &mut parent.nodes).push(node);
    }
    documents.retain(|document| !document.is_null());
    if documents.len() == 1 {
        return Ok(documents.remove(0));
    }
    let rows = documents
        .iter()
        .flat_map(|document| document.items().unwrap_or(std::slice::from_ref(document)));
    Node::new(1, Value::List(rows.cloned().collect()))
}

/// The parser takes a line that is indented with a tab to go on with the one above, and names that.
fn blamed_line(text: &str, named: usize) -> usize {
    let is_tabbed = |line: &str| line.trim_start_matches(' ').starts_with('\t');
    let tabbed = text.lines().skip(named.saturating_sub(1)).take(2).position(is_tabbed);
    named + tabbed.unwrap_or(0)
}

/// In JSON's spelling.
fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> String {
    let is_number = || {
        text.starts_with(|c: char| c.is_ascii_digit() || c == '-')
            && serde_json::from_str::<&RawValue>(text).is_ok()
    };
    match text {
        _ if !matches!(style, ScalarStyle::Plain { .. })
            || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str")) =>
        {
            quote(text)
        }
        "" | "~" | "null" | "Null" | "NULL" => "null".to_owned(),
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => text.to_lowercase(),
        _ if is_number() => text.to_owned(),
        _ => quote(text),
    }
}

/// A mapping's own keys win over those that `<<` brings.
fn table(nodes: &[Node]) -> Result<Value, Fault> {
    let (mut fields, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
    for [key, value] in nodes.as_chunks().0 {
        let fault = |message: String| Fault(Some(key.line), message);
        let Value::Scalar(json) = &*key.value else {
            return Err(fault(
                "a key must be a name. Put quotes around a text that starts with `{{`".to_owned(),
            ));
        };
        let name = serde_json::from_str(json).unwrap_or_else(|_| json.clone());
        if name == MERGE_KEY {
            for source in value.items().unwrap_or(std::slice::from_ref(value)) {
                merged.extend(
                    source.fields().ok_or_else(|| fault("`<<` merges only mappings".to_owned()))?,
                );
            }
        } else if seen.insert(name.clone()) {
            fields.push((name, value.clone()));
        } else {
            return Err(fault(format!(
                "the key `{name}` appears twice. Remove one, or start a new item with `- `"
            )));
        }
    }
    fields.extend(merged.into_iter().filter(|(name, _)| seen.insert(name.clone())).cloned());
    Ok(Value::Table(fields))
}
