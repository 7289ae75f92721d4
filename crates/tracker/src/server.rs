//! What a tracking URI stands for.

use evalpipe_core::{Env, OptionError};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::credentials::{Credentials, DatabricksProfile};

const VARIABLE: &str = "MLFLOW_TRACKING_URI";
const EXAMPLE: &str = "http://127.0.0.1:5000";

pub(crate) struct Server {
    /// Names the server in messages and stored files. It holds no credentials.
    pub uri: String,
    /// What the REST paths follow.
    pub base: Url,
    pub kind: Kind,
    pub credentials: Credentials,
    /// The Databricks workspace, where a host has several.
    pub workspace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Mlflow,
    AzureMl,
    Databricks,
    GitLab,
}

impl Server {
    pub fn configured(setting: Option<&str>, env: &Env) -> Result<Option<Server>, OptionError> {
        let Some(uri) = setting.or(env.get(VARIABLE)).map(str::trim).filter(|uri| !uri.is_empty())
        else {
            return Ok(None);
        };
        let blame = |cause: String| match setting {
            Some(_) => OptionError::at("uri", format!("the tracking URI {cause}")),
            None => OptionError::general(format!("{VARIABLE} {cause}")),
        };
        if is_local_store(uri) {
            let cause = format!(
                "names a folder or database, not a server. Start `mlflow server` on it and give \
                 its address, such as {EXAMPLE}"
            );
            if setting.is_some() {
                return Err(blame(cause));
            }
            tracing::warn!(
                "{VARIABLE} {cause}. Until then, runs are kept in evalpipe's store only"
            );
            return Ok(None);
        }
        Server::parse(uri, env).map(Some).map_err(blame)
    }

    /// No error repeats the URI, which may hold a password.
    fn parse(uri: &str, env: &Env) -> Result<Server, String> {
        if let Some(profile) = databricks_profile(uri) {
            let DatabricksProfile { host, workspace, credentials } =
                DatabricksProfile::find(profile, env)?;

            let (base, _) = web_address(&host)?;
            return Ok(Server {
                uri: uri.to_owned(),
                base,
                kind: Kind::Databricks,
                credentials,
                workspace,
            });
        }
        if let Some(rest) = uri.strip_prefix("azureml://") {
            let (given, _) = web_address(&format!("https://{rest}"))?;
            if !given.path().starts_with("/mlflow/v") {
                return Err("is not a workspace's. `az ml workspace show --query \
                            mlflow_tracking_uri` prints the right one"
                    .into());
            }
            let mut base = given.clone();
            base.set_path(&given.path().replacen("/mlflow/v1.0/", "/mlflow/v2.0/", 1));
            let uri = plain(&given).replacen("https", "azureml", 1);
            let credentials = Credentials::for_azure(env)?;
            return Ok(Server { uri, base, kind: Kind::AzureMl, credentials, workspace: None });
        }
        if uri.starts_with("arn:") {
            return Err("names a SageMaker server, whose request signing is not supported".into());
        }
        let (base, login) = web_address(uri)?;
        // A stored URI has lost its login, which the variable may still have.
        let login = login.or_else(|| {
            let (other, login) = web_address(env.get(VARIABLE)?).ok()?;
            login.filter(|_| plain(&other) == plain(&base))
        });
        let is_gitlab = base.path().contains("/api/v4/projects/");
        let kind = if is_gitlab { Kind::GitLab } else { Kind::Mlflow };
        let credentials = Credentials::for_mlflow(login, env)?;
        Ok(Server { uri: plain(&base).to_owned(), base, kind, credentials, workspace: None })
    }

    /// The address of `path`, which may hold slashes, under the base.
    pub fn url(&self, path: &str) -> Url {
        under(&self.base, path)
    }

    /// Where a person sees the run.
    pub fn run_page(&self, experiment_id: &str, run_id: &str) -> String {
        let base = plain(&self.base);
        match self.kind {
            Kind::Mlflow => format!("{base}/#/experiments/{experiment_id}/runs/{run_id}"),
            Kind::Databricks => format!("{base}/ml/experiments/{experiment_id}/runs/{run_id}"),
            Kind::AzureMl => {
                format!("https://ml.azure.com/runs/{run_id}?wsid=/{}", self.azure_workspace())
            }
            // GitLab's page is under the project's path, which the URI does not tell.
            Kind::GitLab => format!("{base}/api/2.0/mlflow/runs/get?run_id={run_id}"),
        }
    }

