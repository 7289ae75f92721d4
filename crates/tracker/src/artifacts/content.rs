//! What is uploaded.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use evalpipe_store::Error as StoreError;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Body, RequestBuilder};
use tokio::io::AsyncReadExt;

use crate::Result;
use crate::client::{Call, Client};

const PIECE: usize = 256 << 10;

pub(crate) enum Content {
    File { path: PathBuf, size: u64 },
    Bytes(Vec<u8>),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Content::File { size, .. } => *size,
            Content::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Sends all of it as the call's body.
    pub(super) async fn send(&self, client: &Client, call: Call<'_>) -> Result<()> {
        let plain = (CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        self.send_part(client, call, &HeaderMap::from_iter([plain]), 0..self.size()).await
    }

    pub(super) async fn send_part(
        &self,
        client: &Client,
        call: Call<'_>,
        headers: &HeaderMap,
        part: Range<u64>,
    ) -> Result<()> {
        let bytes = part.end - part.start;
        let fill = |request: RequestBuilder| {
            let request = request.headers(headers.clone()).header(CONTENT_LENGTH, bytes);
            Ok(request.body(self.body(part.clone())?))
        };
        Ok(client.perform(Call { fill: &fill, bytes, ..call }).await?)
    }

    /// A file is read as it is sent.
    fn body(&self, part: Range<u64>) -> Result<Body> {
        let path = match self {
            Content::File { path, .. } => path,
            Content::Bytes(bytes) => {
                return Ok(bytes[part.start as usize..part.end as usize].to_vec().into());
            }
        };
        let mut file = File::open(path).map_err(StoreError::reading(path))?;
        file.seek(SeekFrom::Start(part.start)).map_err(StoreError::reading(path))?;
        let reader = tokio::fs::File::from_std(file).take(part.end - part.start);
        Ok(Body::wrap_stream(futures::stream::try_unfold(reader, |mut reader| async {
            let mut piece = Vec::with_capacity(PIECE);
            let read = reader.read_buf(&mut piece).await?;
            Ok::<_, std::io::Error>((read > 0).then_some((piece, reader)))
        })))
    }
}
