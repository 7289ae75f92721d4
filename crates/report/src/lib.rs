//! Results for people and CI servers. `view` decides what is shown, and the other modules only lay it out.

pub mod html;
mod junit;
mod markdown;
mod report;
pub mod terminal;
pub mod view;

pub use junit::junit;
pub use markdown::markdown;
pub use report::Report;
