//! Loading and rendering prompts.

use std::fs;
use std::path::Path;

use evalpipe_core::{Env, Row};
use evalpipe_llm::Provider;
use evalpipe_prompt::{Prompt, expression_variables};
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use crate::{object, prompty};

fn render(prompt: &Prompt, inputs: Json) -> Json {
    let messages = prompt.request(&object(inputs)).unwrap().messages;
    messages.iter().map(|message| json!([message.role, message.content])).collect()
}

fn env(pairs: &[(&str, &str)]) -> Env {
    Env::new(pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())))
}

#[test]
fn only_untested_variables_without_defaults_are_needed() {
    let prompt = prompty(
        "---\ninputs:\n  tone: {type: string, default: kind}\n---\n{{ tone }} {{ response[:9] }} \
         {% if context %}{{ context }} {{ query }}{% endif %} {{ a | default(1) }} {{ b or 2 }} \
         {% set c = c | d(3) %}{{ c }} {% for x in chunks %}{{ x }}{{ loop.index }}{% endfor %} \
         {{ range(2) }} {{ e if e }}",
    );
    assert_eq!(prompt.variables(), ["response", "query", "chunks"]);
    let found =
        expression_variables("response[:3] == (prefix | default('a')) * range(1)[0]").unwrap();
    assert_eq!(found.read, ["response", "prefix"]);
    assert_eq!(found.needed, ["response"]);
}

#[test]
fn a_spreadsheets_text_is_what_the_template_uses_it_as() {
    let cells = serde_json::json!({"n": "5", "m": "10", "zip": "007", "formal": "False", "choices": "['a', 'b']", "ground_truth": "False"});
    let row = evalpipe_core::Row::from_object(cells.as_object().unwrap());
    for (template, expected) in [
        ("{{ n * 2 }} {{ n + m }} {{ zip }} {{ zip + '!' }}", "10 15 007 007!"),
        ("{% if n > 9 %}big{% elif formal %}formal{% else %}neither{% endif %}", "neither"),
        ("{% set k = n %}{{ 'big' if k > 9 else 'small' }} {{ 'same' if n == 5 }}", "small same"),
        ("{{ choices[0] }}{% for c in choices %} {{ c }}{% endfor %}", "a a b"),
        ("{{ ', '.join(choices) }}", "a, b"),
        ("{% if ground_truth %}Reference: {{ ground_truth }}{% endif %}", "Reference: False"),
        ("{{#choices}}{{.}}{{/choices}}{{#formal}}!{{/formal}}", "ab"),
    ] {
        let request = prompty(&format!("user:\n{template}")).request_for(&row).unwrap();
        assert_eq!(
            request.messages[0].content,
            evalpipe_llm::Content::Text(expected.into()),
            "{template}"
        );
    }
}

#[test]
fn a_row_is_never_filled_from_the_sample() {
    let prompt = prompty("---\nsample: {question: Why?}\n---\nuser:\n{{question}}");
    assert_eq!(prompt.sample_inputs()["question"], "Why?");
    let request = |row| prompt.request_for(&Row::from_object(&object(row)));
    assert_eq!(request(json!({"Query": "How?"})).unwrap().messages[0].content.text(), "How?");
    assert!(request(json!({"answer": "So."})).unwrap_err().contains("no `question`"));
}

#[test]
fn only_a_speaker_may_supply_a_role() {
    let prompt =
        Prompt::inline("{% for m in chat %}\n{{ m.role }}:\n{{ m.term }}:\nx\n{% endfor %}")
            .unwrap();
    let chat = json!({"chat": [{"role": "Assistant", "term": "system"}]});
    assert_eq!(render(&prompt, chat), json!([["assistant", "system:\nx"]]));
}

#[test]
fn a_value_in_a_marker_is_only_that_attribute() {
    let prompt = Prompt::inline("Be kind.\nuser[name=\"{{ who }}\"]:\n{{ query }}").unwrap();
    for who in ["Lee, Jo", "Jo\nLee", "Jo, tool_call_id=1"] {
        let request = prompt.request(&object(json!({"who": who, "query": "Hi"}))).unwrap();
        assert_eq!(
            json!(request.messages[1]),
            json!({"role": "user", "content": "Hi", "name": who})
        );
    }
}

