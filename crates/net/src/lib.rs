//! What every part that talks to a server shares: the HTTP client, one retry policy, cloud
//! sign-in and object storage.

mod http;
mod ini;
mod listen;
mod machine;
pub mod objects;
mod retry;
mod sign_in;

pub use http::{http_client_builder, http_client_builder_for, is_loopback, root_cause};
pub use ini::ini_section;
pub use listen::token_for;
pub use retry::{Retry, RetryPolicy, parse_duration, retry_after};
pub use sign_in::{AwsSigner, SignIn, Token, aws_region, google_project};
