//! The OTLP/HTTP endpoint.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use evalpipe_traces::{Encoding, Export};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// The specification's advice, which holds after decompression too.
const LARGEST_BODY: usize = 64 << 20;
const BODIES_AT_ONCE: usize = 8;

/// Where the spans go.
pub(crate) trait Sink: Send + Sync + 'static {
    /// `path` is what the address has before `/v1/`, and `bytes` the size of the export.
    /// Gives false if there is no room for it now.
    fn accept(&self, path: &str, export: Export, bytes: usize) -> bool;
}

/// It listens until it is dropped.
pub(crate) struct Server {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<io::Result<()>>,
}

struct Shared {
    sink: Arc<dyn Sink>,
    /// Hashes compare in constant time.
    token: Option<blake3::Hash>,
    bodies: Semaphore,
}

type Refusal = (StatusCode, String);

impl Server {
    pub async fn bind(
        address: SocketAddr,
        token: Option<&str>,
        sink: Arc<dyn Sink>,
    ) -> io::Result<Server> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let token = token.map(|token| blake3::hash(token.as_bytes()));
        let shared = Arc::new(Shared { sink, token, bodies: Semaphore::new(BODIES_AT_ONCE) });
        let serving = axum::serve(listener, Router::new().fallback(answer).with_state(shared));
        Ok(Server { address, _task: AbortOnDropHandle::new(tokio::spawn(serving.into_future())) })
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let is_json = text(request.headers(), header::CONTENT_TYPE).starts_with("application/json");
    let (status, message) =
        receive(shared, request).await.err().unwrap_or((StatusCode::OK, String::new()));
    // A failure's body is a `google.rpc.Status`, whose message is field 2.
    let (content_type, body) = match (is_json, status.is_success()) {
        (true, true) => ("application/json", b"{}".to_vec()),
        (true, false) => {
            ("application/json", serde_json::json!({"message": message}).to_string().into_bytes())
        }
        (false, true) => ("application/x-protobuf", Vec::new()),
        (false, false) => {
            let message = &message.as_bytes()[..message.floor_char_boundary(127)];
            ("application/x-protobuf", [&[0x12, message.len() as u8], message].concat())
        }
    };
    (status, [(header::CONTENT_TYPE, content_type)], body).into_response()
}

async fn receive(shared: Arc<Shared>, request: Request) -> Result<(), Refusal> {
    let refuse = |status, message: &str| Err((status, message.to_owned()));
    let (parts, body) = request.into_parts();
    let given =
        text(&parts.headers, header::AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default();
    match shared.token {
        Some(token) if blake3::hash(given.trim().as_bytes()) != token => {
            return refuse(
                StatusCode::UNAUTHORIZED,
                "send the header `Authorization: Bearer TOKEN`",
            );
        }
        None if parts.headers.contains_key(header::ORIGIN) => {
            return refuse(StatusCode::FORBIDDEN, "a web page may send spans only with a token");
        }
        _ => {}
    }
    let route = parts.uri.path().rsplit_once("/v1/").filter(|_| parts.method == Method::POST);
    let (path, is_logs) = match route {
        Some((path, signal @ ("traces" | "logs"))) => (path.to_owned(), signal == "logs"),
        Some((_, "metrics")) => return Ok(()),
        _ => return refuse(StatusCode::NOT_FOUND, "POST spans to /v1/traces"),
    };
    let encoding = match text(&parts.headers, header::CONTENT_TYPE).split(';').next() {
        Some("application/json") => Encoding::Json,
        Some("application/x-protobuf") => Encoding::Protobuf,
        _ => {
            return refuse(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send application/x-protobuf or application/json",
            );
        }
    };
    let compression = text(&parts.headers, header::CONTENT_ENCODING).to_owned();
    let _turn = shared.bodies.acquire().await;
    let body = to_bytes(body, LARGEST_BODY).await.map_err(|_| too_large())?;
    let sink = shared.sink.clone();
    let read = tokio::task::spawn_blocking(move || {
        let body = expanded(body.into(), &compression)?;
        let export = if is_logs { encoding.logs(&body) } else { encoding.traces(&body) };
        if !sink.accept(
            &path,
            export.map_err(|fault| (StatusCode::BAD_REQUEST, fault))?,
            body.len(),
        ) {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "there is no room for more traces now. Try again".to_owned(),
            ));
        }
        Ok(())
    });
    read.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

fn expanded(body: Vec<u8>, compression: &str) -> Result<Vec<u8>, Refusal> {
    let reader: Box<dyn Read> = match compression {
        "" | "identity" => return Ok(body),
        "gzip" => Box::new(flate2::read::MultiGzDecoder::new(&body[..])),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(&body[..])),
        _ => {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "compress with gzip, or not at all".to_owned(),
            ));
        }
    };
    let mut plain = Vec::new();
    let read = reader.take(LARGEST_BODY as u64 + 1).read_to_end(&mut plain);
    read.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    if plain.len() > LARGEST_BODY { Err(too_large()) } else { Ok(plain) }
}

fn too_large() -> Refusal {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("a request may hold up to {} MiB", LARGEST_BODY >> 20))
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
