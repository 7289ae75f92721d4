//! The HTTP client's shared settings.

use std::error::Error;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};

/// A builder with TLS set up, which follows redirects only within one origin, so that no header
/// carries a key to another host. Building reads the system's root certificates: do it lazily.
pub fn http_client_builder() -> ClientBuilder {
    install_tls();
    let same_origin = Policy::custom(|attempt| {
        let earlier = attempt.previous();
        let stays = earlier.first().is_some_and(|first| first.origin() == attempt.url().origin());
        if stays && earlier.len() <= 5 { attempt.follow() } else { attempt.stop() }
    });
    Client::builder()
        .user_agent(concat!("evalpipe/", env!("CARGO_PKG_VERSION")))
        .redirect(same_origin)
        .referer(false)
        .connect_timeout(Duration::from_secs(5))
}

/// The same for a client that talks to `url` alone. A proxy could not reach this machine's loopback.
pub fn http_client_builder_for(url: &str) -> ClientBuilder {
    let is_here = Url::parse(url).is_ok_and(|url| is_loopback(&url));
    if is_here { http_client_builder().no_proxy() } else { http_client_builder() }
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The innermost cause, which says more than "error sending request" and holds no URL.
pub fn root_cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |&error| error.source()).last();
    innermost.map_or_else(|| "the connection failed".to_owned(), ToString::to_string)
}

pub(crate) fn install_tls() {
    // ring is deprecated only for lacking post-quantum key exchange. An error means that a
    // provider is installed already.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
