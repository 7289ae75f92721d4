//! The `schedule` command: scheduled runs, one at a time, until it is stopped.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use evalpipe_config::{Pipeline, ScheduleConfig};
use evalpipe_core::{Error, OptionError, Progress, Result, count};
use evalpipe_engine::{Executor, Plan, PlanSpec};
use evalpipe_report::Report;
use evalpipe_store::Saved;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::notifier::Notifier;
use crate::run::run_unannounced;
use crate::{Project, RunOptions};

/// Sleeps are short, since they do not count the time for which the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
/// How often runs that a tracking server still lacks are offered to it again.
const SYNC_EVERY: Duration = Duration::from_secs(300);

/// A cron expression in a time zone.
pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

pub struct Schedule {
    entries: Vec<Entry>,
    settings: Vec<String>,
}

struct Entry {
    file: PathBuf,
    /// As it last loaded, which knows whom to tell if it no longer does.
    pipeline: Pipeline,
    timetable: Timetable,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    /// Every time up to this one has been run or passed over.
    served: Option<Timestamp>,
    /// The run that a signal cut short, and when.
    interrupted: Option<(String, Timestamp)>,
}

impl Timetable {
    fn new(config: &ScheduleConfig) -> Result<Timetable, OptionError> {
        let unset = "say when to run: `cron = \"0 2 * * *\"` under [schedule], or `--cron`";
        let text = config.cron.as_deref().ok_or_else(|| OptionError::general(unset))?;
        // As in the system's cron, a list of hours is as fixed as one hour when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(text.trim()).map_err(|cause| {
            let form = "expected minute, hour, day, month and weekday, such as \"0 2 * * *\"";
            OptionError::at("cron", format!("{form}. {cause}"))
        })?;
        let zone = match &config.timezone {
            None => TimeZone::system(),
            Some(name) => TimeZone::get(name.trim()).map_err(|_| {
                let remedy =
                    "Give an IANA name such as \"Europe/Berlin\", and see that tzdata is installed";
                OptionError::at("timezone", format!("`{name}` is no known time zone. {remedy}"))
            })?,
        };
        let timetable = Timetable { cron, zone };
        match timetable.after(Timestamp::now()) {
            Some(_) => Ok(timetable),
            None => Err(OptionError::at("cron", format!("no time to come matches `{text}`"))),
        }
    }

    fn after(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second(time.as_second()).ok()?;
        self.cron.find_next_occurrence(&second.to_zoned_datetime(self.zone.clone()), false).ok()
    }

    /// The times after this one.
    pub fn times(&self, after: Timestamp) -> impl Iterator<Item = ZonedDateTime> {
        std::iter::successors(self.after(after), |time| self.after(time.timestamp()))
    }
}

impl Schedule {
    /// Each of `settings` is a `KEY=VALUE` that overrides every file.
    pub fn load(files: &[PathBuf], settings: Vec<String>) -> Result<Schedule> {
        let entry = |file: &PathBuf| {
            let pipeline = Pipeline::load(file, &settings)?;
            let mut checker = pipeline.checker();
            let timetable =
                checker.accept(&["schedule"], Timetable::new(&pipeline.config.schedule));
            match timetable.filter(|_| checker.is_clean()) {
                Some(timetable) => Ok(Entry { file: file.clone(), pipeline, timetable }),
                None => Err(checker.into_error(&pipeline.env)),
            }
        };
        Ok(Schedule { entries: files.iter().map(entry).collect::<Result<_>>()?, settings })
    }

    pub fn timetables(&self) -> impl Iterator<Item = (&Path, &Timetable)> {
        self.entries.iter().map(|entry| (entry.file.as_path(), &entry.timetable))
    }

    /// Hands each run's result to `each`. Ends with [`Error::Stopped`], or when no time is left.
    pub async fn serve(
        mut self,
        progress: &Progress,
        mut each: impl FnMut(&Path, &Result<Report>),
    ) -> Result<()> {
        let mut states = Vec::new();
        for entry in &self.entries {
            states.push(progress.unless_stopped(entry.open(progress)).await??);
        }
        let mut next_sync = Some(Instant::now());
        loop {
            let due =
                self.entries.iter().zip(&states).enumerate().filter_map(|(at, (entry, state))| {
                    Some((entry.timetable.after(state.memory.served?)?.timestamp(), at))
                });
            let Some((due, at)) = due.min() else { return Ok(()) };
            match Duration::try_from(due.duration_since(Timestamp::now())) {
                Ok(_) if next_sync.is_some_and(|time| time <= Instant::now()) => {
                    next_sync = progress.unless_stopped(sync(&states)).await?
                }
                Ok(wait) => {
                    progress.unless_stopped(tokio::time::sleep(wait.min(LONGEST_SLEEP))).await?
                }
                // It is past.
                Err(_) => {
                    let (entry, state) = (&mut self.entries[at], &mut states[at]);
                    let result = entry.run(due, state, &self.settings, progress).await;
                    if let Err(error) = state.saved.save(&state.memory) {
                        tracing::warn!("{error}");
                    }
                    if matches!(result, Err(Error::Stopped(_))) {
                        return result.map(drop);
                    }
                    each(&entry.file, &result);
                    let is_tracking = result.is_ok_and(|report| report.tracking_error.is_none());
                    next_sync = match is_tracking {
                        true => progress.unless_stopped(sync(&states)).await?,
                        false => Some(Instant::now() + SYNC_EVERY),
                    };
                    entry.say_when(&states[at].memory);
                }
            }
        }
    }
}

