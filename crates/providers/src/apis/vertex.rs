//! Google's Vertex AI, which serves Gemini and Claude, each in its maker's shape.

use evalpipe_core::{Env, OptionError};
use evalpipe_net::{SignIn, Token, google_project};
use reqwest::Url;

use super::wire::{join, set_root, to_bytes};
use super::{Api, ChatApi, Given, SignInApi, Target, anthropic, gemini};

pub(super) const API: Api = Api {
    url_variable: "GOOGLE_VERTEX_BASE_URL",
    public_url: |location| Some(format!("https://{}", host(location?))),
    is_official: |host| location_of(host).is_some(),
    region: Some(location),
    has_projects: true,
    locate,
    key_variables: &["GOOGLE_BEARER_TOKEN"],
    sign_in: Some(SignInApi {
        find: |_, _, env| Ok(Token::google(env)?.map(SignIn::Bearer)),
        advice: "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
    }),
    limits_each_model: true,
    seller: "vertex",
    chat: |model| Some(if model.starts_with("claude") { &CLAUDE } else { &GEMINI }),
    ..Api::BLANK
};

const GEMINI: ChatApi = ChatApi {
    url: |target| gemini::generate_url(&publisher(target, "google"), target),
    ..gemini::GENERATE
};

const CLAUDE: ChatApi = ChatApi {
    url: |target| {
        let method = if target.streams { "streamRawPredict" } else { "rawPredict" };
        gemini::model_url(&publisher(target, "anthropic"), target.model, method)
    },
    body: |target, messages, parameters| {
        let mut body = anthropic::body(target, messages, parameters);
        body["anthropic_version"] = "vertex-2023-10-16".into();
        Ok(to_bytes(&body))
    },
    ..anthropic::MESSAGES
};

fn host(location: &str) -> String {
    match location {
        "global" => "aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
        region => format!("{region}-aiplatform.googleapis.com"),
    }
}

/// The location that one of Google's own hosts serves.
fn location_of(name: &str) -> Option<&str> {
    let regional =
        name.strip_suffix("-aiplatform.googleapis.com").filter(|region| !region.contains('.'));
    regional.or_else(|| ["global", "us", "eu"].into_iter().find(|location| host(location) == name))
}

fn location(url: Option<&Url>, env: &Env) -> Option<String> {
    let named =
        url.and_then(Url::host_str).and_then(location_of).or(env.get("GOOGLE_CLOUD_LOCATION"));
    Some(named.unwrap_or("global").trim().to_owned())
}

fn locate(url: &mut Url, given: &Given) -> Result<Url, OptionError> {
    if given.path.contains("/projects/") {
        return Ok(set_root(
            url,
            given.path.split_once("/publishers/").map_or(given.path, |(root, _)| root),
        ));
    }
    let project = given.project.map(str::to_owned).or_else(|| google_project(given.env));
    let project = project.ok_or_else(|| {
        OptionError::at("project", "give the model's `project`, or set GOOGLE_CLOUD_PROJECT")
    })?;
    let root = set_root(url, given.path.trim_end_matches("/v1"));
    *url =
        join(&root, &["v1", "projects", &project, "locations", given.region.unwrap_or_default()]);
    Ok(url.clone())
}

fn publisher(target: &Target, name: &str) -> Url {
    join(target.root, &["publishers", name])
}
