//! Signing in to clouds with what their own tools read. Nothing is contacted before the first use.

mod aws;
mod databricks;
mod entra;
mod google;
mod renewal;
mod token;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};

pub use self::aws::{AwsSigner, aws_region};
pub use self::google::google_project;
pub use self::token::Token;

/// A way to prove who sends a request.
pub enum SignIn {
    Bearer(Token),
    Aws(AwsSigner),
}

impl SignIn {
    /// Adds the proof to the headers of a POST. An error says how to sign in.
    pub async fn authorize(
        &self,
        url: &Url,
        body: &[u8],
        headers: &mut HeaderMap,
    ) -> Result<(), String> {
        match self {
            SignIn::Bearer(token) => {
                let value = HeaderValue::try_from(format!("Bearer {}", token.get().await?));
                let mut value = value.map_err(|_| "the sign-in gave a malformed token")?;
                value.set_sensitive(true);
                headers.insert(AUTHORIZATION, value);
            }
            SignIn::Aws(signer) => headers.extend(signer.sign(url, body).await?),
        }
        Ok(())
    }

    /// What to do when a server refuses it.
    pub fn remedy(&self) -> &'static str {
        match self {
            SignIn::Bearer(token) => token.remedy(),
            SignIn::Aws(_) => "Check the AWS keys or profile, the region, and their permissions",
        }
    }
}