    /// `subscriptions/S/resourceGroups/G/providers/P/workspaces/N`.
    pub fn azure_workspace(&self) -> &str {
        self.base.path().trim_matches('/').splitn(3, '/').nth(2).unwrap_or_default()
    }
}

/// `base` with more path, each part of which is escaped.
pub(crate) fn under(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/').filter(|part| !part.is_empty()));
    }
    url
}

pub(crate) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn plain(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

fn databricks_profile(uri: &str) -> Option<Option<&str>> {
    match uri {
        "databricks" => Some(None),
        _ => uri.strip_prefix("databricks://").map(|profile| Some(profile.trim_end_matches('/'))),
    }
}

/// Whether the Python client would write to a folder or database itself.
fn is_local_store(uri: &str) -> bool {
    const SCHEMES: [&str; 5] = ["file", "sqlite", "postgresql", "mysql", "mssql"];
    match uri.split_once(':') {
        // One letter is a Windows drive.
        Some((scheme, _)) => {
            let family = scheme.split('+').next().unwrap_or(scheme).to_ascii_lowercase();
            scheme.len() == 1 || scheme.contains('/') || SCHEMES.contains(&family.as_str())
        }
        None => uri != "databricks",
    }
}

/// The address without its login, query and fragment, and the login.
fn web_address(uri: &str) -> Result<(Url, Option<(String, String)>), String> {
    let parsed = Url::parse(uri).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // An unescaped `/`, `?` or `#` in a password would make the rest of it look like a path.
    let is_sound = |url: &Url| !url.username().is_empty() || !uri.contains('@');
    let mut url = parsed.filter(is_sound).ok_or_else(|| {
        format!(
            "is not an address such as {EXAMPLE}, azureml://... or databricks. Special characters \
             in a password must be percent-encoded"
        )
    })?;
    let login = (!url.username().is_empty())
        .then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default())));
    // These fail only for a URL without a host.
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.set_fragment(None);
    Ok((url, login))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_variable(uri: &str) -> Result<Option<Server>, OptionError> {
        let pairs = [(VARIABLE, uri), ("MLFLOW_TRACKING_TOKEN", "token")];
        Server::configured(None, &Env::new(pairs.map(|(name, value)| (name.into(), value.into()))))
    }

    #[test]
    fn a_uri_keeps_its_path_and_loses_its_login() {
        let server = from_variable("HTTP://me:p%40ss@Host:5000/ml/#/experiments/1");
        let server = server.unwrap().unwrap();
        assert_eq!(server.uri, "http://host:5000/ml");
        assert_eq!(server.url("api/a b").as_str(), "http://host:5000/ml/api/a%20b");
    }

    #[test]
    fn a_local_store_is_no_server_and_an_error_only_in_the_pipeline() {
        for uri in ["file:///x", "sqlite:///m.db", "./mlruns", "mlruns", r"C:\runs", "mysql+x://h"]
        {
            assert!(from_variable(uri).unwrap().is_none(), "{uri}");
            assert!(Server::configured(Some(uri), &Env::default()).is_err(), "{uri}");
        }
    }

    #[test]
    fn a_malformed_uri_is_refused_without_being_repeated() {
        for uri in ["localhost:5000", "http://me:12/hunter2@host", "ftp://me:hunter2@host"] {
            let error = from_variable(uri).err().unwrap();
            assert!(error.message.contains(VARIABLE) && !error.message.contains("hunter2"));
        }
    }

    #[test]
    fn an_azure_uri_becomes_the_second_version_of_the_api() {
        let server = from_variable("azureml://eu.api.azureml.ms/mlflow/v1.0/subscriptions/s?");
        let server = server.unwrap().unwrap();
        assert_eq!(server.base.as_str(), "https://eu.api.azureml.ms/mlflow/v2.0/subscriptions/s");
        assert_eq!(server.azure_workspace(), "subscriptions/s");
    }
}
