//! Microsoft Entra: a service principal, the machine's managed identity, or `az login`.

use evalpipe_core::Env;
use reqwest::Url;

use super::token::{Server, Source, Token};
use crate::machine::{find_program, may_ask_machine};

impl Token {
    /// A token for one scope, from the first way to sign in that is set up.
    pub fn entra(env: &Env, scope: &str) -> Option<Token> {
        let principal = service_principal(env, scope).map(|server| {
            let remedy = "Check AZURE_TENANT_ID, AZURE_CLIENT_ID and its secret, and its role on the resource";
            (Source::Server(server), remedy)
        });
        let machine = || {
            let server = managed_identity(env, scope)?;
            Some((
                Source::Server(server),
                "Check the machine's managed identity and its role on the resource",
            ))
        };
        let user = || {
            let arguments = ["account", "get-access-token", "--output", "json", "--scope", scope];
            let source = Source::Command {
                program: find_program(env, "az")?,
                arguments: arguments.map(str::to_owned).into(),
            };
            Some((source, "Run `az login`, and check the account's role on the resource"))
        };
        let (source, remedy) = principal.or_else(machine).or_else(user)?;
        Some(Token::new(source, remedy, env))
    }
}

fn service_principal(env: &Env, scope: &str) -> Option<Server> {
    let value = |name| env.get(name).map(|value| value.trim().to_owned());
    let (tenant, client) = (value("AZURE_TENANT_ID")?, value("AZURE_CLIENT_ID")?);
    let (secret, file) = (value("AZURE_CLIENT_SECRET"), value("AZURE_FEDERATED_TOKEN_FILE"));
    secret.as_ref().or(file.as_ref())?;
    let usual = match scope {
        _ if scope.contains(".azure.us/") => "login.microsoftonline.us",
        _ if scope.contains(".azure.cn/") => "login.chinacloudapi.cn",
        _ => "login.microsoftonline.com",
    };
    let host = value("AZURE_AUTHORITY_HOST").unwrap_or(usual.to_owned());
    let scheme = if host.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", host.trim_end_matches('/'));
    let fields = [
        ("grant_type", "client_credentials".to_owned()),
        ("client_id", client),
        ("scope", scope.to_owned()),
    ];
    let form = move || {
        let mut form = Vec::from(fields.clone());
        if let Some(secret) = &secret {
            form.push(("client_secret", secret.clone()));
        } else if let Some(file) = &file {
            let assertion = std::fs::read_to_string(file)
                .map_err(|cause| format!("cannot read {file}: {cause}"))?;
            let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
            form.extend([
                ("client_assertion_type", kind.into()),
                ("client_assertion", assertion.trim().into()),
            ]);
        }
        Ok(form)
    };
    Some(Server::Grant { url, login: None, form: Box::new(form) })
}

fn managed_identity(env: &Env, scope: &str) -> Option<Server> {
    if !may_ask_machine(env) {
        return None;
    }
    // App Service and Container Apps name their service. Virtual machines all have the same.
    let (url, version, header) = match env.get("IDENTITY_ENDPOINT").zip(env.get("IDENTITY_HEADER"))
    {
        Some((url, proof)) => (url, "2019-08-01", ("x-identity-header", proof.to_owned())),
        None => (
            "http://169.254.169.254/metadata/identity/oauth2/token",
            "2018-02-01",
            ("metadata", "true".to_owned()),
        ),
    };
    let mut url = Url::parse(url).ok()?;
    url.query_pairs_mut()
        .extend_pairs([("api-version", version), ("resource", scope.trim_end_matches("/.default"))])
        .extend_pairs(env.get("AZURE_CLIENT_ID").map(|client| ("client_id", client)));
    Some(Server::Machine { url, header })
}
