//! The `model` section of the front matter, and the dialect that it reveals.

use evalpipe_core::{Env, is_one_slip_from};
use evalpipe_llm::{ModelSettings, Provider};
use serde_json::{Map, Value as Json};

use super::PromptError;
use super::document::{Document, expand, variable};
use super::fields::{Field, function_tool, outputs_format};

/// Prompty 2's option names, with OpenAI's for them.
const WIRE_NAMES: [(&str, &str); 9] = [
    ("maxOutputTokens", "max_tokens"),
    ("maxTokens", "max_tokens"),
    ("topP", "top_p"),
    ("topK", "top_k"),
    ("stopSequences", "stop"),
    ("frequencyPenalty", "frequency_penalty"),
    ("presencePenalty", "presence_penalty"),
    ("reasoningEffort", "reasoning_effort"),
    ("allowMultipleToolCalls", "parallel_tool_calls"),
];

const MODEL_KEYS: [&str; 8] =
    ["id", "provider", "api", "apiType", "configuration", "connection", "parameters", "options"];
/// Parameters that people write one level too high.
const PARAMETERS: [&str; 5] = ["temperature", "max_tokens", "top_p", "seed", "response_format"];

/// Whose conventions a file follows. They differ in whitespace and in what `outputs` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Not a `.prompty` file.
    Plain,
    Promptflow,
    Prompty0,
    Prompty1,
    Prompty2,
}

impl Dialect {
    pub fn of(document: &Document) -> Dialect {
        let (front, model) = (&document.front, &document.front["model"]);
        let has = |section: &Json, keys: &[&str]| keys.iter().any(|key| !section[key].is_null());
        let typed = ["inputs", "outputs"]
            .iter()
            .any(|key| Field::all(&front[key]).iter().any(Field::is_legacy));
        if has(model, &["id", "provider", "apiType"]) {
            return Dialect::Prompty2;
        }
        if has(model, &["connection", "options"]) {
            return if typed || has(model, &["api"]) {
                Dialect::Prompty1
            } else {
                Dialect::Prompty2
            };
        }
        if !typed && !has(model, &["api", "configuration", "parameters"]) {
            return if has(front, &["sample"]) { Dialect::Prompty0 } else { Dialect::Prompty2 };
        }
        // promptflow passes only declared inputs, and its files carry none of Prompty's extras.
        let has_extras = has(front, &["authors", "base", "template", "tags", "version"])
            || document.text.contains("${ENV:");
        let names_connection = has(&model["configuration"], &["connection"]);
        if names_connection || (has(front, &["inputs"]) && !has_extras) {
            Dialect::Promptflow
        } else {
            Dialect::Prompty0
        }
    }
}

/// Other programs add keys of their own, so only one that was surely meant for the request is refused.
pub(super) fn refuse_slips(document: &Document) -> Result<(), PromptError> {
    let front = &document.front;
    let is_parameter = |key: &str| {
        PARAMETERS.contains(&key) || WIRE_NAMES.iter().any(|(spelling, _)| *spelling == key)
    };
    for (section, known) in [(front, &["model"][..]), (&front["model"], &MODEL_KEYS[..])] {
        let keys = section.as_object().into_iter().flat_map(Map::keys);
        for key in keys.filter(|key| !known.contains(&key.as_str())) {
            let is_meant = |name: &&&str| {
                section[**name].is_null() && name.len() > 4 && is_one_slip_from(key, name)
            };
            let remedy = match known.iter().find(is_meant) {
                Some(meant) => format!("Did you mean `{meant}`?"),
                None if is_parameter(key) => "Put it under `parameters` in `model`".to_owned(),
                None if matches!(key.as_str(), "parameters" | "options") => {
                    "Put it under `model`".to_owned()
                }
                None => continue,
            };
            let message = format!("`{key}` would have no effect here. {remedy}");
            return Err(document.error_near(&format!("{key}:"), message));
        }
    }
    Ok(())
}

