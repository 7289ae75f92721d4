//! The web UI, on the report's views and templates. `docs/web.md` describes the pages.
//!
//! Users' text reaches a page only through a template's escaping.

mod server;
mod templates;

pub use server::Server;
