//! Who may reach a server of ours.

use std::net::SocketAddr;

use evalpipe_core::{Env, Error, Result};

const VARIABLE: &str = "EVALPIPE_TOKEN";
const SHORTEST_TOKEN: usize = 16;

/// The token that clients must send. Only a server on loopback may go without.
pub fn token_for(address: SocketAddr, env: &Env) -> Result<Option<&str>> {
    match env.get(VARIABLE).map(str::trim) {
        Some(token) if token.len() < SHORTEST_TOKEN => {
            Err(Error::Input(format!("{VARIABLE} needs at least {SHORTEST_TOKEN} characters")))
        }
        None if !address.ip().is_loopback() => Err(Error::Input(format!(
            "others could reach {}, so it needs a token. Set {VARIABLE} to a long random text",
            address.ip()
        ))),
        token => Ok(token),
    }
}
