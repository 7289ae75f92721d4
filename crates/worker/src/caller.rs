//! Functions that live in the program that started this one, such as a notebook's.
//!
//! The two talk over the pipes that they already share, which no other process can open. The caller
//! sends an [`Order`], then replies as any worker does; each request also names its `function`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use evalpipe_core::{Error, Progress, Result};
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::sync::mpsc;

use crate::process::{End, Greeting, Process, Shared};

/// This line ends the run as Ctrl-C would, on every system. So does the end of the input.
const STOP: &[u8] = b"stop";

#[derive(Deserialize)]
struct Order {
    pipeline: Option<Json>,
    /// By the name that the pipeline's `python` keys give them.
    functions: HashMap<String, Greeting>,
}

#[derive(Clone)]
pub struct Caller {
    functions: Arc<HashMap<String, Greeting>>,
    requests: mpsc::UnboundedSender<Vec<u8>>,
    shared: Arc<Shared>,
}

impl Caller {
    /// Also gives the pipeline, if the caller sent one.
    pub fn connect(
        input: impl Read + Send + 'static,
        mut output: impl Write + Send + 'static,
        progress: &Progress,
    ) -> Result<(Caller, Option<Json>)> {
        let mut lines = BufReader::new(input).split(b'\n').map_while(std::io::Result::ok);
        let order: Order = serde_json::from_slice(&lines.next().unwrap_or_default())
            .map_err(|cause| Error::Input(format!("cannot read the caller's pipeline: {cause}")))?;
        let (requests, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        let shared = Arc::new(Shared::default());

        // Plain threads, since a runtime waits for its own blocked reads before it ends.
        let (replies, stop) = (shared.clone(), progress.stop.clone());
        std::thread::spawn(move || {
            for line in lines.filter(|line| !replies.deliver(line)) {
                if line == STOP {
                    stop.cancel();
                }
            }
            stop.cancel();
            replies.close(End::Exited("the calling program ended".to_owned()));
        });
        std::thread::spawn(move || {
            let mut waiting = Vec::new();
            while queue.blocking_recv_many(&mut waiting, 256) > 0
                && output.write_all(&waiting.concat()).and_then(|()| output.flush()).is_ok()
            {
                waiting.clear();
            }
        });
        Ok((Caller { functions: Arc::new(order.functions), requests, shared }, order.pipeline))
    }

    pub fn serves(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub(crate) fn function(&self, name: &str) -> Result<(Process, Greeting), String> {
        let greeting = self.functions.get(name).ok_or("the caller has no such function")?;
        let address = format!("\"function\":{},", Json::from(name));
        Ok((Process::over(self.requests.clone(), self.shared.clone(), address), greeting.clone()))
    }
}
