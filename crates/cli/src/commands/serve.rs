use std::net::IpAddr;

use clap::Args;
use evalpipe_core::{Progress, Result};
use serde_json::json;

use super::Server;
use crate::terminal::print;

#[derive(Args)]
pub struct Serve {
    /// The address to listen on. Any but loopback needs a token in EVALPIPE_TOKEN
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 7878)]
    port: u16,
    /// Print the address as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

pub(super) fn address(text: &str) -> Result<IpAddr, &'static str> {
    let text = if text == "localhost" { "127.0.0.1" } else { text };
    text.parse().map_err(|_| "expected an IP address, such as 127.0.0.1")
}

impl Serve {
    pub async fn run(self, progress: &Progress) -> Result<()> {
        let address = (self.host, self.port).into();
        let server = evalpipe_web::Server::bind(self.server.project()?, address).await?;
        let url = server.url();
        let line =
            if self.json { json!({"url": url}).to_string() } else { format!("Serving {url}") };
        print(&(line + "\n"))?;
        server.run(progress).await
    }
}
