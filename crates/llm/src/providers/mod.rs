//! The providers. Each is one file with an [`Api`], and one entry in the list below.

mod anthropic;
mod azure;
mod content_safety;
mod gemini;
mod openai;
mod wire;

use std::borrow::Cow;

use evalpipe_core::Env;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::adapt::Parameters;
use crate::failure::Failure;
use crate::send::Answer;
use crate::{Message, ModelSettings, Reply, Severities};

pub(crate) use wire::{items, text, to_bytes};

macro_rules! providers {
    ($($(#[$about:meta])* $variant:ident($name:literal) = $api:path,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Provider {
            $($(#[$about])* #[serde(rename = $name)] $variant,)*
        }

        impl Provider {
            pub(crate) const ALL: &[Provider] = &[$(Provider::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Provider::$variant => $name,)* }
            }

            pub(crate) fn api(self) -> &'static Api {
                match self { $(Provider::$variant => &$api,)* }
            }
        }
    };
}

providers! {
    /// OpenAI and every compatible server, such as Ollama, vLLM and llama.cpp.
    #[default]
    OpenAi("openai") = openai::API,
    /// Azure OpenAI.
    #[serde(alias = "azure_openai")]
    Azure("azure") = azure::API,
    /// Anthropic's Messages API.
    Anthropic("anthropic") = anthropic::API,
    /// Google's Gemini API.
    Gemini("gemini") = gemini::API,
    /// Azure AI Content Safety, for the content-risk metrics only.
    AzureContentSafety("azure_content_safety") = content_safety::API,
}

/// All that differs between providers. The variables are those that their own tools read.
pub(crate) struct Api {
    pub url_variable: &'static str,
    pub public_url: Option<&'static str>,
    /// The provider's own hosts end in one of these.
    pub domains: &'static [&'static str],
    /// Turns the address as given into the API's root, and gives the root of calls to the model.
    pub locate: fn(&mut Url, &Given) -> Url,
    pub key_variables: &'static [&'static str],
    pub key_header: &'static str,
    /// Holds a bearer token, which stands in for a key.
    pub token_variable: Option<&'static str>,
    /// Where it takes Entra tokens, their scope.
    pub entra_scope: Option<fn(&Url) -> String>,
    /// Further headers. The flag says whether the key is the one in the usual variable.
    pub headers: fn(&ModelSettings, &Env, bool) -> Vec<(&'static str, String)>,
    pub model_variable: Option<&'static str>,
    /// What a service with no choice of model is called.
    pub only_model: Option<&'static str>,
    /// Whether each model has rate limits of its own.
    pub limits_each_model: bool,
    pub chat: Option<ChatApi>,
    pub batches: Option<BatchApi>,
    pub embeddings: Option<EmbeddingApi>,
    pub moderation: Option<ModerationApi>,
}

impl Api {
    /// Serves nothing. A provider fills in the rest from it.
    const BLANK: Api = Api {
        url_variable: "",
        public_url: None,
        domains: &[],
        locate: |url, given| wire::set_root(url, given.path),
        key_variables: &[],
        key_header: "authorization",
        token_variable: None,
        entra_scope: None,
        headers: |_, _, _| Vec::new(),
        model_variable: None,
        only_model: None,
        limits_each_model: false,
        chat: None,
        batches: None,
        embeddings: None,
        moderation: None,
    };
}

/// What the user gave for an address.
pub(crate) struct Given<'a> {
    /// Without the name of a call at its end.
    pub path: &'a str,
    pub version: Option<&'a str>,
    pub model: &'a str,
    pub is_official: bool,
    pub env: &'a Env,
}

pub(crate) struct ChatApi {
    /// From the root of calls, and the model's name.
    pub url: fn(&Url, &str) -> Url,
    /// OpenAI's parameters that the provider has nothing like.
    pub lacks: &'static [&'static str],
    /// Adds the provider's defaults. The flag says whether the provider itself serves the model.
    pub prepare: fn(&mut Parameters, bool),
    /// The media types that a message may hold.
    pub media: &'static [&'static str],
    pub body: fn(&str, Cow<'_, [Message]>, Parameters) -> Vec<u8>,
    pub read: fn(&Json) -> Result<Answer<Reply>, Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchApi {
    /// The requests are uploaded as a file, and the batch names their `endpoint`.
    File { endpoint: &'static str },
    /// The requests are the body of the call that makes the batch.
    Inline,
}

pub(crate) struct EmbeddingApi {
    pub url: fn(&Url, &str) -> Url,
    pub body: fn(&str, &[String], Parameters) -> Json,
    /// The reply's list, and the field of each item that holds its vector.
    pub vectors: (&'static str, &'static str),
}

pub(crate) struct ModerationApi {
    pub path: &'static str,
    /// From the model's name and the text.
    pub body: fn(&str, &str) -> Json,
    pub read: fn(&Json) -> Severities,
}
