//! Private certificate authorities and client certificates.

use std::time::Duration;

use evalpipe_core::Env;
use reqwest::{Certificate, Identity, Url, redirect};

const AUTHORITY: &str = "MLFLOW_TRACKING_SERVER_CERT_PATH";
const IDENTITY: &str = "MLFLOW_TRACKING_CLIENT_CERT_PATH";
const INSECURE: &str = "MLFLOW_TRACKING_INSECURE_TLS";
const CONNECT_WAIT: Duration = Duration::from_secs(4);

pub(super) struct Tls {
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
    is_insecure: bool,
}

impl Tls {
    pub fn from_env(env: &Env) -> Result<Tls, String> {
        let is_true = |value: &str| value.eq_ignore_ascii_case("true") || value == "1";
        let is_insecure = env.get(INSECURE).is_some_and(is_true);
        if is_insecure && env.get(AUTHORITY).is_some() {
            return Err(format!("{INSECURE} and {AUTHORITY} are both set. Unset one"));
        }
        let bundle = |pem: &[u8]| Certificate::from_pem_bundle(pem).ok().filter(|c| !c.is_empty());
        let authorities = read(env, AUTHORITY, "a certificate", bundle)?.unwrap_or_default();
        let identity =
            read(env, IDENTITY, "a certificate and its key", |pem| Identity::from_pem(pem).ok())?;
        Ok(Tls { authorities, identity, is_insecure })
    }

    /// Only the tracking host, `is_own`, sees the client certificate or goes unverified.
    pub fn client(&self, is_own: bool, url: &Url) -> Result<reqwest::Client, String> {
        // The other client is shared among hosts, so it keeps any proxy.
        let builder = match is_own {
            true => evalpipe_net::http_client_builder_for(url.as_str()),
            false => evalpipe_net::http_client_builder(),
        };
        let mut builder = builder
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_WAIT)
            // Under the five seconds after which MLflow's web server closes an idle connection.
            .pool_idle_timeout(Duration::from_secs(2));
        builder = if is_own && url.scheme() == "http" {
            // Spares reading the system's certificates.
            builder.tls_certs_only([])
        } else {
            builder.tls_certs_merge(self.authorities.clone())
        };
        if is_own {
            builder = builder.tls_danger_accept_invalid_certs(self.is_insecure);
            if let Some(identity) = &self.identity {
                builder = builder.identity(identity.clone());
            }
        }
        builder.build().map_err(|cause| format!("cannot set up HTTPS: {cause}"))
    }
}

fn read<T>(
    env: &Env,
    variable: &str,
    content: &str,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(path) = env.get(variable) else { return Ok(None) };
    let pem =
        std::fs::read(path).map_err(|cause| format!("{variable}: cannot read {path}: {cause}"))?;
    let parsed = parse(&pem).ok_or_else(|| format!("{variable}: {path} needs {content} as PEM"))?;
    Ok(Some(parsed))
}
