//! Databricks OAuth: a service principal, or `databricks auth login`.

use evalpipe_core::Env;

use super::token::{Server, Source, Token};
use crate::machine::find_program;

impl Token {
    /// For the service principal with this client id and secret, at a workspace's `origin`.
    pub fn databricks_principal(origin: &str, login: (String, String), env: &Env) -> Token {
        env.secrets.add("client_secret", &login.1);
        env.secrets.add_login(&login.0, &login.1);
        let form =
            || Ok(vec![("grant_type", "client_credentials".into()), ("scope", "all-apis".into())]);
        let url = format!("{origin}/oidc/v1/token");
        let server = Server::Grant { url, login: Some(login), form: Box::new(form) };
        let remedy = "Check the service principal's client id, its secret and its permissions";
        Token::new(Source::Server(server), remedy, env)
    }

    /// For the user who signed in to a profile, or else to `origin`. `None` without the `databricks` command.
    pub fn databricks_user(origin: &str, profile: Option<&str>, env: &Env) -> Option<Token> {
        let choice = profile.map_or(["--host", origin], |name| ["--profile", name]);
        let arguments = ["auth", "token"].into_iter().chain(choice).map(str::to_owned).collect();
        let source = Source::Command { program: find_program(env, "databricks")?, arguments };
        Some(Token::new(source, "Run `databricks auth login`, and check your permissions", env))
    }
}