struct State {
    project: Project,
    saved: Saved,
    memory: Memory,
    _lock: File,
}

impl Entry {
    /// Plans the pipeline too, so that a missing key is found now and not at night.
    async fn open(&self, progress: &Progress) -> Result<State> {
        let executor = Executor::new(self.pipeline.clone(), Default::default(), progress)?;
        let variants = self.pipeline.variants.clone();
        Plan::new(&executor, PlanSpec { variants, ..PlanSpec::for_scoring(&self.pipeline)? })
            .await?;
        let project = Project::of(&executor);
        let identity = (self.pipeline.experiment(), self.file.file_name());
        let saved = Saved::new(&project.store, "schedules", &identity)?;
        let _lock = saved.lock(&format!("the schedule of {}", self.file.display()))?;
        let mut memory: Memory = saved.load()?;
        let now = Timestamp::now();
        memory.served = Some(memory.served.unwrap_or(now).min(now));
        saved.save(&memory)?;
        self.say_when(&memory);
        Ok(State { project, saved, memory, _lock })
    }

    fn say_when(&self, memory: &Memory) {
        let Some(next) = memory.served.and_then(|time| self.timetable.after(time)) else { return };
        let (file, time) = (self.file.display(), next.strftime("%F %T %Z"));
        match next.timestamp() < Timestamp::now() {
            true => tracing::info!("{file}: the run of {time} was missed, so one is made now"),
            false => tracing::info!("{file}: the next run is at {time}"),
        }
    }

    async fn run(
        &mut self,
        due: Timestamp,
        state: &mut State,
        settings: &[String],
        progress: &Progress,
    ) -> Result<Report> {
        let options = RunOptions { scheduled: true, ..Default::default() };
        // Once a later run is due, the responses that the interrupted one got are stale.
        let is_latest = |(_, at): &(String, Timestamp)| {
            self.timetable.after(*at).is_none_or(|next| next.timestamp() > Timestamp::now())
        };
        let interrupted = state.memory.interrupted.take().filter(is_latest).map(|(id, _)| id);
        let result = async {
            self.pipeline = Pipeline::load(&self.file, settings)?;
            if let Some(id) = interrupted {
                let resumed = RunOptions { resume: Some(Some(id)), ..options.clone() };
                match run_unannounced(self.pipeline.clone(), &resumed, progress).await {
                    Err(Error::Input(cause)) => tracing::info!("starting afresh: {cause}"),
                    result => return result,
                }
            }
            run_unannounced(self.pipeline.clone(), &options, progress).await
        };
        let result = result.await;
        if let Some(notifier) = Notifier::new(&self.pipeline, true) {
            notifier.announce(&result, progress).await;
        }
        match &result {
            Err(Error::Stopped(id)) => {
                state.memory.interrupted = id.clone().map(|id| (id, Timestamp::now()))
            }
            // Times that came during the run are passed over.
            _ => state.memory.served = Some(Timestamp::now().max(due)),
        }
        result
    }
}

/// Sends what tracking servers lack. Gives the time to try again, if something is left.
async fn sync(states: &[State]) -> Option<Instant> {
    let mut stores = Vec::new();
    let mut is_owed = false;
    for State { project, .. } in states {
        if stores.contains(&project.store.root()) {
            continue;
        }
        stores.push(project.store.root());
        let synced = project.sync(Vec::new(), false).await;
        let error = match &synced {
            Ok(runs) => runs.iter().find_map(|run| run.error.clone()),
            Err(error) => Some(error.to_string()),
        };
        match (error, synced.map_or(0, |runs| runs.len())) {
            (Some(error), _) => {
                tracing::warn!("some runs are not tracked yet: {error}");
                is_owed = true;
            }
            (None, 0) => {}
            (None, sent) => {
                tracing::info!("sent the tracking server {}", count(sent, "earlier run"))
            }
        }
    }
    is_owed.then(|| Instant::now() + SYNC_EVERY)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, after: &str) -> Vec<String> {
        let config = ScheduleConfig {
            cron: Some(cron.into()),
            timezone: Some("Europe/Berlin".into()),
            why: false,
        };
        let timetable = Timetable::new(&config).unwrap();
        let times = timetable.times(after.parse().unwrap()).take(3);
        times.map(|time| time.strftime("%d %R%z").to_string()).collect()
    }

    #[test]
    fn a_nightly_run_happens_once_on_the_nights_when_clocks_change() {
        let spring = ["28 03:00+0200", "29 02:30+0200", "30 02:30+0200"];
        assert_eq!(times("30 2 * * *", "2027-03-27T12:00:00.5Z"), spring);
        let autumn = ["31 02:30+0200", "31 14:30+0100", "01 02:30+0100"];
        assert_eq!(times("30 2,14 * * *", "2027-10-30T20:00Z"), autumn);
        // A run that ends in the repeated hour, before the second half past two.
        assert_eq!(times("30 2 * * *", "2027-10-31T01:10Z")[0], "01 02:30+0100");
    }

    #[test]
    fn an_hourly_run_follows_real_time() {
        let autumn = ["31 02:00+0200", "31 02:00+0100", "31 03:00+0100"];
        assert_eq!(times("0 * * * *", "2027-10-30T23:30Z"), autumn);
    }
}
