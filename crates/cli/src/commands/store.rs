use clap::{Args, Subcommand};
use evalpipe_core::{Result, count};
use evalpipe_pipeline::Project;
use indicatif::DecimalBytes;
use jiff::{SignedDuration, Timestamp};

use crate::terminal::{print, print_json};

#[derive(Args)]
pub struct Store {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Remove old runs and cached replies, but no baseline, label or run that a server lacks
    Prune {
        /// An age such as 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = moment)]
        older_than: Timestamp,
        /// Show what would go, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

fn moment(age: &str) -> Result<Timestamp, &'static str> {
    let days = || {
        age.strip_suffix('d')?
            .parse::<u16>()
            .ok()
            .map(|days| SignedDuration::from_hours(24 * i64::from(days)))
    };
    let age = days().or_else(|| age.parse().ok()).filter(|age| !age.is_negative());
    age.and_then(|age| Timestamp::now().checked_sub(age).ok())
        .ok_or("expected an age such as 30d or 12h")
}

impl Store {
    pub fn run(self) -> Result<()> {
        let project = Project::here(None)?;
        let Some(Action::Prune { older_than, dry_run }) = self.action else {
            let size = project.store.size()?;
            let [runs, cache, total] =
                [size.run_bytes, size.cache_bytes, size.total_bytes].map(DecimalBytes);
            let (root, listed) = (project.store.root().display(), count(size.runs, "run"));
            let text = format!(
                "{root} holds {total}: {runs} in {listed}, {cache} of cached replies, and the rest in labels and working files.\n"
            );
            return if self.json { print_json(&size) } else { print(&text) };
        };
        let pruned = project.prune(older_than, dry_run)?;
        if self.json {
            return print_json(&pruned);
        }
        let kept: String =
            pruned.kept.iter().map(|(id, reason)| format!("Kept {id}: {reason}.\n")).collect();
        let (verb, runs) =
            (if dry_run { "Would remove" } else { "Removed" }, count(pruned.removed.len(), "run"));
        let (bytes, calls) =
            (DecimalBytes(pruned.removed_bytes), count(pruned.removed_replies, "cached call"));
        print(&format!("{kept}{verb} {runs} ({bytes}) and {calls}.\n"))
    }
}
