//! A row's spans as bars on one axis of time, each below the span that it is part of.

use std::collections::{HashMap, HashSet};

use evalpipe_core::{Row, Span, SpanKind};
use serde::Serialize;
use serde_json::Value as Json;

use super::shortened;

const MOST_SPANS: usize = 500;
const LONGEST_TEXT: usize = 10_000;

#[derive(Serialize)]
pub struct Timeline {
    bars: Vec<Bar>,
    seconds: f64,
    /// How many spans there are in all.
    size: usize,
}

#[derive(Serialize)]
struct Bar {
    name: String,
    kind: SpanKind,
    depth: usize,
    /// Where it starts and ends, as shares of the whole time.
    ends: [f64; 2],
    seconds: f64,
    model: Option<String>,
    tokens: Option<[u64; 2]>,
    cost: Option<f64>,
    error: Option<String>,
    input: Option<String>,
    output: Option<String>,
}

/// `None` for a row without spans.
pub fn timeline(row: &Row) -> Option<Timeline> {
    let mut spans = Span::of_row(row);
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    let start = spans.first()?.start;
    let seconds = spans.iter().map(Span::end).fold(start, f64::max) - start;
    let share = |time: f64| if seconds > 0.0 { (time - start) / seconds } else { 0.0 };
    let text = |value: &Json| match value {
        Json::Null => None,
        Json::String(text) => Some(shortened(text, LONGEST_TEXT)),
        other => Some(shortened(&format!("{other:#}"), LONGEST_TEXT)),
    };
    let bar = |(span, depth): (&Span, usize)| Bar {
        name: span.name.clone(),
        kind: span.kind,
        depth,
        ends: [span.start, span.end()].map(share),
        seconds: span.seconds,
        model: span.model.clone(),
        tokens: span.input_tokens.zip(span.output_tokens).map(Into::into),
        cost: span.cost,
        error: span.error.clone(),
        input: text(&span.input),
        output: text(&span.output),
    };
    Some(Timeline {
        bars: nested(&spans).into_iter().take(MOST_SPANS).map(bar).collect(),
        seconds,
        size: spans.len(),
    })
}

/// Each span once, after its parent and with its depth. One whose parent is missing, or its own
/// descendant, is at the top.
fn nested(spans: &[Span]) -> Vec<(&Span, usize)> {
    let ids: HashSet<_> = spans.iter().map(|span| &span.id).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for (at, span) in spans.iter().enumerate() {
        children
            .entry(span.parent.as_ref().filter(|parent| ids.contains(parent)))
            .or_default()
            .push(at);
    }
    let tops = children.remove(&None).unwrap_or_default().into_iter().chain(0..spans.len());
    let mut waiting = Vec::from_iter(tops.rev().map(|at| (at, 0)));
    let (mut ordered, mut is_placed) = (Vec::new(), vec![false; spans.len()]);
    while let Some((at, depth)) = waiting.pop() {
        if !std::mem::replace(&mut is_placed[at], true) {
            ordered.push((&spans[at], depth));
            let below = children.remove(&Some(&spans[at].id)).unwrap_or_default();
            waiting.extend(below.into_iter().rev().map(|child| (child, depth + 1)));
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_span_is_placed_once_whatever_its_parent() {
        let parents = [("a", ""), ("b", "gone"), ("c", "d"), ("d", "a"), ("e", "f"), ("f", "e")];
        let spans = parents.map(|(id, parent)| Span {
            id: id.into(),
            parent: Some(parent.into()),
            ..Span::default()
        });
        let placed =
            Vec::from_iter(nested(&spans).into_iter().map(|(span, depth)| (&*span.id, depth)));
        assert_eq!(placed, [("a", 0), ("d", 1), ("c", 2), ("b", 0), ("e", 0), ("f", 1)]);
    }
}
