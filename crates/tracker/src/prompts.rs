//! MLflow's prompt registry, in which a prompt is a registered model with certain tags.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use crate::api::Pair;
use crate::{Error, Result, Tracker};

const IS_PROMPT: &str = "mlflow.prompt.is_prompt";
const TEXT: &str = "mlflow.prompt.text";
const TYPE: &str = "_mlflow_prompt_type";
const MODEL_CONFIG: &str = "_mlflow_prompt_model_config";
const RESPONSE_FORMAT: &str = "_mlflow_prompt_response_format";
const LONGEST_TEXT: usize = 100_000;
/// The file that a version was registered from, which says more than MLflow's own tags can.
const SOURCE: &str = "evalpipe.source";
/// A digest of those tags. If a colleague changes them, the file no longer speaks for the version.
const SOURCE_OF: &str = "evalpipe.source_of";
const FORM: [&str; 3] = [TEXT, MODEL_CONFIG, "_mlflow_prompt_response_format"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegisteredPrompt {
    pub name: String,
    pub version: u64,
    /// A chat prompt has a `role:` line before each message. Model settings are its front matter.
    pub text: String,
}

/// A prompt file, and the same as MLflow's own client reads it.
pub struct NewPrompt {
    pub source: String,
    /// A text, or a list of messages.
    pub template: Json,
    pub model: Option<String>,
    /// Under OpenAI's names.
    pub parameters: serde_json::Map<String, Json>,
}

/// The version that holds a prompt.
pub struct Registration {
    pub version: u64,
    pub is_new: bool,
    pub is_latest: bool,
}

impl NewPrompt {
    fn tags(&self) -> Vec<Pair> {
        let (text, kind) = match &self.template {
            Json::String(text) => (text.clone(), "text"),
            messages => (messages.to_string(), "chat"),
        };
        let is_source = text == self.source;
        let mut tags =
            vec![Pair::new(IS_PROMPT, "true"), Pair::new(TEXT, text), Pair::new(TYPE, kind)];
        let mut config = self.parameters.clone();
        tags.extend(
            config.remove("response_format").map(|format| Pair::new(FORM[2], format.to_string())),
        );
        if let Some(stop) = config.remove("stop") {
            config.insert(
                "stop_sequences".into(),
                if stop.is_string() { json!([stop]) } else { stop },
            );
        }
        config.extend(self.model.iter().map(|model| ("model_name".to_owned(), json!(model))));
        if !config.is_empty() {
            tags.push(Pair::new(MODEL_CONFIG, Json::from(config).to_string()));
        }
        if !is_source {
            tags.extend([
                Pair::new(SOURCE, &self.source),
                Pair::new(SOURCE_OF, form_digest(&tags)),
            ]);
        }
        tags
    }
}

fn form_digest(tags: &[Pair]) -> String {
    crate::stable_id(
        &FORM
            .map(|key| tags.iter().find(|tag| tag.key == key).map_or("", |tag| tag.value.as_str())),
    )
}

#[derive(Deserialize)]
struct Version {
    version: Json,
    #[serde(default)]
    tags: Vec<Pair>,
}

#[derive(Deserialize)]
struct OneVersion {
    model_version: Version,
}

impl Version {
    fn number(&self) -> Result<u64> {
        let number = self.version.as_u64().or_else(|| self.version.as_str()?.parse().ok());
        number.ok_or_else(|| Error::Refused(format!("{} is no prompt version", self.version)))
    }

    /// The file that it was registered from, unless it has been edited on the server since.
    fn source(&self) -> Option<&str> {
        self.tag(SOURCE).filter(|_| self.tag(SOURCE_OF) == Some(form_digest(&self.tags).as_str()))
    }

    fn tag(&self, key: &str) -> Option<&str> {
        self.tags.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }
}

impl Tracker {
    /// Loads `prompts:/NAME/VERSION`, `prompts:/NAME@ALIAS` or `prompts:/NAME@latest`.
    pub async fn load_prompt(&self, uri: &str) -> Result<RegisteredPrompt> {
        let path = uri.strip_prefix("prompts:/").unwrap_or_default();
        let by_alias = path.split_once('@').or(path.strip_suffix("/latest").zip(Some("latest")));
        let (name, method, selector) = match (registry_version(uri), by_alias) {
            (Some((name, version)), _) => (name, "model-versions/get", ("version", version)),
            (None, Some((name, alias))) if is_name(name) && !alias.is_empty() => {
                (name, "registered-models/alias", ("alias", alias))
            }
            _ => {
                return Err(Error::Refused(format!(
                    "`{uri}` names no prompt. Write `prompts:/NAME/VERSION` or `prompts:/NAME@ALIAS`"
                )));
            }
        };
        let found = if selector == ("alias", "latest") {
            self.latest_version(name).await
        } else {
            let reply = self.client.get::<OneVersion>(method, &[("name", name), selector]).await;
            reply.map(|reply| Some(reply.model_version))
        };
        let missing = || Error::NotFound(format!("there is no prompt `{uri}` on {}", self.uri()));
        let version = match found {
            // A missing alias is an invalid parameter to MLflow.
            Err(failure) if failure.code == "INVALID_PARAMETER_VALUE" => Err(missing()),
            Err(failure) if matches!(failure.error, Error::NotFound(_)) => Err(missing()),
            other => other?.ok_or_else(missing),
        }?;
        if let Some(source) = version.source() {
            return Ok(RegisteredPrompt {
                name: name.to_owned(),
                version: version.number()?,
                text: source.to_owned(),
            });
        }
        let stored = version.tag(TEXT).ok_or_else(|| {
            Error::Refused(format!("`{name}` on {} is a model, not a prompt", self.uri()))
        })?;
        let text = match version.tag(TYPE) {
            Some("chat") => chat_as_text(stored).ok_or_else(|| {
                Error::Refused(format!("`{uri}` has a message that is not plain text"))
            })?,
            _ => stored.to_owned(),
        };
        let text = match front_matter(version.tag(MODEL_CONFIG), version.tag(RESPONSE_FORMAT)) {
            Some(front) if version.tag(TYPE) == Some("chat") => front + &text,
            Some(front) if !text.starts_with("---") => format!("{front}user:\n{text}"),
            _ => text,
        };
        Ok(RegisteredPrompt { name: name.to_owned(), version: version.number()?, text })
    }

    /// Adds a version, unless one holds this prompt already.
    pub async fn register_prompt(
        &self,
        name: &str,
        prompt: &NewPrompt,
        alias: Option<&str>,
    ) -> Result<Registration> {
        if !is_name(name) {
            return Err(Error::Refused(format!(
                "`{name}` cannot name a prompt. Use letters, digits, `-`, `_` and `.`"
            )));
        }
        // The server would refuse it only once the version had been made.
        if let Some(alias) = alias.filter(|alias| !is_alias(alias)) {
            return Err(Error::Refused(format!(
                "`{alias}` cannot be an alias. Use letters, digits, `-` and `_`; `latest` and names \
                 such as `v2` are taken"
            )));
        }
        let tags = prompt.tags();
        if tags.iter().any(|tag| tag.value.chars().count() > LONGEST_TEXT) {
            return Err(Error::Refused(format!(
                "the registry takes prompts of up to {LONGEST_TEXT} characters. Shorten this one"
            )));
        }
        let is_prompt = Pair::new(IS_PROMPT, "true");
        let request = json!({"name": name, "tags": [is_prompt]});
        match self.client.post::<IgnoredAny>("registered-models/create", &request).await {
            Err(failure) if failure.code == "RESOURCE_ALREADY_EXISTS" => {
                let held: Json =
                    self.client.get("registered-models/get", &[("name", name)]).await?;
                let tags = held["registered_model"]["tags"].as_array();
                if !tags.is_some_and(|tags| tags.contains(&json!(is_prompt))) {
                    let taken = format!("`{name}` is a model on {}", self.uri());
                    return Err(Error::Refused(format!("{taken}. Choose another name")));
                }
            }
            other => drop(other?),
        }
        let wanted = Version { version: Json::Null, tags };
        let held = self.versions(name).await?;
        let is_same = |other: &&Version| {
            form_digest(&other.tags) == form_digest(&wanted.tags)
                && other.source() == wanted.source()
        };
        let same = held.iter().filter(is_same).filter_map(|version| version.number().ok()).max();
        let version = match same {
            Some(version) => version,
            None => {
                let request = json!({"name": name, "source": "dummy-source", "tags": wanted.tags});
                let made: OneVersion =
                    self.client.post_once("model-versions/create", &request).await?;
                made.model_version.number()?
            }
        };
        if let Some(alias) = alias {
            let request = json!({"name": name, "alias": alias, "version": version.to_string()});
            let set = self.client.post::<IgnoredAny>("registered-models/alias", &request).await;
            set.map_err(|failure| {
                let cause = failure.error;
                Error::Refused(format!(
                    "version {version} is registered, but has no alias: {cause}"
                ))
            })?;
        }
        let is_latest =
            held.iter().filter_map(|other| other.number().ok()).all(|other| other <= version);
        Ok(Registration { version, is_new: same.is_none(), is_latest })
    }

    async fn versions(&self, name: &str) -> Result<Vec<Version>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Page {
            model_versions: Vec<Version>,
            next_page_token: String,
        }
        // Without the tag, the search leaves prompts out.
        let filter = format!("name = '{name}' AND tag.`{IS_PROMPT}` = 'true'");
        let (mut versions, mut token) = (Vec::new(), String::new());
        loop {
            let mut query = vec![("filter", filter.as_str()), ("max_results", "200")];
            query.extend((!token.is_empty()).then_some(("page_token", token.as_str())));
            let page: Page = self.client.get("model-versions/search", &query).await?;
            versions.extend(page.model_versions);
            token = page.next_page_token;
            if token.is_empty() {
                return Ok(versions);
            }
        }
    }

    async fn latest_version(&self, name: &str) -> Result<Option<Version>, crate::client::Failure> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            model_versions: Vec<Version>,
        }
        let request = json!({"name": name});
        let reply: Reply =
            self.client.post("registered-models/get-latest-versions", &request).await?;
        Ok(reply.model_versions.into_iter().max_by_key(|version| version.number().ok()))
    }
}

