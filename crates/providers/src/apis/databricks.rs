//! Databricks Model Serving: OpenAI's calls, with a workspace's token or OAuth.

use evalpipe_core::Env;
use evalpipe_net::{SignIn, Token};
use reqwest::Url;

use super::wire::set_root;
use super::{Api, SignInApi, openai};

pub(super) const API: Api = Api {
    url_variable: "DATABRICKS_HOST",
    locate: |url, given| {
        Ok(set_root(url, if given.path.is_empty() { "/serving-endpoints" } else { given.path }))
    },
    key_variables: &["DATABRICKS_TOKEN"],
    sign_in: Some(SignInApi {
        find: |root, _, env| Ok(oauth(root, env).map(SignIn::Bearer)),
        advice: "set DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET, or run `databricks auth login`",
    }),
    limits_each_model: true,
    chat: openai::API.chat,
    embeddings: Some(openai::EMBEDDINGS),
    ..Api::BLANK
};

fn oauth(root: &Url, env: &Env) -> Option<Token> {
    let origin = root.origin().ascii_serialization();
    let value = |name| env.get(name).map(|value| value.trim().to_owned());
    match value("DATABRICKS_CLIENT_ID").zip(value("DATABRICKS_CLIENT_SECRET")) {
        Some(login) => Some(Token::databricks_principal(&origin, login, env)),
        None => Token::databricks_user(&origin, None, env),
    }
}
