//! Environment variables, passed around as a value so that `.env` never changes the process.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use crate::Secrets;

#[derive(Clone, Default)]
pub struct Env {
    variables: BTreeMap<String, String>,
    /// Those in the variables, and any that are added later. Clones share them.
    pub secrets: Secrets,
}

impl Env {
    /// Later pairs win over earlier ones.
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let env = Env { variables: pairs.into_iter().collect(), secrets: Secrets::default() };
        for (name, value) in env.iter() {
            env.secrets.learn(name, value);
        }
        if let Some((user, password)) =
            env.get("MLFLOW_TRACKING_USERNAME").zip(env.get("MLFLOW_TRACKING_PASSWORD"))
        {
            env.secrets.add_login(user, password);
        }
        env
    }

    /// The variable's value. An empty one counts as unset, as in `${VAR:-default}`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.secrets.learn(name, value);
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Treats a variable as a secret whatever its name, as `api_key_env` asks.
    pub fn mark_secret(&self, name: &str) {
        if let Some(value) = self.get(name) {
            self.secrets.add(name, value);
        }
    }

    /// Short for [`Secrets::redact`].
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets.redact(text)
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.variables.keys()).finish()
    }
}