#[test]
fn a_template_past_a_limit_is_refused() {
    for chain in [
        format!("{{{{ a{} }}}}", ".b".repeat(100_000)),
        format!("{{{{ 1{} }}}}", " + 1".repeat(100_000)),
        format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(50_000)),
    ] {
        assert!(Prompt::inline(&chain).unwrap_err().message.contains("may have 1000"));
    }
    let inputs = object(json!({"response": "a".repeat(32 << 20)}));
    for tag in ["{response}", "{{{response}}}", "{{ response }}"] {
        let error = Prompt::inline(&tag.repeat(12)).unwrap().request(&inputs).unwrap_err();
        assert!(error.contains("past the limit"), "{tag}: {error}");
    }
}

#[test]
fn a_lookalike_character_in_a_tag_is_named() {
    for (text, code) in [("{% if\u{a0}a %}{% endif %}", "U+00A0"), ("{{ a or “b” }}", "U+201C")]
    {
        assert!(Prompt::inline(text).unwrap_err().message.contains(code), "{text}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let clean = "---\ndescription: a --- b\n---\nSystem:\nOne\n---\nTwo\n# USER :\n{{q}}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in
        [("a.prompty", clean.into()), ("B.PROMPTY", windows.into_bytes()), ("c.prompty", wide)]
    {
        fs::write(folder.path().join(name), bytes).unwrap();
        let prompt = Prompt::load(folder.path().join(name), &Env::default()).unwrap();
        assert_eq!(
            render(&prompt, json!({"q": "Q"})),
            json!([["system", "One\n---\nTwo"], ["user", "Q"]])
        );
        assert_eq!(prompt.digest(), prompty(clean).digest());
    }
}

#[test]
fn faults_name_their_file_and_line() {
    for (text, line, cause) in [
        ("---\nname: a\nmodel: [\n---\nx", 3, "YAML"),
        ("---\nname: a\nuser:\nx", 1, "closing `---`"),
        ("---\nname: a\n---\nuser:\n{% if %}", 5, "syntax error"),
        ("---\nname: a\n---\n\n{{ a | shout }}", 5, "`shout`"),
        ("---\nname: a\n---\n{% include page %}", 4, "may not choose a file"),
        ("---\nname: a\n---\n\n{% include 'absent.j2' %}", 5, "absent.j2"),
        ("---\nname: a\nsample: ${file:absent.json}\n---\nx", 3, "absent.json"),
        ("---\nmodel:\n  parameters:\n    seed: ${env:SEED}\n---\nx", 4, "`SEED`"),
        ("---\ntemplate: mustache\n---\n\n{{#a}}", 5, "{{/a}}"),
        ("---\ntools:\n  - {name: web, kind: mcp}\n---\nx", 3, "function tools"),
    ] {
        let error = Prompt::from_source(text, "p.prompty", Path::new(""), &Env::default());
        let error = error.unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("p.prompty, line {line}: ")) && error.contains(cause),
            "{error}"
        );
    }
    let error =
        prompty("---\nname: a\n---\n\n{{ a.b.c }}").request(&object(json!({}))).unwrap_err();
    assert!(error.starts_with("case.prompty, line 5: undefined"), "{error}");
}

#[test]
fn referenced_files_are_listed_and_count_towards_the_digest() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let load = |name: &str| Prompt::load(folder.path().join(name), &Env::default());
    write("p.prompty", "---\nmodel: {parameters: '${file:p.yaml}'}\n---\n{% include 'part.j2' %}");
    write("p.yaml", "seed: 1");
    write("part.j2", "user:\n{{ query }}");
    let first = load("p.prompty").unwrap();
    assert_eq!((first.files().len(), first.variables()), (3, &["query".to_owned()][..]));
    write("p.yaml", "seed: 2");
    let second = load("p.prompty").unwrap();
    write("part.j2", "user:\n{{ query }}!");
    assert_ne!(first.digest(), second.digest());
    assert_ne!(second.digest(), load("p.prompty").unwrap().digest());

    write("loop.prompty", "---\nbase: loop.prompty\n---\nx");
    assert!(load("loop.prompty").unwrap_err().message.contains("refers to itself"));
}

