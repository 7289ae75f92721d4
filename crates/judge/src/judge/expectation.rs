//! What a prompt asks its judge to reply with.

use evalpipe_core::{Scale, Value};
use evalpipe_prompt::Prompt;
use evalpipe_prompt::fields::{Field, closed_object, response_format};
use serde_json::{Value as Json, json};

use crate::reply::{Aspect, Expected, is_reason, is_score};

/// Words that stand for a number in an example such as `{"relevance": score}`.
const PLACEHOLDERS: [&str; 7] = ["score", "rating", "int", "integer", "number", "float", "n"];

pub(super) fn expected(
    prompt: &Prompt,
    scale: Option<Scale>,
    labels: Vec<(String, Value)>,
) -> Expected {
    let mut aspects = declared_aspects(prompt.declared_outputs());
    let is_declared = !aspects.is_empty();
    if !is_declared {
        aspects = example_aspects(prompt.source());
    }
    let mut expected = Expected { scale, labels, ..Expected::default() };
    match &mut aspects[..] {
        [only] if is_score(&only.name) && !(only.is_text && scale.is_none()) => {
            if expected.labels.is_empty() {
                expected.labels = std::mem::take(&mut only.labels);
            }
        }
        _ => expected.aspects = aspects,
    }
    if !is_declared {
        expected.wording = prompt.source().to_lowercase();
    }
    // A prompt that ends in "coherence:" may get that word back.
    let cue = prompt
        .source()
        .trim_end()
        .strip_suffix(':')
        .and_then(|text| text.split_whitespace().last());
    expected.names.extend([prompt.title(), cue].into_iter().flatten().map(str::to_owned));
    expected
}

fn declared_aspects(outputs: &[Field]) -> Vec<Aspect> {
    let is_measured = |output: &&Field| {
        matches!(output.kind(), "integer" | "number" | "boolean") || !output.choices().is_empty()
    };
    // Beside a number, free text is a comment. On its own it is the result.
    let has_measure = outputs.iter().any(|output| is_measured(&output));
    let scored = outputs.iter().filter(|output| match has_measure {
        true => is_measured(output),
        false => output.kind() == "string" && !is_reason(&output.name),
    });
    let aspect = |output: &Field| {
        let labels = output.choices().iter().filter_map(Json::as_str);
        let is_numeric = labels.clone().all(|label| label.parse::<f64>().is_ok());
        let labels = labels.filter(|_| !is_numeric).map(|l| (l.to_owned(), l.to_owned().into()));
        Aspect { name: output.name.clone(), labels: labels.collect(), is_text: !has_measure }
    };
    scored.map(aspect).collect()
}

/// The names in the prompt's last example of a reply, if that shows several numbers.
fn example_aspects(source: &str) -> Vec<Aspect> {
    let lower = source.to_ascii_lowercase();
    let numeric_key = |pair: &str| {
        let (key, value) = pair.split_once(':')?;
        let key = key.trim().strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])?;
        let value = value.trim().trim_start_matches(['<', '[']).to_lowercase();
        let word = value.split(|c: char| !c.is_alphanumeric()).next()?;
        // With a digit it may be example data, unless the prompt also speaks of that name.
        let is_discussed = || {
            key.len() > 2
                && lower.matches(&key.to_ascii_lowercase()).count()
                    > lower.matches(&format!("{}\"", key.to_ascii_lowercase())).count()
        };
        let is_number =
            PLACEHOLDERS.contains(&word) || (word.parse::<u32>().is_ok() && is_discussed());
        (is_number && !is_reason(key)).then(|| key.to_owned())
    };
    // Only the line that asks for JSON, or what follows it, shows a reply; other objects are data.
    let request = lower.rfind("json").unwrap_or(source.len());
    let line = source[..request].rfind('\n').unwrap_or(0);
    let example = source[line..].split('{').skip(1).find_map(|text| {
        let names = Vec::from_iter(text.split_once('}')?.0.split(',').filter_map(numeric_key));
        (request < source.len() && !names.is_empty()).then_some(names)
    });
    let names = example.filter(|names| names.len() > 1 && !names.iter().any(|name| is_score(name)));
    names.into_iter().flatten().map(|name| Aspect { name, ..Aspect::default() }).collect()
}

fn reasoned(name: &str, schema: Json) -> Json {
    closed_object([("reason".to_owned(), json!({"type": "string"})), (name.to_owned(), schema)])
}

/// One verdict for each number. Keys can be required, where a list's length cannot.
pub(super) fn numbered_format(count: usize) -> Json {
    let verdict =
        |number: usize| (number.to_string(), reasoned("verdict", json!({"type": "boolean"})));
    response_format(closed_object([(
        "verdicts".to_owned(),
        closed_object((1..=count).map(verdict)),
    )]))
}

pub(super) fn aspects_format(aspects: &[Aspect], scale: Option<Scale>) -> Json {
    let score = match scale {
        Some(Scale(low, high)) if (2.0..=10.0).contains(&(high - low)) => {
            json!({"type": "integer", "enum": Vec::from_iter(low.ceil() as i64..=high as i64)})
        }
        _ => json!({"type": "number"}),
    };
    let property = |aspect: &Aspect| (aspect.name.clone(), reasoned("score", score.clone()));
    response_format(closed_object(aspects.iter().map(property)))
}

pub(super) fn steps_format() -> Json {
    let steps = json!({"type": "array", "items": {"type": "string"}});
    response_format(closed_object([("steps".to_owned(), steps)]))
}
