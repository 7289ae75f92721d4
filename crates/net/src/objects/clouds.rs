//! Each cloud's settings and credentials, from the places that its own tools read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use evalpipe_core::Env;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as AwsKey};
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GoogleKey};
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};

use super::address::{Address, Cloud};
use crate::ini::ini_section;

const MACHINE_IDENTITY: &str = "EVALPIPE_CLOUD_IDENTITY";
/// The settings of an AWS profile that gets its keys in a way that only the `aws` command knows.
const SIGN_INS: [&str; 5] =
    ["sso_session", "sso_start_url", "credential_process", "source_profile", "credential_source"];
const EXPORT_KEYS: &str = "The AWS profile signs in through SSO, a program or another role. Export its keys \
                           with `eval \"$(aws configure export-credentials --format env)\"`";

/// A store, and what to tell the user if it refuses a request.
type Connection = (Arc<dyn ObjectStore>, &'static str);

pub(crate) fn connect(address: &Address, env: &Env) -> Result<Connection, String> {
    match address.cloud {
        Cloud::Aws => aws(address, env),
        Cloud::Azure => azure(address, env),
        Cloud::Google => google(address, env),
    }
}

fn aws(address: &Address, env: &Env) -> Result<Connection, String> {
    let mut options = client_options();
    if let Some(path) = env.get("AWS_CA_BUNDLE") {
        let pem = std::fs::read(path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
        let bundle = Certificate::from_pem_bundle(&pem).map_err(|cause| cause.to_string())?;
        options = bundle.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    let mut builder = AmazonS3Builder::new().with_client_options(options).with_retry(retries());
    let has_own_keys = ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]
        .iter()
        .any(|name| env.get(name).is_some());
    let mut profile = aws_profile(env);
    let is_in_use = !has_own_keys && !may_ask_machine(env);
    let signs_in = is_in_use && SIGN_INS.iter().any(|key| profile.contains_key(*key));
    match env.get("AWS_PROFILE") {
        Some(_) if signs_in => return Err(EXPORT_KEYS.to_owned()),
        Some(name) if is_in_use && profile.is_empty() => {
            return Err(format!("AWS_PROFILE is `{name}`, and there is no such profile"));
        }
        _ => profile.retain(|key, _| !(has_own_keys && key.starts_with("aws_"))),
    }
    for (key, value) in profile {
        if let Ok(key) = key.parse() {
            builder = builder.with_config(key, value);
        }
    }
    // A profile's region gives way to either variable.
    if let Some(region) = env.get("AWS_DEFAULT_REGION") {
        builder = builder.with_region(region);
    }
    builder = variables(env, "AWS_").fold(builder, |all, (key, value)| all.with_config(key, value));
    let has = |key| builder.get_config_value(&key).is_some();
    let is_known = has(AwsKey::AccessKeyId)
        || (has(AwsKey::WebIdentityTokenFile) && has(AwsKey::RoleArn))
        || has(AwsKey::ContainerCredentialsRelativeUri)
        || (has(AwsKey::ContainerCredentialsFullUri)
            && has(AwsKey::ContainerAuthorizationTokenFile));
    if !is_known && !may_ask_machine(env) {
        builder = builder.with_skip_signature(true);
    }
    let store = builder.with_bucket_name(&address.bucket).build().map_err(|e| e.to_string())?;
    let remedy = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or AWS_PROFILE. \
                  EVALPIPE_CLOUD_IDENTITY=true uses the machine's own role";
    Ok((Arc::new(store), if signs_in { EXPORT_KEYS } else { remedy }))
}

fn aws_profile(env: &Env) -> BTreeMap<String, String> {
    let name = env.get("AWS_PROFILE").unwrap_or("default");
    let read = |variable, file, section: &str| {
        let path = env.get(variable).map(PathBuf::from).or_else(|| in_home(env, file));
        let text = path.and_then(|path| std::fs::read_to_string(path).ok());
        ini_section(&text.unwrap_or_default(), section)
    };
    let section = if name == "default" { name.to_owned() } else { format!("profile {name}") };
    let mut values = read("AWS_CONFIG_FILE", ".aws/config", &section);
    values.extend(read("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", name));
    values
}

fn azure(address: &Address, env: &Env) -> Result<Connection, String> {
    let builder = MicrosoftAzureBuilder::new().with_client_options(client_options());
    let mut builder =
        variables(env, "AZURE_").fold(builder, |all, (key, value)| all.with_config(key, value));
    if let Some(account) = env.get("AZURE_STORAGE_ACCOUNT") {
        builder = builder.with_account(account);
    }
    if let Some(key) = env.get("AZURE_STORAGE_KEY") {
        builder = builder.with_access_key(key);
    }
    let connection = env.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let account = address.host.as_deref().and_then(|host| host.split('.').next());
    for (key, value) in connection_settings(connection, account) {
        builder = builder.with_config(key, value);
    }
    if let Some((host, account)) = address.host.as_ref().zip(account) {
        builder = builder.with_account(account);
        if builder.get_config_value(&AzureKey::Endpoint).is_none() {
            builder =
                builder.with_endpoint(format!("https://{}", host.replacen(".dfs.", ".blob.", 1)));
        }
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let is_application = has(AzureKey::ClientId)
        && has(AzureKey::AuthorityId)
        && (has(AzureKey::ClientSecret) || has(AzureKey::FederatedTokenFile));
    let has_key = has(AzureKey::AccessKey) || has(AzureKey::SasKey) || has(AzureKey::Token);
    if !has(AzureKey::AccountName) {
        return Err("set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING".into());
    }
    if !is_application && !has_key && !may_ask_machine(env) {
        let folder =
            env.get("AZURE_CONFIG_DIR").map(PathBuf::from).or_else(|| in_home(env, ".azure"));
        let is_signed_in = folder.is_some_and(|folder| folder.join("azureProfile.json").exists());
        builder = builder.with_use_azure_cli(true).with_skip_signature(!is_signed_in);
    }
    let builder = builder.with_container_name(&address.bucket).with_retry(retries());
    let remedy = "Check AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCESS_KEY, or run `az \
                  login`. EVALPIPE_CLOUD_IDENTITY=true uses the machine's managed identity";
    Ok((Arc::new(builder.build().map_err(|cause| cause.to_string())?), remedy))
}

/// None of them if the URL names another `account`, whose container of the same name holds other data.
fn connection_settings(connection: &str, account: Option<&str>) -> Vec<(AzureKey, String)> {
    let parts = || connection.split(';').filter_map(|part| part.trim().split_once('='));
    let part =
        |wanted| Some(parts().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1.to_owned());
    // Another suffix names another cloud, such as China's or the US government's.
    let suffix = part("EndpointSuffix").filter(|suffix| suffix != "core.windows.net");
    let in_cloud = part("AccountName").zip(suffix);
    let in_cloud = in_cloud.map(|(account, suffix)| format!("https://{account}.blob.{suffix}"));
    let endpoint = part("BlobEndpoint").or(in_cloud);
    let names = |account: &str| {
        let mut names = part("AccountName").into_iter().chain(endpoint.clone());
        names.any(|name| name.split(['/', '.']).any(|word| word.eq_ignore_ascii_case(account)))
    };
    if !account.is_none_or(names) {
        return Vec::new();
    }
    // A string with a signature names its account only in the endpoint.
    let of_endpoint =
        || Some(endpoint.as_ref()?.split_once("://")?.1.split('.').next()?.to_owned());
    let settings = [
        (AzureKey::AccountName, part("AccountName").or_else(of_endpoint)),
        (AzureKey::AccessKey, part("AccountKey")),
        (AzureKey::SasKey, part("SharedAccessSignature")),
        (AzureKey::Endpoint, endpoint),
    ];
    settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn google(address: &Address, env: &Env) -> Result<Connection, String> {
    let mut builder = GoogleCloudStorageBuilder::new().with_client_options(client_options());
    let saved = env.get("APPDATA").map(PathBuf::from).or_else(|| in_home(env, ".config"));
    let saved =
        env.get("CLOUDSDK_CONFIG").map(PathBuf::from).or(saved.map(|folder| folder.join("gcloud")));
    let saved = saved.map(|folder| folder.join("application_default_credentials.json"));
    if let Some(path) = saved.filter(|path| path.is_file()) {
        builder = builder.with_application_credentials(path.to_string_lossy());
    }
    if let Some(url) = env.get("STORAGE_EMULATOR_HOST") {
        builder = builder.with_config(GoogleKey::BaseUrl, url);
    }
    builder =
        variables(env, "GOOGLE_").fold(builder, |all, (key, value)| all.with_config(key, value));
    let sources = [
        GoogleKey::ApplicationCredentials,
        GoogleKey::ServiceAccount,
        GoogleKey::ServiceAccountKey,
        GoogleKey::BearerToken,
    ];
    if sources.iter().all(|key| builder.get_config_value(key).is_none()) && !may_ask_machine(env) {
        // Some requests ask for a token even when they will not use it.
        builder = builder.with_config(GoogleKey::BearerToken, "none").with_skip_signature(true);
    }
    let builder = builder.with_bucket_name(&address.bucket).with_retry(retries());
    let remedy = "Check GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default \
                  login`. EVALPIPE_CLOUD_IDENTITY=true uses the machine's service account";
    let explain = |cause| {
        format!(
            "{cause}. For credentials other than a service account's key or your own login, set \
                 GOOGLE_BEARER_TOKEN to what `gcloud auth print-access-token` prints"
        )
    };
    Ok((Arc::new(builder.build().map_err(explain)?), remedy))
}

/// The variables with this prefix that name a setting.
fn variables<'a, K: FromStr>(env: &'a Env, prefix: &'a str) -> impl Iterator<Item = (K, &'a str)> {
    let variables =
        env.iter().filter(move |(name, value)| name.starts_with(prefix) && !value.is_empty());
    // `AZURE_ENDPOINT` usually names a model's server, which must not get storage keys.
    let variables = variables.filter(|(name, _)| *name != "AZURE_ENDPOINT");
    variables
        .filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value.trim())))
}

