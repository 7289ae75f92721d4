//! Each cloud's settings and credentials, from the places that its own tools read.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evalpipe_core::Env;
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GoogleKey};
use object_store::{ObjectStore, RetryConfig};

use super::address::{Address, Cloud};
use crate::machine::{
    AwsSettings, client_options, gcloud_login, in_home, may_ask_machine, variables,
};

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
    let AwsSettings { builder, has_keys, needs_command } = AwsSettings::read(env)?;
    if needs_command && env.get("AWS_PROFILE").is_some() {
        return Err(EXPORT_KEYS.to_owned());
    }
    let builder = builder.with_retry(retries());
    let builder = if has_keys { builder } else { builder.with_skip_signature(true) };
    let store = builder.with_bucket_name(&address.bucket).build().map_err(|e| e.to_string())?;
    let remedy = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or AWS_PROFILE. \
                  EVALPIPE_CLOUD_IDENTITY=true uses the machine's own role";
    Ok((Arc::new(store), if needs_command { EXPORT_KEYS } else { remedy }))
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
    if let Some(path) = gcloud_login(env) {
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
