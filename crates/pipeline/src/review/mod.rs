//! Human review: which rows to ask people about, and getting their labels to the tracking server.

mod queue;
mod send;

pub use self::queue::QueueOptions;
pub use self::send::SentLabels;