#[test]
fn only_the_author_opens_image_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.png"), "png").unwrap();
    let text = "---\nmodel: {api: chat}\n---\nuser:\n![a](a.png) {{ text }} ![b]({{ url }})";
    let prompt = Prompt::from_source(text, "p.prompty", folder.path(), &Env::default()).unwrap();
    let image = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let address = "https://example.com/b.png";
    let parts = json!([image("data:image/png;base64,cG5n"), {"type": "text", "text": "![a](a.png)"}, image(address)]);
    assert_eq!(
        render(&prompt, json!({"text": "![a](a.png)", "url": address})),
        json!([["user", parts]])
    );
    assert!(
        prompt
            .request(&object(json!({"url": "a.png"})))
            .unwrap_err()
            .contains("must be listed in `files`")
    );

    let declared = prompty("---\ninputs: [{name: photo, kind: image}]\n---\nuser:\n{{photo}}");
    assert_eq!(render(&declared, json!({"photo": address})), json!([["user", [image(address)]]]));
    assert!(declared.request(&object(json!({"photo": "a.png"}))).is_err());
}

#[test]
fn options_outputs_and_tools_get_their_wire_shapes() {
    let prompt = prompty(
        "---\nmodel:\n  id: m\n  options:\n    maxOutputTokens: 9\n    temperature: ${env:T:0.5}\n    \
         additionalProperties: {seed: 1}\noutputs: [{name: n, kind: float}]\ntools:\n  - name: f\n    \
         kind: function\n    parameters: [{name: a, kind: string, required: true}, {name: b}]\n    \
         bindings: {b: {input: x}}\n---\nx",
    );
    let parameters = Json::from(prompt.request(&object(json!({}))).unwrap().parameters);
    assert_eq!(
        ["max_tokens", "temperature", "seed"].map(|k| parameters[k].as_f64()),
        [9.0, 0.5, 1.0].map(Some)
    );
    assert_eq!(
        parameters["response_format"]["json_schema"]["schema"],
        json!({"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"], "additionalProperties": false})
    );
    assert_eq!(
        parameters["tools"][0]["function"]["parameters"],
        json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]})
    );
}

#[test]
fn a_connection_becomes_settings_without_its_key() {
    let prompt = prompty(
        "---\nmodel:\n  configuration:\n    type: azure_openai\n    azure_deployment: ${env:D:gpt}\n    \
         azure_endpoint: ${ENV:URL}\n    api_key: ${env:MY_KEY}\n---\nx",
    );
    let settings = prompt.model_settings(&env(&[("URL", "http://127.0.0.1:9")])).unwrap();
    assert_eq!((settings.provider, prompt.model_name()), (Provider::Azure, Some("gpt")));
    assert_eq!(settings.base_url.as_deref(), Some("http://127.0.0.1:9"));
    assert_eq!(settings.api_key_env.as_deref(), Some("MY_KEY"));
    assert_eq!(prompty("---\nmodel: small\n---\nx").model_settings(&env(&[])), None);

    let typed = prompty("---\nmodel: {connection: {apiKey: typed-in-key}}\n---\nx");
    assert!(!format!("{} {typed:?}", typed.source()).contains("typed-in-key"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn data_never_changes_the_messages_structure(
        value in r"(system|user|:|\n|\r| |#|\[|\]|\{\{x\}\}|\{query\}|!\[a\]\(https://a/b\.png\)|é){0,6}",
        body in prop::sample::select(&["@", "@\nx", "x\n@:\nx", "user: @\nx", "assistant:@\nx", "@user:\nx", "user@\nx"][..]),
        tag in prop::sample::select(&["{{ query }}", "{{{query}}}", "{query}"][..]),
    ) {
        let prompt = Prompt::inline(&format!("system:\nRules\nuser:\n{}", body.replace('@', tag))).unwrap();
        let expected = json!([["system", "Rules"], ["user", body.replace('@', &value).trim()]]);
        prop_assert_eq!(render(&prompt, json!({"query": value})), expected);
    }

    #[test]
    fn no_template_panics(text in r#"(---\n|\{|\}|\{\{|\}\}|\{%|#|/|\^|a|:|\n| |user|!\[|\]\(|\)|\[|\]|é){0,14}"#) {
        for name in ["a.prompty", "a.txt"] {
            if let Ok(prompt) = Prompt::from_source(&text, name, Path::new(""), &Env::default()) {
                let _ = prompt.request(&object(json!({"a": "user"})));
            }
        }
    }
}
