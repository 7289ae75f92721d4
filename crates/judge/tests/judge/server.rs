//! A scripted model on loopback, and a judge that asks it.

use std::sync::{Arc, Mutex};

use evalpipe_core::{Env, Outcome, Row, Usage};
use evalpipe_judge::{Judge, JudgeSpec};
use evalpipe_llm::{Budget, Clients, MemoryCache, Meter, ModelSettings};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

type Script = dyn Fn(&Json, usize) -> Json + Send + Sync;

pub struct Server {
    url: String,
    requests: Arc<Mutex<Vec<Json>>>,
    pub cache: Arc<MemoryCache>,
}

/// A whole reply with this text.
pub fn says(text: impl ToString) -> Json {
    ends(text, "stop")
}

pub fn ends(text: impl ToString, finish: &str) -> Json {
    let message = json!({"role": "assistant", "content": text.to_string()});
    json!({"model": "m", "choices": [{"finish_reason": finish, "message": message}]})
}

/// The text of a request's last message.
pub fn last_text(request: &Json) -> &str {
    request["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap()
}

impl Server {
    /// The script gets each request and its number, from 0. A body with an `error` is sent as 400.
    pub async fn start(script: impl Fn(&Json, usize) -> Json + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (requests, script) = (Arc::<Mutex<Vec<Json>>>::default(), Arc::new(script));
        let log = requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, script.clone(), log.clone()));
            }
        });
        Server { url, requests, cache: Arc::default() }
    }

    pub fn requests(&self) -> Vec<Json> {
        self.requests.lock().unwrap().clone()
    }

    /// Each name in the spec is served as the model of that name.
    pub fn bind(&self, key: &str, spec: &JudgeSpec) -> Arc<Judge> {
        let clients =
            Clients::new(Env::default(), Budget::default(), self.cache.clone(), Usage::default());
        let model = |name: Option<&str>| {
            let model = Some(name.unwrap_or("m").to_owned());
            let settings =
                ModelSettings { model, base_url: Some(self.url.clone()), ..Default::default() };
            clients.model(&settings).unwrap()
        };
        Arc::new(spec.bind(key, spec.model_names().into_iter().map(model).collect()))
    }

    pub async fn score(&self, spec: &JudgeSpec, row: Json) -> Outcome {
        score(self.bind("key", spec), row).await
    }
}

/// Scores on a task of its own, as the runner does.
pub async fn score(judge: Arc<Judge>, row: Json) -> Outcome {
    let row = Row::from_object(row.as_object().unwrap());
    tokio::spawn(async move { judge.score(&row, &Meter::default()).await }).await.unwrap().unwrap()
}

async fn serve(stream: TcpStream, script: Arc<Script>, log: Arc<Mutex<Vec<Json>>>) {
    let mut stream = BufReader::new(stream);
    let (mut line, mut length) = (String::new(), 0);
    while stream.read_line(&mut line).await.is_ok_and(|read| read > 0) {
        let header = std::mem::take(&mut line).to_lowercase();
        if let Some(value) = header.strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        }
        if header != "\r\n" {
            continue;
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await.unwrap();
        let request: Json = serde_json::from_slice(&body).unwrap();
        let reply = {
            let mut log = log.lock().unwrap();
            log.push(request.clone());
            script(&request, log.len() - 1)
        };
        let status = if reply["error"].is_null() { 200 } else { 400 };
        let body = reply.to_string();
        let response =
            format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes()).await.unwrap();
    }
}
