//! What cloud tools keep on this machine, and whether its own identity may be used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use evalpipe_core::Env;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as AwsKey};
use object_store::{Certificate, ClientOptions};

use crate::ini::ini_section;

/// The settings of an AWS profile that gets its keys in a way that only the `aws` command knows.
const AWS_SIGN_INS: [&str; 6] = [
    "sso_session",
    "sso_start_url",
    "credential_process",
    "source_profile",
    "credential_source",
    "login_session",
];

/// Whether a cloud's metadata service may be asked who this machine is.
pub(crate) fn may_ask_machine(env: &Env) -> bool {
    env.get("EVALPIPE_CLOUD_IDENTITY")
        .is_some_and(|value| value.eq_ignore_ascii_case("true") || value == "1")
}

pub(crate) fn in_home(env: &Env, name: &str) -> Option<PathBuf> {
    env.get("HOME").or(env.get("USERPROFILE")).map(|home| Path::new(home).join(name))
}

/// The program on the `PATH` of `env`. A relative folder could be a stranger's checkout.
pub(crate) fn find_program(env: &Env, name: &str) -> Option<PathBuf> {
    let endings: &[&str] = if cfg!(windows) { &["exe", "cmd"] } else { &[""] };
    let folders = std::env::split_paths(env.get("PATH").or(env.get("Path"))?);
    folders
        .filter(|folder| folder.is_absolute())
        .flat_map(|folder| {
            endings.iter().map(move |ending| folder.join(name).with_extension(ending))
        })
        .find(|path| path.is_file())
}

/// What `gcloud auth application-default login` saved.
pub(crate) fn gcloud_login(env: &Env) -> Option<PathBuf> {
    let settings = env.get("APPDATA").map(PathBuf::from).or_else(|| in_home(env, ".config"));
    let folder = env
        .get("CLOUDSDK_CONFIG")
        .map(PathBuf::from)
        .or(settings.map(|folder| folder.join("gcloud")));
    Some(folder?.join("application_default_credentials.json")).filter(|path| path.is_file())
}

pub(crate) fn aws_profile(env: &Env) -> BTreeMap<String, String> {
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

/// AWS's variables and profile, as the object store's client reads them.
pub(crate) struct AwsSettings {
    pub builder: AmazonS3Builder,
    /// Whether the client knows where to get keys.
    pub has_keys: bool,
    /// Whether the profile in use signs in through the `aws` command.
    pub needs_command: bool,
}

impl AwsSettings {
    pub fn read(env: &Env) -> Result<AwsSettings, String> {
        let mut options = client_options();
        if let Some(path) = env.get("AWS_CA_BUNDLE") {
            let pem =
                std::fs::read(path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
            let bundle = Certificate::from_pem_bundle(&pem).map_err(|cause| cause.to_string())?;
            options = bundle.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let mut builder = AmazonS3Builder::new().with_client_options(options);
        let keys_are_in_variables = ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]
            .iter()
            .any(|name| env.get(name).is_some());
        let mut profile = aws_profile(env);
        let is_in_use = !keys_are_in_variables && !may_ask_machine(env);
        let needs_command = is_in_use && AWS_SIGN_INS.iter().any(|key| profile.contains_key(*key));
        if let Some(name) = env.get("AWS_PROFILE").filter(|_| is_in_use && profile.is_empty()) {
            return Err(format!("AWS_PROFILE is `{name}`, and there is no such profile"));
        }
        profile.retain(|key, _| !(keys_are_in_variables && key.starts_with("aws_")));
        for (key, value) in profile {
            if let Ok(key) = key.parse() {
                builder = builder.with_config(key, value);
            }
        }
        // A profile's region gives way to either variable.
        if let Some(region) = env.get("AWS_DEFAULT_REGION") {
            builder = builder.with_region(region);
        }
        builder =
            variables(env, "AWS_").fold(builder, |all, (key, value)| all.with_config(key, value));
        let has = |key| builder.get_config_value(&key).is_some();
        let has_keys = has(AwsKey::AccessKeyId)
            || (has(AwsKey::WebIdentityTokenFile) && has(AwsKey::RoleArn))
            || has(AwsKey::ContainerCredentialsRelativeUri)
            || (has(AwsKey::ContainerCredentialsFullUri)
                && has(AwsKey::ContainerAuthorizationTokenFile))
            || may_ask_machine(env);
        Ok(AwsSettings { builder, has_keys, needs_command })
    }
}

/// The variables with this prefix that name a setting.
pub(crate) fn variables<'a, K: FromStr>(
    env: &'a Env,
    prefix: &'a str,
) -> impl Iterator<Item = (K, &'a str)> {
    let variables =
        env.iter().filter(move |(name, value)| name.starts_with(prefix) && !value.is_empty());
    // `AZURE_ENDPOINT` usually names a model's server, which must not get storage keys.
    let variables = variables.filter(|(name, _)| *name != "AZURE_ENDPOINT");
    variables
        .filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value.trim())))
}

/// Plain HTTP is used only for an endpoint that the user gave so.
pub(crate) fn client_options() -> ClientOptions {
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    options.with_read_timeout(Duration::from_secs(300))
}
