//! Code blocks and JSON values among a reply's other words.

use serde::de::IgnoredAny;

/// A fenced Markdown block.
struct Block<'t> {
    language: &'t str,
    body: &'t str,
}

/// Languages of blocks that show how to run a program, or what it prints.
const ASIDES: [&str; 10] =
    ["text", "txt", "plaintext", "output", "console", "sh", "bash", "shell", "zsh", "powershell"];

/// A block that is never closed runs to the end, as in Markdown.
fn blocks(text: &str) -> Vec<Block<'_>> {
    let (mut found, mut open, mut end) = (Vec::new(), None::<(&str, &str, usize)>, 0);
    for line in text.split_inclusive('\n') {
        let (start, content) = (end, line.trim());
        end += line.len();
        match open {
            Some((fence, language, first)) if content.ends_with(fence) => {
                let code = line.trim_end().trim_end_matches(&fence[..1]);
                found.push(Block { language, body: text[first..start + code.len()].trim_end() });
                open = None;
            }
            Some(_) => {}
            None => {
                // Models also open a block at the end of a sentence.
                let at = if content.starts_with("~~~") { Some(0) } else { content.find("```") };
                let Some(fenced) = at.map(|at| &content[at..]) else { continue };
                let rest = fenced.trim_start_matches(&fenced[..1]);
                let fence = &fenced[..fenced.len() - rest.len()];
                match rest.split_once(fence) {
                    Some((body, _)) => found.push(Block { language: "", body: body.trim() }),
                    None => open = Some((fence, rest.split_whitespace().next().unwrap_or(""), end)),
                }
            }
        }
    }
    found.extend(
        open.map(|(_, language, first)| Block { language, body: text[first..].trim_end() }),
    );
    found
}

/// The longest code block, since the others usually show its use. Of equals, the last.
pub fn code<'t>(text: &'t str, language: Option<&str>) -> Option<&'t str> {
    let is_wanted = |block: &Block| {
        language
            .is_none_or(|wanted| block.language.is_empty() || same_language(block.language, wanted))
    };
    let rank = |block: &Block| {
        let is_named = language.is_some() && !block.language.is_empty();
        let is_aside = ASIDES.iter().any(|aside| block.language.eq_ignore_ascii_case(aside));
        (is_named, !is_aside, block.body.len())
    };
    blocks(text).into_iter().filter(is_wanted).max_by_key(rank).map(|block| block.body)
}

fn same_language(a: &str, b: &str) -> bool {
    let full = |name: &str| match name.to_ascii_lowercase().as_str() {
        "py" | "python3" => "python".to_owned(),
        "js" => "javascript".to_owned(),
        "ts" => "typescript".to_owned(),
        "sh" | "shell" => "bash".to_owned(),
        other => other.to_owned(),
    };
    full(a) == full(b)
}

/// The reply's JSON: all of it, or else its last JSON block, or else its longest object or list.
///
/// The text may be broken. A valid piece of a broken value would pass for the whole.
pub fn json(text: &str) -> Option<&str> {
    let text = text.trim_start_matches('\u{FEFF}').trim();
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return Some(text);
    }
    let is_json = |block: &Block| {
        block.language.eq_ignore_ascii_case("json")
            || (block.language.is_empty() && block.body.trim_start().starts_with(['{', '[']))
    };
    let fenced = blocks(text).into_iter().rfind(is_json).map(|block| block.body.trim());
    fenced.or_else(|| bracketed(text).max_by_key(|value| (value.contains('"'), value.len())))
}

/// Each outermost stretch between brackets that opens as JSON does.
fn bracketed(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (start, _) =
            rest.match_indices(['{', '[']).find(|(at, _)| opens_value(&rest[*at..]))?;
        let (value, after) = rest[start..].split_at(closed_length(&rest[start..]));
        rest = after;
        Some(value)
    })
}

/// Whether a bracket is JSON's, and not that of `{name}` or a Markdown link.
fn opens_value(text: &str) -> bool {
    let inside = text[1..].trim_start();
    if text.starts_with('{') {
        let after_key = inside.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
        return inside.starts_with(['"', '\'', '}']) || after_key.starts_with(':');
    }
    inside.starts_with(|c: char| c.is_ascii_digit() || "\"{[]-".contains(c))
        || ["true", "false", "null"].iter().any(|word| inside.starts_with(word))
}

/// Where the bracket at the start of the text closes, or else the text's end.
fn closed_length(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    let end = text.bytes().position(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    end.map_or(text.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_among_words_and_never_within_a_broken_value() {
        for (reply, expected) in [
            (" 42 ", Some("42")),
            (r#"Sure [1]: {"a": "}"}. See {name} and [this](x)."#, Some(r#"{"a": "}"}"#)),
            ("Draft:\n```json\n{\"a\": 1}\n```\nFixed:\r\n```JSON\r\n[2]\r\n```", Some("[2]")),
            ("Here: ```json\n{\"a\": 1}```", Some(r#"{"a": 1}"#)),
            ("```json {\"a\": 1} ```", Some(r#"{"a": 1}"#)),
            (r#"Here: {"a": {"b": 1}, "c": "#, Some(r#"{"a": {"b": 1}, "c":"#)),
            (r#"Here: {a: {"b": 1},}"#, Some(r#"{a: {"b": 1},}"#)),
            ("The list is [1, 2, 3].", Some("[1, 2, 3]")),
            ("I cannot [help] with {that}.", None),
        ] {
            assert_eq!(json(reply), expected, "{reply}");
        }
    }

    #[test]
    fn the_code_is_the_main_block() {
        let reply = "```sh\npip install a-very-long-name\n```\n```py\n  def f():\n    pass\n```\n```\nf()\n```";
        assert_eq!(code(reply, None), Some("  def f():\n    pass"));
        assert_eq!(code(reply, Some("python")), Some("  def f():\n    pass"));
        assert_eq!(code(reply, Some("bash")), Some("pip install a-very-long-name"));
        assert_eq!(code("````md\n```\nx\n```\n````", None), Some("```\nx\n```"));
        assert_eq!(code("~~~\ncut off", None), Some("cut off"));
        assert_eq!(code("no `block`", None), None);
    }
}
