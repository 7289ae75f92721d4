use std::path::{Path, PathBuf};

use clap::Args;
use evalpipe_core::{Error, ExitCode, Progress, Result};
use evalpipe_report::Report;
use jiff::Timestamp;
use serde_json::json;

use crate::terminal::{explain, note, print, print_json, print_json_line};

#[derive(Args)]
pub struct Schedule {
    /// Pipeline files. They run one at a time
    #[arg(value_name = "PIPELINE", default_value = "pipeline.toml")]
    pipelines: Vec<PathBuf>,
    /// When to run, such as "0 2 * * *" [default: `cron` under [schedule]]
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// An IANA name such as Europe/Berlin [default: `timezone` under [schedule], else the machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Override a key of every pipeline, as in --set data.sample=100
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Print the next N times, and run nothing
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "5")]
    next: Option<u16>,
    /// Print one line of JSON for each run
    #[arg(long)]
    json: bool,
}

impl Schedule {
    pub async fn run(self, progress: &Progress) -> Result<ExitCode> {
        let mut settings = self.settings;
        for (key, value) in [("cron", self.cron), ("timezone", self.timezone)] {
            settings.extend(value.map(|value| format!("schedule.{key}={}", json!(value))));
        }
        let schedule = evalpipe_pipeline::schedule::Schedule::load(&self.pipelines, settings)?;
        if let Some(count) = self.next {
            let mut next = Vec::new();
            for (file, timetable) in schedule.timetables() {
                let times = timetable.times(Timestamp::now()).take(count.into());
                next.extend(times.map(|time| (time, file.display().to_string())));
            }
            next.sort();
            let printed = if self.json {
                let entry = |(time, file): &(jiff::ZonedDateTime, _)| json!({"at": time.strftime("%FT%T%:z").to_string(), "pipeline": file});
                print_json(&json!({"next": next.iter().map(entry).collect::<Vec<_>>()}))
            } else {
                let lines = next
                    .iter()
                    .map(|(time, file)| format!("{}  {file}\n", time.strftime("%a %F %T %Z")));
                print(&lines.collect::<String>())
            };
            return printed.map(|()| ExitCode::Success);
        }
        let show = |file: &Path, result: &Result<Report>| {
            progress.done();
            show(file, result, self.json).unwrap_or_else(|error| note(&explain(&error)));
        };
        match schedule.serve(progress, show).await {
            Err(Error::Stopped(run)) => {
                let resumes = run.map(|id| format!(" The same command resumes run {id}."));
                note(&format!("Stopped.{}", resumes.unwrap_or_default()));
                Ok(ExitCode::Interrupted)
            }
            served => served.map(|()| ExitCode::Success),
        }
    }
}

fn show(file: &Path, result: &Result<Report>, as_json: bool) -> Result<()> {
    let (mut line, ending) = match result {
        Ok(report) => {
            if !as_json {
                print(&evalpipe_report::terminal::report(report))?;
            }
            (json!(report), super::run::conclude(report))
        }
        Err(error) => {
            note(&explain(error));
            (json!({"error": error.to_string(), "code": error.code()}), error.exit_code())
        }
    };
    line["pipeline"] = file.display().to_string().into();
    line["exit_code"] = (ending as u8).into();
    if as_json { print_json_line(&line) } else { Ok(()) }
}
