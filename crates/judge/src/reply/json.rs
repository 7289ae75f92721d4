//! JSON in a reply, however it is wrapped.

use std::ops::Range;

use evalpipe_core::{MAX_NESTING, parse_lenient};
use serde_json::{Map, Value as Json};

use super::answer;

/// Each failed attempt may scan the rest of the text, so their number is bounded.
const MAX_ATTEMPTS: usize = 64;

pub(super) type Object = Map<String, Json>;

/// The JSON object or list that a reply gives, despite thinking, prose, code fences, single quotes
/// and trailing commas. Of several, the longest. `None` if it was cut off.
pub fn json_in(reply: &str) -> Option<Json> {
    let found = structures(answer(reply).ok()?, &['{', '[']);
    found.into_iter().max_by_key(|(place, _)| place.len()).map(|(_, value)| value)
}

/// The outermost objects of a text, with their places.
pub(super) fn objects(text: &str) -> Vec<(Range<usize>, Object)> {
    let objects = structures(text, &['{']).into_iter().filter_map(|(place, value)| match value {
        Json::Object(object) => Some((place, object)),
        _ => None,
    });
    objects.collect()
}

fn structures(text: &str, openers: &[char]) -> Vec<(Range<usize>, Json)> {
    let (mut found, mut position, mut failures) = (Vec::new(), 0, 0);
    while let Some(start) = text[position..].find(openers).map(|offset| position + offset) {
        let rest = &text[start..];
        let is_keyed = rest[1..].trim_start().starts_with(['"', '{']);
        match extent(rest) {
            Some(length) => match parse_leniently(&rest[..length]) {
                Some(value) => {
                    position = start + length;
                    found.push((start..position, value));
                    continue;
                }
                // The parts of a broken or unfinished object are not the answer.
                None => position = start + if is_keyed { length } else { 1 },
            },
            None if is_keyed => break,
            None => position = start + 1,
        }
        failures += 1;
        if failures == MAX_ATTEMPTS {
            break;
        }
    }
    found
}

/// Models also break lines inside strings.
fn parse_leniently(text: &str) -> Option<Json> {
    parse_lenient(text).or_else(|| parse_lenient(&text.replace(['\n', '\r', '\t'], " ")))
}

/// The length of the bracketed text at the start, if it closes.
fn extent(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped, mut previous) = (0, None, false, b' ');
    for (at, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            _ if escaped => escaped = false,
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') if b"{[:,".contains(&previous) => quote = Some(byte),
            (None, b'{' | b'[') if depth == MAX_NESTING => return None,
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') if depth == 1 => return Some(at + 1),
            (None, b'}' | b']') => depth -= 1,
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
    }
    None
}

/// Whether nothing but a code fence or a list's brackets surrounds the place.
pub(super) fn stands_alone(text: &str, place: &Range<usize>) -> bool {
    let wrapping = |c: char| c.is_whitespace() || "`[]".contains(c);
    let before = text[..place.start].trim_matches(wrapping);
    (before.is_empty() || before.eq_ignore_ascii_case("json"))
        && text[place.end..].trim_matches(wrapping).is_empty()
}

pub(super) fn without(text: &str, objects: &[(Range<usize>, Object)]) -> String {
    let (mut rest, mut start) = (String::new(), 0);
    for (place, _) in objects {
        rest.extend([&text[start..place.start], "…"]);
        start = place.end;
    }
    rest + &text[start..]
}