/// The request's parameters under OpenAI's names, with the tools and the response format.
pub(super) fn parameters(
    document: &Document,
    dialect: Dialect,
    outputs: &[Field],
    env: &Env,
) -> Result<Map<String, Json>, PromptError> {
    let model = &document.front["model"];
    if let Some(api) = model["api"].as_str().or(model["apiType"].as_str())
        && !matches!(
            api.to_ascii_lowercase().as_str(),
            "chat" | "completion" | "responses" | "agent"
        )
    {
        return Err(document.error_near(api, format!("only chat prompts can be run, not `{api}`")));
    }
    let mut parameters = Map::new();
    let options = &model["options"];
    for section in [&model["parameters"], options, &options["additionalProperties"]] {
        let Json::Object(section) = document.resolved(section, env)? else { continue };
        for (name, value) in section {
            let wire =
                WIRE_NAMES.iter().find(|(spelling, _)| *spelling == name).map(|(_, wire)| *wire);
            if !value.is_null() && !matches!(name.as_str(), "additionalProperties" | "stream") {
                parameters.insert(wire.map_or(name, str::to_owned), value);
            }
        }
    }
    if !outputs.is_empty() && matches!(dialect, Dialect::Prompty1 | Dialect::Prompty2) {
        parameters.entry("response_format").or_insert_with(|| outputs_format(outputs));
    }

    let declared = &document.front["tools"];
    let on_the_wire = declared.as_array().into_iter().flatten();
    let mut tools: Vec<_> =
        on_the_wire.filter(|tool| tool["function"].is_object()).cloned().collect();
    for tool in Field::all(declared) {
        tools.push(function_tool(&tool).ok_or_else(|| {
            let message = format!("only function tools can be offered; `{}` is not one", tool.name);
            document.error_near(&tool.name, message)
        })?);
    }
    if !tools.is_empty() {
        parameters.insert("tools".into(), tools.into());
    }
    Ok(parameters)
}

/// The section with its variables still unresolved, so that rendering needs no keys.
pub(super) struct Connection(pub Json);

/// It may hold a key.
impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

impl Connection {
    fn texts<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let sections = [&self.0, &self.0["configuration"], &self.0["connection"]];
        keys.iter().flat_map(move |key| sections.map(|section| section[key].as_str())).flatten()
    }

    fn setting(&self, keys: &[&str], env: &Env) -> Option<String> {
        self.texts(keys).find_map(|text| expand(text, env)).map(str::to_owned)
    }

    pub fn model_name(&self, env: &Env) -> Option<String> {
        // In a Prompty 2 connection, `name` is the connection's own.
        let legacy = self.0.as_str().or(self.0["configuration"]["name"].as_str());
        self.setting(&["id", "azure_deployment", "model"], env)
            .or_else(|| Some(expand(legacy?, env)?.to_owned()))
    }

    pub fn asks_for_responses(&self) -> bool {
        self.texts(&["apiType", "api"]).any(|api| api.eq_ignore_ascii_case("responses"))
    }

    /// A key that was typed into the file.
    pub fn literal_key(&self) -> Option<&str> {
        self.texts(&["api_key", "apiKey"])
            .find_map(|text| variable(text).map_or(Some(text), |(_, default)| default))
            .filter(|key| key.len() >= 8)
    }

    pub fn settings(&self, env: &Env) -> Option<ModelSettings> {
        let base_url = self.setting(&["azure_endpoint", "endpoint", "base_url"], env);
        let named = self.setting(&["provider", "type"], env).map(|name| name.to_lowercase());
        let provider = match named.as_deref() {
            Some(name) if name.starts_with("azure") || name == "foundry" => Provider::Azure,
            Some("anthropic") => Provider::Anthropic,
            Some("gemini" | "google") => Provider::Gemini,
            Some("bedrock" | "amazon-bedrock") => Provider::Bedrock,
            Some("vertex" | "vertex_ai") => Provider::Vertex,
            Some("databricks") => Provider::Databricks,
            Some(_) => Provider::OpenAi,
            None if self.texts(&["azure_deployment", "azure_endpoint"]).next().is_some()
                || base_url.as_ref().is_some_and(|url| url.contains(".azure.com")) =>
            {
                Provider::Azure
            }
            None => base_url.as_ref().map(|_| Provider::OpenAi)?,
        };
        // With its endpoint's variable unset, the prompt must not go to the provider's public API.
        if base_url.is_none() && self.texts(&["endpoint", "base_url"]).next().is_some() {
            return None;
        }
        let key = self.texts(&["api_key", "apiKey"]).find_map(variable);
        Some(ModelSettings {
            provider,
            model: self.model_name(env),
            base_url,
            api_key_env: key.map(|(name, _)| name.to_owned()),
            api_version: self.setting(&["api_version", "apiVersion"], env),
            ..ModelSettings::default()
        })
    }
}
