//! A loopback HTTP server whose answers each test scripts.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Debug)]
pub struct Seen {
    /// The method and the target, as in `POST /v1/messages`.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub text: String,
    pub json: Json,
    /// How many requests came before it.
    pub number: usize,
    pub at: Instant,
}

#[derive(Clone, Default)]
pub struct Answer {
    /// 0 closes the connection without a reply.
    pub status: u16,
    pub headers: String,
    pub body: String,
    pub delay: Duration,
}

impl Answer {
    pub fn header(mut self, name: &str, value: &str) -> Answer {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn after(self, millis: u64) -> Answer {
        Answer { delay: Duration::from_millis(millis), ..self }
    }
}

pub fn ok(body: impl ToString) -> Answer {
    Answer { status: 200, body: body.to_string(), ..Answer::default() }
}

pub fn error(status: u16, error: Json) -> Answer {
    Answer { status, ..ok(json!({"error": error})) }
}

pub fn completion(text: &str, finish: &str) -> Json {
    json!({
        "model": "m-2025",
        "choices": [{"finish_reason": finish, "message": {"role": "assistant", "content": text}}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    })
}

pub fn says(text: &str) -> Answer {
    ok(completion(text, "stop"))
}

type Script = Box<dyn FnMut(&Seen) -> Answer + Send>;

struct State {
    script: Mutex<Script>,
    seen: Mutex<Vec<Seen>>,
    in_flight: AtomicUsize,
    peak: AtomicUsize,
}

pub struct Server {
    pub url: String,
    state: Arc<State>,
}

impl Server {
    pub async fn start(script: impl FnMut(&Seen) -> Answer + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, in_flight, peak) = Default::default();
        let state = Arc::new(State { script: Mutex::new(Box::new(script)), seen, in_flight, peak });
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), shared.clone()));
            }
        });
        Server { url, state }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }

    pub fn peak_in_flight(&self) -> usize {
        self.state.peak.load(SeqCst)
    }
}

async fn serve(mut stream: BufReader<TcpStream>, state: Arc<State>) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
        }
        let pairs = head.lines().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> =
            pairs.map(|(name, value)| (name.into(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        let answer = {
            let mut log = state.seen.lock().unwrap();
            let seen = Seen {
                line: head.split_once(" HTTP/")?.0.to_owned(),
                headers,
                json: serde_json::from_slice(&body).unwrap_or_default(),
                text: String::from_utf8(body).unwrap(),
                number: log.len(),
                at: Instant::now(),
            };
            log.push(seen.clone());
            state.script.lock().unwrap()(&seen)
        };
        state.peak.fetch_max(state.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(answer.delay).await;
        state.in_flight.fetch_sub(1, SeqCst);
        let Answer { status: status @ 1.., headers, body, .. } = answer else { return None };
        let reply =
            format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len());
        stream.write_all(reply.as_bytes()).await.ok()?;
    }
}
