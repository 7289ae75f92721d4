//! AWS's request signatures, with keys from the same places as for object storage.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use evalpipe_core::Env;
use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use reqwest::header::HeaderMap;
use reqwest::{Method, Url};

use super::renewal::Renewed;
use super::token::{life, run};
use crate::http::install_tls;
use crate::machine::{AwsSettings, aws_profile, find_program};

/// Signs requests to one service in one region.
pub struct AwsSigner {
    service: &'static str,
    region: String,
    keys: Box<Keys>,
    /// The keys that were used last.
    latest: Mutex<Weak<AwsCredential>>,
    env: Env,
}

enum Keys {
    /// The object store's client finds and renews them. It is built on first use.
    Found(Box<AmazonS3Builder>, OnceLock<Result<AwsCredentialProvider, String>>),
    /// The `aws` command prints them.
    Exported(PathBuf, Renewed<Arc<AwsCredential>>),
}

/// The region that the variables or the profile name.
pub fn aws_region(env: &Env) -> Option<String> {
    let named = env.get("AWS_REGION").or(env.get("AWS_DEFAULT_REGION"));
    named.map(|region| region.trim().to_owned()).or_else(|| aws_profile(env).remove("region"))
}

impl AwsSigner {
    /// `None` if no keys are set up.
    pub fn find(
        service: &'static str,
        region: &str,
        env: &Env,
    ) -> Result<Option<AwsSigner>, String> {
        let AwsSettings { builder, has_keys, needs_command } = AwsSettings::read(env)?;
        let keys = if needs_command {
            let missing = "the AWS profile signs in through SSO, a program or another role. Install the `aws` command";
            Keys::Exported(find_program(env, "aws").ok_or(missing)?, Renewed::new())
        } else if has_keys {
            let retries = RetryConfig { max_retries: 2, ..RetryConfig::default() };
            let builder = builder.with_region(region).with_bucket_name("none").with_retry(retries);
            Keys::Found(Box::new(builder), OnceLock::new())
        } else {
            return Ok(None);
        };
        Ok(Some(AwsSigner {
            service,
            region: region.to_owned(),
            keys: Box::new(keys),
            latest: Mutex::default(),
            env: env.clone(),
        }))
    }

    /// The headers that sign a POST.
    pub(super) async fn sign(&self, url: &Url, body: &[u8]) -> Result<HeaderMap, String> {
        let keys = self.keys().await?;
        let mut request = HttpRequest::new(body.to_vec().into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = url.as_str().parse().map_err(|_| "the address cannot be signed")?;
        let authorizer = AwsAuthorizer::new(&keys, self.service, &self.region);
        authorizer.try_authorize(&mut request, None).map_err(|cause| cause.to_string())?;
        let mut headers = request.into_parts().0.headers;
        for value in headers.values_mut() {
            value.set_sensitive(true);
        }
        Ok(headers)
    }

    async fn keys(&self) -> Result<Arc<AwsCredential>, String> {
        let keys = match &*self.keys {
            Keys::Found(builder, provider) => {
                let provider = provider.get_or_init(|| {
                    install_tls();
                    let store = builder.clone().build().map_err(|cause| cause.to_string())?;
                    Ok(store.credentials().clone())
                });
                provider.clone()?.get_credential().await.map_err(|cause| cause.to_string())?
            }
            Keys::Exported(program, held) => held.get(export(program, &self.env)).await?,
        };
        // AWS quotes the session's token when it refuses a signature.
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(token) = keys.token.as_ref().filter(|_| latest.as_ptr() != Arc::as_ptr(&keys)) {
            *latest = Arc::downgrade(&keys);
            self.env.secrets.add("AWS_SESSION_TOKEN", token);
        }
        Ok(keys)
    }
}

async fn export(program: &Path, env: &Env) -> Result<(Arc<AwsCredential>, Duration), String> {
    let arguments = ["configure", "export-credentials", "--format", "process"].map(str::to_owned);
    let answer = run(program, &arguments, env).await?;
    let field = |name: &str| answer[name].as_str().map(str::to_owned);
    let (key_id, secret_key) =
        field("AccessKeyId").zip(field("SecretAccessKey")).ok_or("`aws` printed no keys")?;
    env.secrets.add("AWS_SECRET_ACCESS_KEY", &secret_key);
    Ok((
        Arc::new(AwsCredential { key_id, secret_key, token: field("SessionToken") }),
        life(&answer),
    ))
}
