//! The headers that a model's requests carry.

use evalpipe_core::{Env, OptionError, is_secret_name};
use evalpipe_net::SignIn;
use evalpipe_providers::address::Address;
use evalpipe_providers::failure::{Cause, Failure};
use futures::FutureExt;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::{HaltKind, ModelSettings};

#[derive(Default)]
pub(crate) struct Access {
    headers: HeaderMap,
    sign_in: Option<SignIn>,
    /// The variable that the key came from.
    pub variable: Option<String>,
}

impl Access {
    pub fn new(
        settings: &ModelSettings,
        address: &Address,
        env: &Env,
    ) -> Result<Self, OptionError> {
        let api = settings.provider.api();
        let mut access = Access::default();
        env.secrets.learn("base_url", address.root.as_str());
        for (name, value) in address.root.query_pairs().filter(|(name, _)| name != "api-version") {
            env.secrets.add(&name, &value);
        }

        let key = |name: &str| env.get(name).map(str::trim).filter(|key| !key.is_empty());
        let usual = api.key_variables.iter().copied();
        let found = match settings.api_key_env.as_deref() {
            Some(name) => Some((name, key(name).ok_or_else(|| unset(name))?)),
            None => usual.filter(|_| address.trusted).find_map(|name| Some((name, key(name)?))),
        };
        let has_usual_key = found.is_some_and(|(name, _)| api.key_variables.contains(&name));
        for (name, value) in (api.headers)(settings.api_version.as_deref(), env, has_usual_key) {
            access.add("provider", name, &value)?;
        }
        let token = api.token_variable.filter(|_| address.trusted);
        let token = token.and_then(|name| Some(("authorization", (name, key(name)?))));
        let found = found.map(|found| (api.key_header, found)).or(token);
        if let Some((header, (variable, key))) = found {
            let scheme = if header == "authorization" { "Bearer " } else { "" };
            access.add("api_key_env", header, &format!("{scheme}{key}"))?;
            env.secrets.add(variable, key);
            access.variable = Some(variable.to_owned());
        }
        for (name, value) in &settings.headers {
            access.add(&format!("headers.{name}"), name, value)?;
            if is_secret_header(name) {
                env.secrets.add(name, value);
            }
        }

        if found.is_none() && !settings.headers.keys().any(|name| is_secret_header(name)) {
            if let Some(way) = api.sign_in.as_ref().filter(|_| address.trusted) {
                access.sign_in = (way.find)(&address.root, address.region.as_deref(), env)
                    .map_err(OptionError::general)?;
            }
            if access.sign_in.is_none() && address.official {
                let or_sign_in = api
                    .sign_in
                    .as_ref()
                    .map(|way| format!(", or {}", way.advice))
                    .unwrap_or_default();
                let variable = api.key_variables[0];
                return Err(OptionError::general(format!(
                    "no key for this model: set {variable}, or name another variable in `api_key_env`{or_sign_in}"
                )));
            }
        }
        Ok(access)
    }

    fn add(&mut self, option: &str, name: &str, value: &str) -> Result<(), OptionError> {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) = header.filter(|_| value.is_ascii()).ok_or_else(|| {
            let remedy = "look for a line break or a non-ASCII character";
            OptionError::at(
                option,
                format!("the `{name}` header cannot carry this value; {remedy}"),
            )
        })?;
        value.set_sensitive(is_secret_header(name.as_str()));
        self.headers.insert(name, value);
        Ok(())
    }

    /// AWS signs the address and the body too.
    pub async fn headers(&self, url: &Url, body: &[u8]) -> Result<HeaderMap, Failure> {
        let mut headers = self.headers.clone();
        if let Some(sign_in) = &self.sign_in {
            let refused = |message| Failure::new(Cause::Halt(HaltKind::Credentials), message);
            sign_in.authorize(url, body, &mut headers).boxed().await.map_err(refused)?;
        }
        Ok(headers)
    }

    /// What to do about refused credentials.
    pub fn remedy(&self) -> String {
        match (&self.variable, &self.sign_in) {
            (Some(variable), _) => format!("Check the key in {variable}"),
            (None, Some(sign_in)) => sign_in.remedy().into(),
            (None, None) => "Name the variable that holds its key in `api_key_env`".into(),
        }
    }
}

pub fn is_secret_header(name: &str) -> bool {
    name.to_ascii_lowercase().contains("auth") || is_secret_name(name)
}

fn unset(name: &str) -> OptionError {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    // Keys are long and hold digits. One that was pasted here must not be repeated.
    let may_be_key = name.len() >= 20 && name.chars().filter(char::is_ascii_digit).count() > 2;
    let message = if is_name && !may_be_key {
        format!("the variable {name} is not set; set it to the key, or put it in `.env`")
    } else {
        "`api_key_env` takes the name of a variable that is set, never the key itself".to_owned()
    };
    OptionError::at("api_key_env", message)
}
