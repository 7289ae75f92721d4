//! Scores a JSON Lines file with one metric, and times the scoring apart from the loading.
//!
//! Usage: `encode METRIC FILE [OPTIONS_AS_JSON]`. Prints one outcome a line, and the time to
//! standard error. `benchmarks/encoders.py` runs it.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evalpipe_core::{Env, Row};
use evalpipe_encoder::{BUILTINS, Models};

/// As many rows as the runner passes at a time.
const BATCH_ROWS: usize = 1024;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, file, options @ ..] = arguments.as_slice() else {
        return Err("usage: score METRIC FILE [OPTIONS_AS_JSON]".into());
    };
    let builtin = BUILTINS.iter().find(|builtin| builtin.name == name).ok_or("no such metric")?;
    let options = serde_json::from_str(options.first().map_or("{}", String::as_str))?;
    let models = Models::new(&Env::new(std::env::vars()), Arc::new(|_| {}));
    let metric = (builtin.build)(&options, Path::new("."))?.load(&models).await?;

    let mut lines = BufReader::new(std::fs::File::open(file)?).lines().peekable();
    let mut scoring = Duration::ZERO;
    while lines.peek().is_some() {
        let mut rows = Vec::new();
        for line in lines.by_ref().take(BATCH_ROWS) {
            rows.push(Row::from_object(&serde_json::from_str(&line?)?));
        }
        let start = Instant::now();
        let outcomes = metric.score(&rows);
        scoring += start.elapsed();
        for outcome in outcomes {
            let line = serde_json::json!({"score": outcome.number(), "outcome": outcome});
            writeln!(std::io::stdout(), "{line}")?;
        }
    }
    Ok(writeln!(std::io::stderr(), "scoring_seconds {:.3}", scoring.as_secs_f64())?)
}
