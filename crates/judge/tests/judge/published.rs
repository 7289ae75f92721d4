//! Published prompt files against their own runtimes' renderings.

use std::path::Path;

use evalpipe_core::Env;
use evalpipe_prompt::Prompt;
use serde_json::{Value as Json, json};

use crate::{prompty, shared};

fn cases(file: &Path) -> Vec<Json> {
    let text = std::fs::read_to_string(file).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "reads ../shared"]
fn published_prompts_render_as_in_their_own_runtimes() {
    let folder = shared("cases/prompts").expect("../shared has the file");
    for case in cases(&folder.join("expected.jsonl")) {
        let file = case["file"].as_str().unwrap();
        // No variable is set: rendering must need no key.
        let prompt = Prompt::load(folder.join(file), &Env::default()).unwrap();
        let mut inputs = case["inputs"].as_object().unwrap().clone();
        if inputs.is_empty() {
            inputs = prompt.sample_inputs();
        }
        let messages = json!(prompt.request(&inputs).unwrap().messages);
        assert_eq!(messages, without_addresses(&case["messages"]), "{file}, {}", case["case"]);
    }
}

/// One file prints `.title` of a string, which in Python is a method and its address in memory.
fn without_addresses(messages: &Json) -> Json {
    let text = messages.to_string();
    let mut pieces = text.split("<built-in method title of str object at ");
    let first = pieces.next().unwrap().to_owned();
    let kept = pieces.fold(first, |kept, piece| kept + piece.split_once('>').unwrap().1);
    serde_json::from_str(&kept).unwrap()
}

#[test]
#[ignore = "reads ../shared"]
fn the_specification_vectors_pass() {
    let file = shared("cases/prompts/spec-vectors.jsonl").expect("../shared has the file");
    for case in cases(&file) {
        let (input, expected) = (&case["input"], &case["expected"]);
        let inputs = input["inputs"].as_object().cloned().unwrap_or_default();
        let render = |text: &str| prompty(text).request(&inputs).unwrap().messages;
        if let Some(template) = input["template"].as_str() {
            let file = format!("---\ntemplate: {}\n---\n{template}", input["engine"]);
            let expected = render(expected["rendered"].as_str().unwrap());
            assert_eq!(render(&file), expected, "{}", case["name"]);
            continue;
        }
        let seen = render(input["rendered"].as_str().unwrap()).into_iter();
        let seen = seen.map(|m| json!([m.role, m.content.text(), m.name]));
        let expected = expected["messages"].as_array().unwrap().iter();
        let expected =
            expected.map(|m| json!([m["role"], m["content"][0]["value"], m["metadata"]["name"]]));
        assert_eq!(Vec::from_iter(seen), Vec::from_iter(expected), "{}", case["name"]);
    }
}
