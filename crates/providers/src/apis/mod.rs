//! The providers. Each is one file with an [`Api`], and one entry in the list below.

mod anthropic;
mod azure;
mod azure_anthropic;
mod bedrock;
mod content_safety;
mod databricks;
mod gemini;
mod openai;
mod responses;
mod vertex;
mod wire;

use std::borrow::Cow;

use evalpipe_core::{Env, OptionError};
use evalpipe_net::SignIn;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::error::{RowFault, Severities};
use crate::failure::Failure;
use crate::message::{Message, Reply, audio_format};
use crate::parameters::Parameters;
use crate::prices::Listing;
use crate::tokens::Tokens;

pub use wire::{items, join, text, to_bytes};

macro_rules! providers {
    ($($(#[$about:meta])* $variant:ident($name:literal) = $api:path,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Provider {
            $($(#[$about])* #[serde(rename = $name)] $variant,)*
        }

        impl Provider {
            pub const ALL: &[Provider] = &[$(Provider::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Provider::$variant => $name,)* }
            }

            pub fn api(self) -> &'static Api {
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
    /// Claude in Microsoft Foundry.
    AzureAnthropic("azure_anthropic") = azure_anthropic::API,
    /// Anthropic's Messages API.
    Anthropic("anthropic") = anthropic::API,
    /// Google's Gemini API.
    Gemini("gemini") = gemini::API,
    /// Amazon Bedrock's Converse API.
    Bedrock("bedrock") = bedrock::API,
    /// Gemini and Claude on Google's Vertex AI.
    Vertex("vertex") = vertex::API,
    /// Databricks Model Serving.
    Databricks("databricks") = databricks::API,
    /// Azure AI Content Safety, for the content-risk metrics only.
    AzureContentSafety("azure_content_safety") = content_safety::API,
}

impl Provider {
    /// Whether it has OpenAI's Responses API.
    pub fn has_responses(self) -> bool {
        self.api().responses.is_some()
    }
}

/// All that differs between providers. The variables are those that their own tools read.
pub struct Api {
    pub url_variable: &'static str,
    /// The provider's own address in a region.
    pub public_url: fn(Option<&str>) -> Option<String>,
    /// Whether a host is the provider's own.
    pub is_official: fn(&str) -> bool,
    pub region: Option<FindRegion>,
    pub has_projects: bool,
    /// Turns the address as given into the API's root, and gives the root of calls to the model.
    pub locate: fn(&mut Url, &Given) -> Result<Url, OptionError>,
    pub key_variables: &'static [&'static str],
    pub key_header: &'static str,
    /// Holds a bearer token, which stands in for a key.
    pub token_variable: Option<&'static str>,
    pub sign_in: Option<SignInApi>,
    pub headers: MakeHeaders,
    pub model_variable: Option<&'static str>,
    /// What a service with no choice of model is called.
    pub only_model: Option<&'static str>,
    /// Whether each model has rate limits of its own.
    pub limits_each_model: bool,
    /// Its name in the price table.
    pub seller: &'static str,
    /// The API of the model with this name.
    pub chat: fn(&str) -> Option<&'static ChatApi>,
    /// A second chat API, which some models or requests need.
    pub responses: Option<&'static ChatApi>,
    pub batches: Option<BatchApi>,
    pub embeddings: Option<EmbeddingApi>,
    pub moderation: Option<ModerationApi>,
}

/// The region of a table that names none, from its `base_url` and the variables.
type FindRegion = fn(Option<&Url>, &Env) -> Option<String>;
/// Further headers, from `api_version` and whether the key is the one in the usual variable.
type MakeHeaders = fn(Option<&str>, &Env, bool) -> Vec<(&'static str, String)>;
/// From the API's root and the region. `None` if no way to sign in is set up.
type FindSignIn = fn(&Url, Option<&str>, &Env) -> Result<Option<SignIn>, String>;
/// A request's body, or why the API cannot express the request.
type MakeBody = fn(&Target, Cow<'_, [Message]>, Parameters) -> Result<Vec<u8>, String>;

impl Api {
    /// Serves nothing. A provider fills in the rest from it.
    const BLANK: Api = Api {
        url_variable: "",
        public_url: |_| None,
        is_official: |_| false,
        region: None,
        has_projects: false,
        locate: |url, given| Ok(wire::set_root(url, given.path)),
        key_variables: &[],
        key_header: "authorization",
        token_variable: None,
        sign_in: None,
        headers: |_, _, _| Vec::new(),
        model_variable: None,
        only_model: None,
        limits_each_model: false,
        seller: "",
        chat: |_| None,
        responses: None,
        batches: None,
        embeddings: None,
        moderation: None,
    };
}

/// What the user gave for an address.
pub struct Given<'a> {
    /// Without the name of a call at its end.
    pub path: &'a str,
    pub version: Option<&'a str>,
    pub model: &'a str,
    pub is_official: bool,
    pub region: Option<&'a str>,
    pub project: Option<&'a str>,
    pub env: &'a Env,
}

/// How a provider is used without a key.
pub struct SignInApi {
    pub find: FindSignIn,
    /// What to tell a user who has set up nothing.
    pub advice: &'static str,
}

/// One API for chats: how a request is written, and how a reply is read.
pub struct ChatApi {
    pub url: fn(&Target) -> Url,
    /// OpenAI's parameters that the API has nothing like.
    pub lacks: &'static [&'static str],
    /// Adds the API's defaults.
    pub prepare: fn(&mut Parameters, &Target),
    /// The media types that a message may hold, or how they start.
    pub media: &'static [&'static str],
    pub can_stream: bool,
    /// What a batch file calls it.
    pub batch_path: &'static str,
    pub body: MakeBody,
    pub read: fn(&Json) -> Result<Answer<Reply>, Failure>,
}

impl ChatApi {
    pub fn takes(&self, media_type: &str) -> bool {
        let usual = match media_type.starts_with("audio/") {
            true => format!("audio/{}", audio_format(media_type)),
            false => media_type.to_owned(),
        };
        self.media.iter().any(|kind| usual.starts_with(kind))
    }
}

/// Where and how one chat request goes.
pub struct Target<'a> {
    /// The API's root, and the root of calls to the model.
    pub root: &'a Url,
    pub model_root: &'a Url,
    pub model: &'a str,
    /// Whether the provider itself serves the model.
    pub is_official: bool,
    pub listing: Option<&'static Listing>,
    pub streams: bool,
    pub caching: Caching,
}

/// What the provider's prompt cache is asked to keep. Writing to it costs more than plain input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// Whatever it does when it is not asked.
    Usual,
    Nothing,
    SystemText,
}

/// What a model made of a request. It is paid for whatever the verdict.
pub struct Answer<T> {
    /// Absent if the server reports none.
    pub tokens: Option<Tokens>,
    pub verdict: Verdict<T>,
}

pub enum Verdict<T> {
    Done(T),
    Fault(RowFault),
    /// The request has been adapted.
    Again,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BatchApi {
    /// The requests are uploaded as a file.
    File,
    /// The requests are the body of the call that makes the batch.
    Inline,
    /// The same, and the results are part of the long-running operation that it makes.
    Operation,
}

pub struct EmbeddingApi {
    pub url: fn(&Url, &str) -> Url,
    pub body: fn(&str, &[String], Parameters) -> Json,
    /// The reply's list, and the field of each item that holds its vector.
    pub vectors: (&'static str, &'static str),
}

pub struct ModerationApi {
    pub path: &'static str,
    /// From the model's name and the text.
    pub body: fn(&str, &str) -> Json,
    pub read: fn(&Json) -> Severities,
}
