//! The tracking server and the webhooks, which may be down without stopping the monitor.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use evalpipe_core::Result;
use evalpipe_notify::Webhooks;
use evalpipe_tracker::{Series, Tracker};

use crate::checkpoint::Checkpoint;
use crate::track::send_windows;

/// After a failure, so that retries take little time from scoring.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct Outlets {
    /// The windows so far, as JSON Lines.
    pub history: PathBuf,
    pub tracking_error: Option<String>,
    tracker: Option<Tracker>,
    /// The experiment, and the run's name in it.
    names: (String, String),
    series: Option<Series>,
    webhooks: Webhooks,
    next_tracking: Instant,
    next_delivery: Instant,
}

impl Outlets {
    pub fn new(
        history: PathBuf,
        tracker: Option<Tracker>,
        names: (String, String),
        webhooks: Webhooks,
    ) -> Outlets {
        let (next_tracking, next_delivery) = (Instant::now(), Instant::now());
        Outlets {
            history,
            tracking_error: None,
            tracker,
            names,
            series: None,
            webhooks,
            next_tracking,
            next_delivery,
        }
    }

    /// Sends what is owed, and says whether the state has changed.
    pub async fn flush(&mut self, state: &mut Checkpoint) -> bool {
        let before = (state.tracked, state.board.waiting.len());
        if Instant::now() >= self.next_tracking {
            let error = self.track(state).await.err().map(|error| error.to_string());
            if let Some(error) = &error {
                self.next_tracking = Instant::now() + RETRY_AFTER;
                if self.tracking_error.is_none() {
                    tracing::warn!(
                        "windows are kept until the tracking server takes them: {error}"
                    );
                }
            }
            self.tracking_error = error;
        }
        let is_due = before.1 > 0 && Instant::now() >= self.next_delivery;
        if is_due {
            let url = state.tracking.as_ref().map(|tracking| tracking.url.clone());
            state.board.waiting.iter_mut().for_each(|(notice, _)| notice.url.clone_from(&url));
            self.webhooks.deliver(&mut state.board).await;
            if !state.board.waiting.is_empty() {
                self.next_delivery = Instant::now() + RETRY_AFTER;
            }
        }
        is_due || state.tracked != before.0
    }

    pub async fn close(&mut self) {
        if let Some(series) = self.series.take() {
            // At worst, the run goes on showing as running.
            let _ = series.close().await;
        }
    }

    async fn track(&mut self, state: &mut Checkpoint) -> Result<()> {
        let length = self.history.metadata().map_or(0, |about| about.len());
        if length < state.tracked {
            // The history was deleted to free space.
            state.tracked = 0;
        }
        let Some(tracker) = self.tracker.as_ref().filter(|_| length > state.tracked) else {
            return Ok(());
        };
        let series = match self.series.take() {
            Some(series) => series,
            None => tracker.open_series(&self.names.0, &self.names.1).await?,
        };
        let tracking = series.tracking();
        // Another server, or a run made in place of a deleted one, lacks the earlier windows.
        if state.tracking.replace(tracking.clone()).is_some_and(|old| old.run_id != tracking.run_id)
        {
            state.tracked = 0;
        }
        send_windows(&series, &self.history, &mut state.tracked).await?;
        self.series = Some(series);
        Ok(())
    }
}
