//! Who the tracking server is told we are, from the places that its own clients read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use evalpipe_core::Env;
use evalpipe_net::{Token, ini_section};
use reqwest::Url;

use crate::{Error, Result};

const AZURE_SCOPE: &str = "https://management.azure.com/.default";

pub(crate) enum Credentials {
    None,
    Basic {
        user: String,
        password: String,
    },
    Bearer(String),
    /// From a sign-in to Entra or Databricks.
    Renewed(Box<Token>),
}

pub(crate) struct DatabricksProfile {
    /// With its scheme.
    pub host: String,
    /// Chooses among the workspaces that share a host.
    pub workspace: Option<String>,
    pub credentials: Credentials,
}

impl Credentials {
    pub fn for_mlflow(login: Option<(String, String)>, env: &Env) -> Result<Credentials, String> {
        let saved = saved_section(in_home(env, ".mlflow/credentials").as_deref(), "mlflow")?;
        let find = |name: &str| {
            env.get(name).map(str::to_owned).or_else(|| saved.get(&name.to_lowercase()).cloned())
        };
        let login = login
            .or_else(|| find("MLFLOW_TRACKING_USERNAME").zip(find("MLFLOW_TRACKING_PASSWORD")));
        Ok(match (login, env.get("MLFLOW_TRACKING_TOKEN")) {
            (Some((user, password)), _) => Credentials::Basic { user, password },
            (None, Some(token)) => Credentials::Bearer(token.trim().to_owned()),
            (None, None) => Credentials::None,
        })
    }

    pub fn for_azure(env: &Env) -> Result<Credentials, String> {
        if let Some(token) = env.get("MLFLOW_TRACKING_TOKEN") {
            return Ok(Credentials::Bearer(token.trim().to_owned()));
        }
        let token = Token::entra(env, AZURE_SCOPE).ok_or(
            "names Azure ML, but `az` is not installed. Install it and run `az login`, or set \
             AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or MLFLOW_TRACKING_TOKEN",
        )?;
        Ok(Credentials::Renewed(Box::new(token)))
    }

    /// The value of the `Authorization` header.
    pub async fn header(&self) -> Result<Option<String>> {
        Ok(match self {
            Credentials::None => None,
            Credentials::Basic { user, password } => {
                Some(format!("Basic {}", basic(user, password)))
            }
            Credentials::Bearer(token) => Some(format!("Bearer {token}")),
            Credentials::Renewed(token) => {
                let refused = |cause| Error::Refused(format!("{cause}. {}", token.remedy()));
                Some(format!("Bearer {}", token.get().await.map_err(refused)?))
            }
        })
    }

    /// What a server's message must not repeat.
    pub fn secrets(&self) -> Vec<String> {
        let secrets = match self {
            Credentials::None => Vec::new(),
            Credentials::Basic { user, password } => vec![basic(user, password), password.clone()],
            Credentials::Bearer(token) => vec![token.clone()],
            Credentials::Renewed(_) => Vec::new(),
        };
        // A shorter one would blank out parts of ordinary words.
        secrets.into_iter().filter(|secret| secret.len() > 3).collect()
    }

    /// What to do when the server refuses them.
    pub fn remedy(&self) -> &'static str {
        match self {
            Credentials::None => {
                "No credentials were sent: set MLFLOW_TRACKING_USERNAME and \
                 MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
            }
            Credentials::Basic { .. } => "Check the user name and password, and their permissions",
            Credentials::Bearer(_) => "Check that the token is right, current and has permission",
            Credentials::Renewed(token) => token.remedy(),
        }
    }
}

impl DatabricksProfile {
    pub fn find(profile: Option<&str>, env: &Env) -> Result<DatabricksProfile, String> {
        let file = env.get("DATABRICKS_CONFIG_FILE").map(PathBuf::from);
        let file = file.or_else(|| in_home(env, ".databrickscfg"));
        let name = profile.or(env.get("DATABRICKS_CONFIG_PROFILE")).unwrap_or("DEFAULT");
        // A host and its token come from one place, so that neither meets another's.
        let is_in_variables = profile.is_none() && env.get("DATABRICKS_HOST").is_some();
        let values = if is_in_variables {
            let entry = |(key, value): (&str, &str)| {
                Some((key.strip_prefix("DATABRICKS_")?.to_lowercase(), value.trim().to_owned()))
            };
            env.iter().filter_map(entry).collect()
        } else {
            saved_section(file.as_deref(), name)?
        };
        let value = |key: &str| values.get(key).filter(|value| !value.is_empty()).cloned();
        let missing = || {
            format!(
                "names Databricks, but there is no host with a token. Set DATABRICKS_HOST with \
                 DATABRICKS_TOKEN, or with DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET; or run \
                 `databricks auth login`, or give `host` and `token` under [{name}] in ~/.databrickscfg"
            )
        };
        let host = value("host").ok_or_else(missing)?;
        let host = if host.contains("://") { host } else { format!("https://{host}") };
        let url = Url::parse(&host).map_err(|_| "names a Databricks host that is no address")?;
        let origin = url.origin().ascii_serialization();
        let basic = || {
            let (user, password) = value("username").zip(value("password"))?;
            Some(Credentials::Basic { user, password })
        };
        let oauth = || {
            let token = match value("client_id").zip(value("client_secret")) {
                Some(login) => Token::databricks_principal(&origin, login, env),
                None => Token::databricks_user(&origin, (!is_in_variables).then_some(name), env)?,
            };
            Some(Credentials::Renewed(Box::new(token)))
        };
        let credentials = value("token")
            .map(Credentials::Bearer)
            .or_else(basic)
            .or_else(oauth)
            .ok_or_else(missing)?;
        // An address that was copied from the browser names the workspace in its query.
        let pasted = url.query_pairs().find(|(key, _)| key == "w" || key == "o");
        let workspace = value("workspace_id").or(pasted.map(|(_, id)| id.into_owned()));
        Ok(DatabricksProfile { host, workspace, credentials })
    }
}

fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

fn in_home(env: &Env, name: &str) -> Option<PathBuf> {
    env.get("HOME").or(env.get("USERPROFILE")).map(|home| Path::new(home).join(name))
}

/// One section of an INI file, with keys in lower case. It is empty if there is no such file.
fn saved_section(path: Option<&Path>, wanted: &str) -> Result<BTreeMap<String, String>, String> {
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(BTreeMap::new()) };
    let text = evalpipe_ingest::read_text(path)
        .map_err(|error| format!("needs credentials from a file that cannot be read: {error}"))?;
    Ok(ini_section(&text, wanted))
}
