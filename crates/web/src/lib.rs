//! The HTML report and the web UI, on shared templates. `docs/web.md` describes the pages.
//!
//! [`view`] turns runs into what templates show, [`report`] puts that in one file, and [`Server`]
//! serves it. Users' text reaches a page only through a template's escaping.

mod report;
mod server;
mod templates;
mod view;

pub use report::report;
pub use server::Server;
