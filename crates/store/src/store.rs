//! The store's folder, and the list of runs in it.

use std::fs;
use std::path::{Path, PathBuf};

use evalpipe_core::Env;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::error::if_present;
use crate::{Cache, Error, FORMAT, Result, Run, RunLock, Summary, write_atomically};

const FOLDER: &str = ".evalpipe";

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

/// What a run's folder name tells, so that finding a run opens no files.
#[derive(Clone, Debug)]
pub struct Listing {
    pub group: String,
    pub id: String,
    pub folder: PathBuf,
}

impl Store {
    /// `EVALPIPE_STORE`, or the nearest `.evalpipe` at or above `folder`. Nothing is made yet.
    pub fn find(folder: &Path, env: &Env) -> Result<Store> {
        let nearest =
            || folder.ancestors().map(|above| above.join(FOLDER)).find(|root| root.is_dir());
        let root = env.get("EVALPIPE_STORE").map(|root| folder.join(root)).or_else(nearest);
        let store = Store { root: root.unwrap_or_else(|| folder.join(FOLDER)) };
        let path = store.root.join("format");
        match fs::read_to_string(&path) {
            Ok(format) if format.trim().parse().is_ok_and(|format: u32| format > FORMAT) => {
                Err(Error::Reference(format!(
                    "a newer evalpipe wrote {}. Upgrade evalpipe",
                    store.root.display()
                )))
            }
            _ => Ok(store),
        }
    }

    /// The store of the working directory.
    pub fn here(env: &Env) -> Result<Store> {
        let folder = std::env::current_dir().map_err(|cause| {
            Error::Reference(format!("cannot use the working directory: {cause}"))
        })?;
        Store::find(&folder, env)
    }

    /// A store of its own in one of this store's folders.
    pub fn nested(&self, name: &str) -> Result<Store> {
        Ok(Store { root: self.folder(name)? })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder of the store, made along with the store itself if needed.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        // An older evalpipe must refuse the store once this one has written to it.
        if fs::read_to_string(self.root.join("format"))
            .ok()
            .is_none_or(|format| format.trim() != FORMAT.to_string())
        {
            // Results hold users' data, which should not reach a repository by accident.
            if !self.root.join(".gitignore").exists() {
                write_atomically(&self.root.join(".gitignore"), b"*\n")?;
            }
            write_atomically(&self.root.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(folder)
    }

    /// For working files, on the same disk as the runs.
    pub fn scratch(&self) -> Result<PathBuf> {
        self.folder("tmp")
    }

    /// Model replies. `group` names the runs that may see entries that are not lasting.
    pub fn cache(&self, group: &str, reuse: bool) -> Result<Cache> {
        Cache::open(&self.folder("cache")?.join("replies.db"), group, reuse)
    }

    pub fn create_run(&self, summary: Summary) -> Result<(Run, RunLock)> {
        let Summary { id, group, started, .. } = &summary;
        let name = format!(
            "{}-{}-{:03}-{id}",
            self.place_in_time(&group.id, *started)?,
            group.id,
            group.position
        );
        let folder = self.folder("runs")?.join(name);
        fs::create_dir(&folder).map_err(Error::writing(&folder))?;
        let run = Run { folder, summary };
        let lock = run.lock()?;
        run.save()?;
        Ok((run, lock))
    }

    /// The start of a new run's folder name. It sorts after all others even if the clock went back.
    fn place_in_time(&self, group: &str, started: Timestamp) -> Result<String> {
        let names = self.run_names()?;
        let time_of = |name: &String| name.split('-').next().unwrap_or_default().to_owned();
        if let Some(sibling) = names.iter().find(|name| name.split('-').nth(1) == Some(group)) {
            return Ok(time_of(sibling));
        }
        let parse = |time: &str| {
            let (seconds, micros) = time.split_at_checked(15)?;
            let seconds = DateTime::strptime("%Y%m%dT%H%M%S", seconds).ok()?;
            let after = SignedDuration::from_micros(micros.parse::<i64>().ok()? + 1);
            Offset::UTC.to_timestamp(seconds).ok()?.checked_add(after).ok()
        };
        let after_newest = names.iter().rev().find_map(|name| parse(&time_of(name)));
        Ok(started.max(after_newest.unwrap_or(started)).strftime("%Y%m%dT%H%M%S%6f").to_string())
    }

    /// Oldest first.
    fn run_names(&self) -> Result<Vec<String>> {
        let folder = self.root.join("runs");
        let entries = if_present(fs::read_dir(&folder)).map_err(Error::reading(&folder))?;
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut names: Vec<_> = names.filter_map(|name| name.into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    /// Every run by group, newest group first, and each group's variants in their order.
    pub fn groups(&self) -> Result<Vec<Vec<Listing>>> {
        let folder = self.root.join("runs");
        let names = self.run_names()?;
        let listings = names.iter().filter_map(|name| {
            let [_started, group, _position, id] = name.split('-').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Listing { group: group.to_owned(), id: id.to_owned(), folder: folder.join(name) })
        });
        let listings: Vec<_> = listings.collect();
        Ok(listings.chunk_by(|a, b| a.group == b.group).rev().map(<[Listing]>::to_vec).collect())
    }

    /// The runs of [`Store::groups`], opened as they are reached. A damaged one is reported and passed over.
    pub fn history(&self) -> Result<impl Iterator<Item = Vec<Run>> + use<>> {
        let open = |listing: &Listing| {
            let begun = listing.folder.join(crate::SUMMARY).exists();
            begun.then(|| {
                Run::open(&listing.folder).inspect_err(|error| tracing::warn!("{error}")).ok()
            })?
        };
        let groups = self.groups()?.into_iter();
        Ok(groups
            .map(move |group| group.iter().filter_map(open).collect::<Vec<_>>())
            .filter(|runs| !runs.is_empty()))
    }
}
