//! Google's application default credentials.

use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use evalpipe_core::Env;
use reqwest::Url;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value as Json, json};

use super::token::{Form, Server, Source, Token};
use crate::machine::{find_program, gcloud_login, may_ask_machine};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const REMEDY: &str = "Check GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`, \
                      and check the account's role in the project";

impl Token {
    /// `None` if no way to sign in is set up.
    pub fn google(env: &Env) -> Result<Option<Token>, String> {
        let source = match credentials(env)? {
            Some(saved) => Some(source_of(&saved, env)?),
            None => machine(env).map(Source::Server),
        };
        Ok(source.map(|source| Token::new(source, REMEDY, env)))
    }
}

/// The project that the variables or the credentials name.
pub fn google_project(env: &Env) -> Option<String> {
    let of_credentials = || {
        let saved = credentials(env).ok()??;
        saved["project_id"].as_str().or(saved["quota_project_id"].as_str()).map(str::to_owned)
    };
    env.get("GOOGLE_CLOUD_PROJECT").map(|name| name.trim().to_owned()).or_else(of_credentials)
}

fn credentials(env: &Env) -> Result<Option<Json>, String> {
    let named = env.get("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
    let Some(path) = named.or_else(|| gcloud_login(env)) else { return Ok(None) };
    // The variable is not quoted, since people put the key itself there.
    let text = std::fs::read_to_string(path).map_err(|cause| {
        format!("cannot read Google's credentials ({cause}). GOOGLE_APPLICATION_CREDENTIALS must name a file")
    })?;
    let saved = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    saved.map(Some).map_err(|cause| format!("Google's credentials file is not JSON: {cause}"))
}

fn source_of(saved: &Json, env: &Env) -> Result<Source, String> {
    let field = |name: &str| {
        let value = saved[name].as_str().map(str::to_owned);
        value.ok_or_else(|| format!("Google's credentials file has no `{name}`"))
    };
    let url = field("token_uri").unwrap_or("https://oauth2.googleapis.com/token".into());
    let form: Box<dyn Fn() -> Result<Form, String> + Send + Sync> = match field("type")?.as_str() {
        "service_account" => {
            let der = PrivatePkcs8KeyDer::from_pem_slice(field("private_key")?.as_bytes()).ok();
            let key = der.and_then(|der| RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok());
            let key = key.ok_or("the `private_key` in Google's credentials file is damaged")?;
            let claims = json!({"iss": field("client_email")?, "aud": url, "scope": SCOPE});
            Box::new(move || {
                let kind = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                Ok(vec![("grant_type", kind.into()), ("assertion", signed(claims.clone(), &key)?)])
            })
        }
        "authorized_user" => {
            let mut form = vec![("grant_type", "refresh_token".to_owned())];
            for name in ["client_id", "client_secret", "refresh_token"] {
                form.push((name, field(name)?));
            }
            env.secrets.add("refresh_token", &field("refresh_token")?);
            Box::new(move || Ok(form.clone()))
        }
        kind => {
            let program = find_program(env, "gcloud").ok_or_else(|| {
                format!("Google credentials of type `{kind}` need `gcloud`. Install it, or set GOOGLE_BEARER_TOKEN")
            })?;
            let arguments = ["auth", "application-default", "print-access-token"];
            return Ok(Source::Command { program, arguments: arguments.map(str::to_owned).into() });
        }
    };
    Ok(Source::Server(Server::Grant { url, login: None, form }))
}

/// A JSON Web Token that lasts an hour.
fn signed(mut claims: Json, key: &RsaKeyPair) -> Result<String, String> {
    let now = jiff::Timestamp::now().as_second();
    (claims["iat"], claims["exp"]) = (now.into(), (now + 3600).into());
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
    let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), text.as_bytes(), &mut signature)
        .map_err(|_| "the service account's key cannot sign")?;
    Ok(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

fn machine(env: &Env) -> Option<Server> {
    if !may_ask_machine(env) {
        return None;
    }
    let host = env.get("GCE_METADATA_HOST").unwrap_or("metadata.google.internal");
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    Some(Server::Machine {
        url: Url::parse(&url).ok()?,
        header: ("metadata-flavor", "Google".into()),
    })
}