/// The name and version in `prompts:/NAME/VERSION`.
pub(crate) fn registry_version(uri: &str) -> Option<(&str, &str)> {
    let (name, version) = uri.strip_prefix("prompts:/")?.split_once('/')?;
    (is_name(name) && version.parse::<u64>().is_ok()).then_some((name, version))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_alias(alias: &str) -> bool {
    let is_version = alias.strip_prefix(['v', 'V']).is_some_and(|rest| rest.parse::<u64>().is_ok());
    (1..=255).contains(&alias.chars().count())
        && alias.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        && !is_version
        && !alias.eq_ignore_ascii_case("latest")
}

/// The settings that MLflow's own client registers with a prompt, as a Prompty file has them.
fn front_matter(config: Option<&str>, format: Option<&str>) -> Option<String> {
    config.or(format)?;
    let mut parameters: serde_json::Map<String, Json> =
        serde_json::from_str(config.unwrap_or("{}")).ok()?;
    parameters.retain(|_, value| !value.is_null());
    let (id, provider) = (parameters.remove("model_name"), parameters.remove("provider"));
    if let Some(format) = format.and_then(|text| serde_json::from_str::<Json>(text).ok()) {
        // MLflow stores a class as its bare schema, and a table as it was given.
        let is_whole =
            matches!(format["type"].as_str(), Some("json_schema" | "json_object" | "text"));
        let wrapped =
            json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": format}});
        parameters.insert("response_format".into(), if is_whole { format } else { wrapped });
    }
    let stop = parameters.remove("stop_sequences").map(|stop| ("stop".to_owned(), stop));
    let extra = parameters.remove("extra_params").and_then(|extra| extra.as_object().cloned());
    parameters.extend(stop.into_iter().chain(extra.into_iter().flatten()));
    let mut model = json!({"id": id, "parameters": parameters});
    // OpenAI is the default, and leaving it unsaid keeps the prompt's digest.
    if let Some(provider) = provider.filter(|name| name != "openai") {
        model["provider"] = provider;
    }
    Some(format!("---\nmodel: {model}\n---\n"))
}

fn chat_as_text(stored: &str) -> Option<String> {
    let messages: Vec<Json> = serde_json::from_str(stored).ok()?;
    let written = |message: &Json| {
        let content = match &message["content"] {
            Json::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
            other => other.as_str().map(str::to_owned),
        };
        Some(format!("{}:\n{}\n", message["role"].as_str()?, content?))
    };
    Some(messages.iter().map(written).collect::<Option<Vec<_>>>()?.join("\n"))
}
