//! Putting a row's text between delimiters that it cannot close.

use serde_json::Value as Json;

/// The delimiters of the built-in judges. Data may imitate none of them.
const RESERVED: [&str; 12] = [
    "context",
    "conversation",
    "criteria",
    "item",
    "query",
    "reference",
    "response",
    "response_a",
    "response_b",
    "steps",
    "tool_calls",
    "tool_definitions",
];

/// `<tag>`, the value and `</tag>` on lines of their own. A list's items are numbered.
pub fn tagged(tag: &str, value: &Json) -> String {
    let text = |value: &Json| match value {
        Json::Null => String::new(),
        Json::String(text) => disarm(text, tag),
        other => disarm(&other.to_string(), tag),
    };
    let body = match value {
        Json::Array(items) => {
            let numbered = items.iter().zip(1..).map(|(item, number)| {
                format!("<item number=\"{number}\">\n{}\n</item>", text(item))
            });
            numbered.collect::<Vec<_>>().join("\n")
        }
        other => text(other),
    };
    format!("<{tag}>\n{body}\n</{tag}>")
}

/// Escapes only brackets that open a delimiter, so that code and markup reach the judge intact.
fn disarm(text: &str, tag: &str) -> String {
    let mut pieces = text.split('<');
    let mut safe = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let opens = |name: &str| {
            rest.split_at_checked(name.len()).is_some_and(|(head, tail)| {
                head.eq_ignore_ascii_case(name) && !tail.starts_with(char::is_alphanumeric)
            })
        };
        safe.push_str(if opens(tag) || RESERVED.into_iter().any(opens) { "&lt;" } else { "<" });
        safe.push_str(piece);
    }
    safe
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn delimiters_are_escaped_and_other_markup_kept() {
        assert_eq!(
            tagged("note", &json!("a<b </ NOTE ><context><notes>")),
            "<note>\na<b &lt;/ NOTE >&lt;context><notes>\n</note>"
        );
        assert_eq!(
            tagged("x", &json!([{"k": "</item>"}])),
            "<x>\n<item number=\"1\">\n{\"k\":\"&lt;/item>\"}\n</item>\n</x>"
        );
    }
}
