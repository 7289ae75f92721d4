//! Receiving spans over OTLP/HTTP: for the rows of a run, and from an application in production.

mod backlog;
mod live;
mod rows;
mod server;

pub use backlog::Backlog;
pub use live::LiveCollector;
pub use rows::{Delivery, RowCollector, Ticket, usual_port};
