//! A loopback HTTP server that answers one request a connection, and can break off a reply.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Hang up after this many bytes of the body.
    pub cut: Option<usize>,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(header, _)| header.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

impl Reply {
    pub fn status(status: u16) -> Reply {
        Reply { status, ..Default::default() }
    }
}

impl Server {
    pub async fn start(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Server { url, requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut stream = BufReader::new(stream);
                let Some(request) = read(&mut stream).await else { continue };
                let bytes = spell(&answer(&request), request.method == "HEAD");
                requests.lock().unwrap().push(request);
                let _ = stream.write_all(&bytes).await;
            }
        });
        server
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

async fn read(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut lines = (&mut *stream).lines();
    let first = lines.next_line().await.ok()??;
    let mut parts = first.split(' ').map(str::to_owned);
    let mut request = Request { method: parts.next()?, path: parts.next()?, ..Default::default() };
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        request.headers.push((name.into(), value.into()));
    }
    request.body = vec![0; request.header("content-length").unwrap_or("0").parse().ok()?];
    stream.read_exact(&mut request.body).await.ok()?;
    Some(request)
}

fn spell(reply: &Reply, head_only: bool) -> Vec<u8> {
    let Reply { status, headers, body, cut } = reply;
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n"
    );
    let sent = if head_only { 0 } else { cut.unwrap_or(length).min(length) };
    [head.as_bytes(), &body[..sent]].concat()
}
