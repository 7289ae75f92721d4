//! The parts of an object's URL.

use super::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cloud {
    Aws,
    Azure,
    Google,
}

#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub cloud: Cloud,
    /// On Azure, the container.
    pub bucket: String,
    /// On Azure, `ACCOUNT.blob.core.windows.net` or the like, if the URL gives it.
    pub host: Option<String>,
    root: String,
    key: String,
}

pub fn is_object_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| cloud(scheme).is_some())
}

fn cloud(scheme: &str) -> Option<Cloud> {
    match scheme.to_ascii_lowercase().as_str() {
        "s3" | "s3a" => Some(Cloud::Aws),
        "az" | "azure" | "abfs" | "abfss" | "wasbs" => Some(Cloud::Azure),
        "gs" => Some(Cloud::Google),
        _ => None,
    }
}

impl Address {
    /// As in the clouds' own tools, `%`, `?` and `#` are ordinary characters of a key.
    pub fn parse(url: &str) -> Result<Address> {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.$".contains(c))
        };
        let parse = || {
            let (scheme, rest) = url.split_once("://")?;
            let cloud = cloud(scheme)?;
            let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
            let (bucket, host) = match authority.split_once('@') {
                Some((bucket, host)) if cloud == Cloud::Azure => (bucket, Some(host)),
                _ => (authority, None),
            };
            (is_name(bucket) && host.is_none_or(is_name)).then(|| Address {
                cloud,
                bucket: bucket.to_owned(),
                host: host.map(str::to_owned),
                root: format!("{scheme}://{authority}"),
                key: key.trim_matches('/').to_owned(),
            })
        };
        // The URL is not repeated, since what is wrong with it may be a key inside it.
        parse().ok_or_else(|| {
            Error::Refused(
                "an object's URL is s3://BUCKET/KEY, gs://BUCKET/KEY or az://CONTAINER/KEY, with \
                 credentials in the environment"
                    .into(),
            )
        })
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.key).trim_matches('/').to_owned()
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}/{}", self.root, self.key(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_as_written() {
        let address = Address::parse("S3://bucket/a b/50%#1/").unwrap();
        assert_eq!((address.cloud, address.bucket.as_str()), (Cloud::Aws, "bucket"));
        assert_eq!([address.key(""), address.key("f")], ["a b/50%#1", "a b/50%#1/f"]);
        assert_eq!(Address::parse("gs://bucket").unwrap().key("f"), "f");
    }

    #[test]
    fn an_azure_url_may_name_its_account() {
        let address = Address::parse("wasbs://box@team.blob.core.windows.net/x").unwrap();
        assert_eq!(address.bucket, "box");
        assert_eq!(address.host.as_deref(), Some("team.blob.core.windows.net"));
    }

    #[test]
    fn credentials_in_a_url_are_refused_and_not_repeated() {
        let error = Address::parse("s3://id:hunter2@bucket/x").unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
