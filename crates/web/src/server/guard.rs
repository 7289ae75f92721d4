//! Who may ask: the user's own pages and programs, and no other site.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use evalpipe_core::{Env, Result};
use percent_encoding::percent_decode_str;
use serde_json::json;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
         img-src 'self' data:; media-src 'self' data:; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    /// Hashes compare in constant time.
    token: Option<blake3::Hash>,
}

impl Guard {
    pub fn new(address: SocketAddr, env: &Env) -> Result<Guard> {
        let token = evalpipe_net::token_for(address, env)?;
        Ok(Guard { token: token.map(|token| blake3::hash(token.as_bytes())) })
    }

    /// The answer to a request that goes no further.
    fn intercept(&self, request: &Request) -> Option<Response> {
        let text =
            |name: &str| request.headers().get(name).map(|header| header.to_str().unwrap_or("?"));
        let refuse =
            |status: StatusCode, cause: &str| match request.uri().path().starts_with("/api/") {
                true => Some((status, Json(json!({"error": cause}))).into_response()),
                false => Some((status, format!("{cause}\n")).into_response()),
            };
        let host = text("host").unwrap_or_default();
        // A site can point its own name at this machine, but it cannot know the token.
        if self.token.is_none() && !is_loopback(host) {
            return refuse(StatusCode::FORBIDDEN, "Use the address that `evalpipe serve` printed.");
        }
        let is_foreign = text("origin").is_some_and(|origin| {
            origin.split_once("://").is_none_or(|(_, origin_host)| origin_host != host)
        }) || matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
        let is_followed_link = request.method() == Method::GET
            && text("sec-fetch-dest") == Some("document")
            && !request.uri().path().ends_with("/export");
        if is_foreign && !is_followed_link {
            return refuse(StatusCode::FORBIDDEN, "Another site may not use this server.");
        }

        let token = self.token?;
        let is_token = |given: &str| blake3::hash(given.trim().as_bytes()) == token;
        let mut cookies = text("cookie")
            .unwrap_or_default()
            .split(';')
            .filter_map(|cookie| cookie.trim().split_once('='));
        // Browsers share cookies among the ports of a host, so each token has a name of its own.
        let cookie_name = format!("evalpipe-{}", &blake3::hash(token.as_bytes()).to_hex()[..8]);
        let has_cookie = cookies.any(|(name, cookie)| {
            name == cookie_name && blake3::Hash::from_hex(cookie).is_ok_and(|hash| hash == token)
        });
        if let Some(page) = without_token(request.uri(), is_token) {
            // The token leaves the address bar at once.
            let secure = if text("x-forwarded-proto") == Some("https") { "; Secure" } else { "" };
            let cookie = format!("{cookie_name}={token}; HttpOnly; SameSite=Lax; Path=/{secure}");
            return Some(([(header::SET_COOKIE, cookie)], Redirect::to(&page)).into_response());
        }
        let credentials = text("authorization").and_then(|header| header.split_once(' '));
        if has_cookie
            || credentials.is_some_and(|(scheme, given)| {
                scheme.eq_ignore_ascii_case("bearer") && is_token(given)
            })
        {
            return None;
        }
        refuse(
            StatusCode::UNAUTHORIZED,
            "Add ?token=TOKEN to this address once, or send `Authorization: Bearer TOKEN`.",
        )
    }
}

/// The address without its `token`, if that is the right one as it was pasted or as a form encodes it.
fn without_token(uri: &Uri, is_token: impl Fn(&str) -> bool) -> Option<String> {
    let is_right = |given: &str| {
        let decodes_to_token = |text: &str| is_token(&percent_decode_str(text).decode_utf8_lossy());
        is_token(given) || decodes_to_token(given) || decodes_to_token(&given.replace('+', " "))
    };
    let mut pairs = Vec::from_iter(uri.query()?.split('&'));
    let place = pairs.iter().position(|pair| pair.starts_with("token="))?;
    // A pasted token may hold `&` itself.
    let end = [place + 1, pairs.len()]
        .into_iter()
        .find(|&end| is_right(&pairs[place..end].join("&")["token=".len()..]))?;
    pairs.drain(place..end);
    // Two slashes would name another site.
    let path = uri.path().trim_start_matches(['/', '\\']);
    Some(if pairs.is_empty() { format!("/{path}") } else { format!("/{path}?{}", pairs.join("&")) })
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.intercept(&request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any port will do, since a tunnel changes it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
