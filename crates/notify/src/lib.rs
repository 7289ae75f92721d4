//! Announcing a regression, an outage or a recovery, once each.

mod notice;
mod shapes;
mod webhook;

pub use notice::{Board, Condition, Finding, Kind, Notice};
pub use webhook::Webhooks;
