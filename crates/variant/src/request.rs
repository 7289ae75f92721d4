//! The request to an HTTP application, made from the pipeline's templates and a row.

use evalpipe_config::HttpConfig;
use evalpipe_core::{Env, OptionError, digest};
use evalpipe_prompt::Variables;
use minijinja::{Environment, Value};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value as Json, json};

pub struct RequestTemplate {
    pub variables: Variables,
    /// With its default body.
    pub config: HttpConfig,
    method: Method,
    templates: Environment<'static>,
    /// The same language, with each printed value percent-encoded.
    url_templates: Environment<'static>,
}

impl RequestTemplate {
    pub fn new(config: &HttpConfig, env: &Env) -> Result<RequestTemplate, OptionError> {
        let mut config = config.clone();
        let method = config.method.as_deref().unwrap_or("POST").to_uppercase().parse::<Method>();
        let method = method
            .map_err(|_| OptionError::at("http.method", "expected a method such as POST or GET"))?;
        if !config.url.starts_with("http://") && !config.url.starts_with("https://") {
            return Err(OptionError::at(
                "http.url",
                "expected an address that starts with http:// or https://",
            ));
        }
        if config.body.is_none() && method != Method::GET {
            config.body = Some(json!({"query": "{{query}}"}));
        }
        let templates = evalpipe_prompt::environment();
        let mut url_templates = evalpipe_prompt::environment();
        url_templates.set_formatter(|out, _, value| {
            Ok(write!(out, "{}", utf8_percent_encode(&value.to_string(), NON_ALPHANUMERIC))?)
        });

        let mut texts = vec![("http.url", config.url.as_str())];
        texts.extend(config.headers.values().map(|text| ("http.headers", text.as_str())));
        config
            .body
            .iter()
            .for_each(|body| strings(body, &mut |text| texts.push(("http.body", text))));
        let mut variables = Variables::default();
        for (key, text) in texts.into_iter().filter(|(_, text)| is_template(text)) {
            let prompt =
                evalpipe_prompt::Prompt::from_source(text, "request.jinja2", "".as_ref(), env);
            let prompt = prompt.map_err(|error| OptionError::at(key, error.message))?;
            variables.extend(prompt.usage());
        }

        Ok(RequestTemplate { variables, config, method, templates, url_templates })
    }

    /// Changes with what is asked, and with where the reply is read.
    pub fn digest(&self, env: &Env) -> String {
        let HttpConfig { url, body, response, context, tool_calls, .. } = &self.config;
        let request = json!([url, self.method.as_str(), body, response, context, tool_calls]);
        digest(env.redact(&request.to_string()).as_bytes())
    }

    /// A key may be rotated between a run and its resume, so only its header's name counts.
    pub fn headers_digest(&self) -> String {
        let headers = self.config.headers.iter().map(|(name, value)| {
            (
                name.to_ascii_lowercase(),
                Some(value).filter(|_| !evalpipe_llm::is_secret_header(name)),
            )
        });
        digest(json!(headers.collect::<std::collections::BTreeMap<_, _>>()).to_string().as_bytes())
    }

    pub fn filled(
        &self,
        client: &Client,
        inputs: &Value,
    ) -> Result<RequestBuilder, minijinja::Error> {
        let mut request = client
            .request(self.method.clone(), self.url_templates.render_str(&self.config.url, inputs)?);
        for (name, value) in &self.config.headers {
            request = request.header(name, self.templates.render_str(value, inputs)?);
        }
        Ok(match &self.config.body {
            None => request,
            Some(Json::String(text))
                if text.trim_start().starts_with(['{', '['])
                    && !text.trim_start().starts_with("{{") =>
            {
                // JSON written as text is parsed first, so that no value can break out of its string.
                let invalid = |_| {
                    minijinja::Error::new(
                        minijinja::ErrorKind::SyntaxError,
                        "write the JSON `body` as a table",
                    )
                };
                request.json(&self.fill(&serde_json::from_str(text).map_err(invalid)?, inputs)?)
            }
            Some(Json::String(text)) => request.body(self.templates.render_str(text, inputs)?),
            Some(body) => request.json(&self.fill(body, inputs)?),
        })
    }

    /// A string that is one `{{ value }}` keeps that value's type.
    fn fill(&self, template: &Json, inputs: &Value) -> Result<Json, minijinja::Error> {
        Ok(match template {
            Json::String(text) if is_template(text) => {
                let lone = text
                    .strip_prefix("{{")
                    .and_then(|text| text.strip_suffix("}}"))
                    .filter(|inner| !inner.contains("{{"));
                match lone {
                    Some(inner) => json!(self.templates.compile_expression(inner)?.eval(inputs)?),
                    None => self.templates.render_str(text, inputs)?.into(),
                }
            }
            Json::Array(items) => {
                items.iter().map(|item| self.fill(item, inputs)).collect::<Result<_, _>>()?
            }
            Json::Object(table) => {
                let entry =
                    |(key, value): (&String, &Json)| Ok((key.clone(), self.fill(value, inputs)?));
                Json::Object(table.iter().map(entry).collect::<Result<_, minijinja::Error>>()?)
            }
            other => other.clone(),
        })
    }
}

fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

fn strings<'a>(value: &'a Json, visit: &mut impl FnMut(&'a str)) {
    match value {
        Json::String(text) => visit(text),
        Json::Array(items) => items.iter().for_each(|item| strings(item, visit)),
        Json::Object(table) => table.values().for_each(|item| strings(item, visit)),
        _ => {}
    }
}
