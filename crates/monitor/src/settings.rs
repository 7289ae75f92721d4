//! The `[monitor]` table, checked and with its defaults.

use std::path::PathBuf;
use std::time::Duration;

use evalpipe_config::Pipeline;
use evalpipe_core::{Result, StableHash};
use evalpipe_llm::{Budget, Timeout};

/// A window's and a reference's scores are part of every checkpoint.
const MOST_ROWS: usize = 100_000;
/// Production has no last row, so a judge must not be without a limit by accident.
const DEFAULT_REQUESTS: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct MonitorOptions {
    /// In place of the pipeline's log, and relative to the working directory, as `export` is.
    pub data: Option<String>,
    pub experiment: Option<String>,
    /// Where to receive spans, in place of following anything.
    pub otlp: Option<std::net::SocketAddr>,
    pub export: Option<PathBuf>,
    /// Ends when there is nothing new.
    pub once: bool,
    pub new_reference: bool,
}

#[derive(Clone, serde::Serialize)]
pub(crate) enum Followed {
    Logs(String),
    Traces(String),
    /// The spans that are sent to it.
    Otlp,
}

pub(crate) struct Settings {
    pub followed: Followed,
    /// What the logs' path is relative to.
    pub folder: PathBuf,
    pub sample: f64,
    pub seed: u64,
    pub window: usize,
    pub reference: usize,
    pub alpha: f64,
    pub budget: Budget,
    pub budget_period: Duration,
    pub export: Option<PathBuf>,
    pub poll: Duration,
    pub lookback: Duration,
}

impl Settings {
    pub fn new(pipeline: &Pipeline, options: &MonitorOptions) -> Result<Settings> {
        let (config, monitor) = (&pipeline.config, &pipeline.config.monitor);
        let mut checker = pipeline.checker();
        if !config.data.files.as_slice().is_empty() {
            checker.report_key(&["data", "files"], "a monitor opens no file that a log names, so its judges would not see them. Remove `files`");
        }
        let path = monitor.path.as_ref().or(config.data.path.as_ref());
        let followed = match (&options.data, &options.experiment, &monitor.experiment) {
            _ if options.otlp.is_some() => Followed::Otlp,
            (Some(path), ..) => Followed::Logs(path.trim_start_matches("./").to_owned()),
            (_, Some(name), _) | (.., Some(name)) => Followed::Traces(name.clone()),
            _ => Followed::Logs(path.map_or("", |path| path.trim_start_matches("./")).to_owned()),
        };
        let mut require = |holds: bool, key: &str, message: &str| {
            if !holds {
                checker.report(&["monitor", key], message);
            }
        };
        if let Followed::Logs(path) = &followed {
            let remedy = "name a JSON Lines file on this machine, or a glob, here or under [data]";
            let others = [".csv", ".tsv", ".xlsx", ".parquet", ".yaml", ".yml", ".toml"];
            let is_other = others.iter().any(|ending| path.to_lowercase().ends_with(ending));
            let is_file = !matches!(path.as_str(), "" | "-") && !path.contains("://");
            require(is_file && !is_other, "path", remedy);
        }
        let is_one = monitor.path.is_none() || monitor.experiment.is_none();
        require(is_one, "experiment", "give `path` or `experiment`, not both");
        let (sample, alpha) = (monitor.sample.unwrap_or(1.0), monitor.alpha.unwrap_or(0.05));
        let share = "must be a share above 0 and at most 1, such as 0.1 for 10%";
        require(sample > 0.0 && sample <= 1.0, "sample", share);
        require((1e-6..=0.5).contains(&alpha), "alpha", "must be from 0.000001 to 0.5");
        let (window, reference) =
            (monitor.window.unwrap_or(100), monitor.reference.unwrap_or(1000));
        for (key, rows) in [("window", window), ("reference", reference)] {
            require((1..=MOST_ROWS).contains(&rows), key, "must be from 1 to 100,000 rows");
        }
        let mut duration = |key, given: &Option<Timeout>, seconds| {
            let given = given.as_ref().map(Timeout::duration);
            let form = "must be a duration of at most a day, such as \"30s\" or \"24h\"";
            require(!matches!(given, Some(Err(_))), key, form);
            given.and_then(Result::ok).unwrap_or(Duration::from_secs(seconds))
        };
        let max_cost = monitor.max_cost.or(config.max_cost);
        let fallback = max_cost.is_none().then_some(DEFAULT_REQUESTS);
        let max_requests = monitor.max_requests.or(config.max_requests).or(fallback);
        let pause = if matches!(followed, Followed::Traces(_)) { 10 } else { 1 };
        let settings = Settings {
            folder: if options.data.is_some() { PathBuf::new() } else { pipeline.folder.clone() },
            budget: Budget { max_cost, max_requests },
            budget_period: duration("budget_period", &monitor.budget_period, 86_400),
            poll: duration("poll", &monitor.poll, pause),
            lookback: duration("lookback", &monitor.lookback, 600),
            export: (options.export.clone())
                .or_else(|| monitor.export.as_ref().map(|file| pipeline.folder.join(file))),
            seed: config.data.seed,
            followed,
            sample,
            window,
            reference,
            alpha,
        };
        checker.finish(&pipeline.env)?;
        Ok(settings)
    }

    /// The same row gets the same answer after a restart.
    pub fn samples(&self, number: u64, content: &[u8]) -> bool {
        if self.sample >= 1.0 {
            return true;
        }
        let drawn = [&self.seed.to_le_bytes(), &number.to_le_bytes(), content].concat();
        let draw = StableHash::of_bytes(&drawn).number().swap_bytes() as u32;
        f64::from(draw) < self.sample * f64::from(u32::MAX)
    }
}

impl Followed {
    pub fn name(&self) -> &str {
        match self {
            Followed::Logs(name) | Followed::Traces(name) => name,
            Followed::Otlp => "OTLP",
        }
    }
}