fn may_ask_machine(env: &Env) -> bool {
    env.get(MACHINE_IDENTITY)
        .is_some_and(|value| value.eq_ignore_ascii_case("true") || value == "1")
}

fn in_home(env: &Env, name: &str) -> Option<PathBuf> {
    env.get("HOME").or(env.get("USERPROFILE")).map(|home| Path::new(home).join(name))
}

/// Plain HTTP is used only for an endpoint that the user gave so.
fn client_options() -> ClientOptions {
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    options.with_read_timeout(Duration::from_secs(300))
}

/// The time counts from a download's start, so the library's three minutes would end long ones.
/// Only the number of tries bounds the wait for a silent server.
fn retries() -> RetryConfig {
    RetryConfig {
        max_retries: 6,
        retry_timeout: Duration::from_secs(24 * 3600),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_names_its_account_and_cloud() {
        let keyed = "AccountName=team;accountkey=a2V5==;EndpointSuffix=core.cloud.test";
        let signed = "BlobEndpoint=https://team.blob.core.cloud.test;SharedAccessSignature=sig=a";
        for (text, key) in
            [(keyed, (AzureKey::AccessKey, "a2V5==")), (signed, (AzureKey::SasKey, "sig=a"))]
        {
            let endpoint = (AzureKey::Endpoint, "https://team.blob.core.cloud.test");
            let expected = [(AzureKey::AccountName, "team"), key, endpoint];
            assert_eq!(
                connection_settings(text, Some("team")),
                expected.map(|(key, value)| (key, value.to_owned()))
            );
            assert_eq!(connection_settings(text, Some("other")), []);
        }
    }
}
