//! Storage addresses that carry their own permission, as Azure ML and Databricks hand out.

use std::ops::Range;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Url};
use serde_json::Value as Json;

use super::Content;
use crate::client::{Call, Client};
use crate::{Error, Result};

/// Under the limit of every version of Azure's storage API.
const BLOCK: u64 = 32 << 20;

pub(super) struct Signed {
    url: Url,
    pub headers: HeaderMap,
    protocol: Protocol,
}

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    /// One PUT, as S3 and Google take.
    Plain,
    AzureBlob,
    AzureDataLake,
}

impl Signed {
    pub fn new(url: &Json, protocol: Protocol) -> Result<Signed> {
        let url = url.as_str().and_then(|url| Url::parse(url).ok());
        let url =
            url.ok_or_else(|| Error::Refused("the server gave no address for an artifact".into()))?;
        Ok(Signed { url, headers: HeaderMap::new(), protocol })
    }

    pub async fn upload(&self, client: &Client, content: &Content) -> Result<()> {
        let (headers, size) = (&self.headers, content.size());
        let nothing = Content::Bytes(Vec::new());
        match self.protocol {
            Protocol::Plain => {
                content.send_part(client, self.call(Method::PUT, &[]), headers, 0..size).await
            }
            Protocol::AzureBlob if size <= BLOCK => {
                let mut headers = headers.clone();
                headers.insert("x-ms-blob-type", HeaderValue::from_static("BlockBlob"));
                content.send_part(client, self.call(Method::PUT, &[]), &headers, 0..size).await
            }
            Protocol::AzureBlob => {
                let mut list = String::from(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>"#);
                for block in blocks(size) {
                    let id = BASE64_STANDARD.encode(format!("{:024}", block.start));
                    let call = self.call(Method::PUT, &[("comp", "block"), ("blockid", &id)]);
                    content.send_part(client, call, headers, block).await?;
                    list.extend(["<Latest>", &id, "</Latest>"]);
                }
                let list = Content::Bytes((list + "</BlockList>").into());
                let call = self.call(Method::PUT, &[("comp", "blocklist")]);
                list.send_part(client, call, headers, 0..list.size()).await
            }
            Protocol::AzureDataLake => {
                let create = self.call(Method::PUT, &[("resource", "file")]);
                nothing.send_part(client, create, headers, 0..0).await?;
                let patch = |action, position: u64| {
                    self.call(
                        Method::PATCH,
                        &[("action", action), ("position", &position.to_string())],
                    )
                };
                for block in blocks(size) {
                    content.send_part(client, patch("append", block.start), headers, block).await?;
                }
                nothing.send_part(client, patch("flush", size), headers, 0..0).await
            }
        }
    }

    pub async fn download(&self, client: &Client, to: &Path) -> Result<()> {
        let fill = |request: RequestBuilder| Ok(request.headers(self.headers.clone()));
        client.save(Call { fill: &fill, ..self.call(Method::GET, &[]) }, to).await
    }

    fn call(&self, method: Method, query: &[(&str, &str)]) -> Call<'static> {
        let mut url = self.url.clone();
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Call { is_signed: true, ..Call::new(method, url) }
    }
}

fn blocks(size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..size).step_by(BLOCK as usize).map(move |start| start..size.min(start + BLOCK))
}
