//! How a long job tells its caller about progress, and is asked to stop.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A new stage of work, with its number of steps if known.
    Stage { name: String, total: Option<u64> },
    /// So many steps of the stage are done in all.
    Progress(u64),
    /// The last stage has ended.
    Done,
}

/// The line between a long job and its caller.
#[derive(Clone)]
pub struct Progress {
    listener: Arc<dyn Fn(Event) + Send + Sync>,
    /// Cancel it to end the job at the next safe point.
    pub stop: CancellationToken,
}

impl Default for Progress {
    fn default() -> Self {
        Progress::new(drop)
    }
}

impl Progress {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Progress { listener: Arc::new(listener), stop: CancellationToken::new() }
    }

    pub fn stage(&self, name: &str, total: Option<usize>) {
        (self.listener)(Event::Stage {
            name: name.to_owned(),
            total: total.map(|total| total as u64),
        });
    }

    pub fn advance(&self, done: usize) {
        (self.listener)(Event::Progress(done as u64));
    }

    pub fn done(&self) {
        (self.listener)(Event::Done);
    }

    pub fn check(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::Stopped(None)) } else { Ok(()) }
    }

    /// Runs a step that is safe to abandon, unless a stop comes first.
    pub async fn unless_stopped<T>(&self, step: impl Future<Output = T>) -> Result<T> {
        self.stop.run_until_cancelled(step).await.ok_or(Error::Stopped(None))
    }
}
