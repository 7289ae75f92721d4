//! Following log files through renames, copies, truncation and compression.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use evalpipe_core::{Error, Result};
use evalpipe_ingest::Source;
use serde::{Deserialize, Serialize};

use crate::found::{Found, id_of, is_gzip, is_linked, is_rotation, shares_stem, stamp};
use crate::line::Line;
use crate::mark::{Mark, start_alike};

/// Marks outlive their files for a while, in case a file was only out of sight.
const MOST_LOST: usize = 64;
/// The files read last stay open, so that their ends can be read even after they are deleted.
const MOST_HELD: usize = 16;
/// A file that was last written this long before the newest is taken to be complete.
const SETTLED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogCursor {
    marks: Vec<Mark>,
    /// Files that were rotated before this are history, unless the glob names them.
    since: Option<SystemTime>,
}

pub(crate) struct Logs {
    pattern: String,
    folder: PathBuf,
    /// The export, which a wide glob could match.
    excluded: Option<PathBuf>,
    scratch: PathBuf,
    held: Vec<(Found, Rc<File>)>,
    warned: HashSet<PathBuf>,
    /// For the caller to take.
    pub lost: Vec<Lost>,
}

/// A log that went out of sight before it was known to be complete.
pub(crate) struct Lost {
    pub path: PathBuf,
    /// Otherwise it was read to its end as it then was, and may have grown since.
    pub had_unread_rows: bool,
}

impl Logs {
    pub fn new(
        pattern: &str,
        folder: &Path,
        excluded: Option<&Path>,
        scratch: PathBuf,
    ) -> Result<Logs> {
        let excluded = excluded.and_then(|path| path.canonicalize().ok());
        if excluded.is_some() && excluded == folder.join(pattern).canonicalize().ok() {
            return Err(Error::Input(format!(
                "the export would be added to the log {pattern}. Name another file"
            )));
        }
        let absolute = |path: &Path| std::path::absolute(Path::new(".").join(path)).ok();
        Ok(Logs {
            pattern: pattern.to_owned(),
            folder: absolute(folder).unwrap_or_else(|| folder.to_owned()),
            excluded,
            scratch,
            held: Vec::new(),
            warned: HashSet::new(),
            lost: Vec::new(),
        })
    }

    /// Fails if the pattern names no file now, and never did.
    pub fn check(&self, cursor: &LogCursor) -> Result<()> {
        if cursor.marks.is_empty() {
            Source::find(&self.pattern, &self.folder)?;
        }
        Ok(())
    }

    /// Up to `most` new lines, oldest file first, and whether more are waiting.
    pub fn read(&mut self, cursor: &mut LogCursor, most: usize) -> (Vec<Line>, bool) {
        let (files, owners) = self.survey(cursor);
        let (mut lines, mut has_more) = (Vec::new(), false);
        for (found, owner) in files.iter().zip(owners) {
            let Some(mark) = owner.map(|at| &mut cursor.marks[at]) else { continue };
            if mark.drained == Some(found.stamp) {
                continue;
            }
            let before = mark.offset;
            let Some(file) = self.open(found) else { continue };
            let length = file.metadata().map_or(0, |about| about.len());
            match mark.advance(&file, most - lines.len()) {
                Ok(more) => lines.extend(more),
                Err(cause) => {
                    self.warn(found, &cause);
                    continue;
                }
            }
            // Lines that came during this call do not count, or a busy log would never be finished.
            let is_drained = mark.offset == before || mark.offset >= length;
            mark.drained = is_drained.then_some(found.stamp);
            has_more = !is_drained || lines.len() == most;
            if has_more {
                break;
            }
        }
        let mut lost = cursor.marks.iter().filter(|mark| mark.is_lost).count();
        cursor.marks.retain(|mark| {
            let is_dropped = mark.is_lost && (mark.offset == 0 || lost > MOST_LOST);
            lost -= usize::from(is_dropped);
            !is_dropped
        });
        (lines, has_more)
    }

    /// The files as they are now, each with the mark that it continues.
    fn survey(&mut self, cursor: &mut LogCursor) -> (Vec<Found>, Vec<Option<usize>>) {
        let (since, marks) = (cursor.since.get_or_insert_with(SystemTime::now), &mut cursor.marks);
        let (mut missing, known) = (in_use(marks), marks.len());
        let (files, finished) = self.list(marks);
        let mut owners = self.locate(marks, &files);
        missing.retain(|&at| marks[at].is_lost);
        self.adopt(marks, &files, &mut owners, *since);

        // A log of which nothing was read is known again only by its name.
        let is_back = |mark: &Mark| {
            let mut new =
                files.iter().zip(&owners).filter(|(_, by)| by.is_none_or(|at| at >= known));
            let is_rotated = |found: &Found| {
                let is_recent = found.stamp.1 > *since && shares_stem(&found.path, &mark.path);
                is_recent && (is_gzip(&found.path) || !found.is_named)
            };
            mark.offset == 0 && new.any(|(found, _)| is_rotated(found))
        };
        let lost = missing.iter().map(|&at| &marks[at]);
        let lost =
            lost.filter(|mark| mark.is_lost && !finished.contains(&mark.id) && !is_back(mark));
        self.lost = lost
            .map(|mark| Lost { path: mark.path.clone(), had_unread_rows: mark.drained.is_none() })
            .collect();
        (files, owners)
    }

    /// The named files, what they may have been rotated to, and held ones that may have more to read,
    /// oldest first. Also the ids of held ones that were deleted and have been read to their ends.
    fn list(&mut self, marks: &[Mark]) -> (Vec<Found>, Vec<u64>) {
        let sources = Source::find(&self.pattern, &self.folder).unwrap_or_default();
        let named: HashSet<_> = sources.into_iter().filter_map(|source| source.path).collect();
        let live_path = self.folder.join(&self.pattern);
        let known = named.iter().chain(marks.iter().map(|mark| &mark.path)).chain([&live_path]);
        let folders: HashSet<_> = known.filter_map(|path| path.parent()).collect();
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let paths: HashSet<_> = entries.map(|entry| entry.path()).chain(named.clone()).collect();
        let excluded = self.excluded.as_ref().and_then(|path| Found::at(path.clone(), false));
        let mut files: Vec<_> = (paths.iter())
            // While both exist, the compressed one may be incomplete.
            .filter(|path| !is_gzip(path) || !paths.contains(&path.with_extension("")))
            .filter_map(|path| Found::at(path.clone(), named.contains(path)))
            .filter(|found| excluded.as_ref().is_none_or(|export| export.id != found.id))
            .collect();
        // A link such as `current` is the file that it points to.
        files.sort_by_key(|found| (found.id, !found.is_named));
        files.dedup_by_key(|found| found.id);

        let mut finished = Vec::new();
        self.held.retain_mut(|(held, file)| {
            let is_listed = files.binary_search_by_key(&held.id, |found| found.id).is_ok();
            if is_listed || is_gzip(&held.path) {
                return is_listed;
            }
            let about = file.metadata().ok();
            held.stamp = about.as_ref().map_or(held.stamp, stamp);
            (held.is_named, held.is_gone) = (false, true);
            // A program goes on writing to a log that was moved, until it is told.
            let may_grow = about.as_ref().is_some_and(is_linked);
            let mut candidates = marks.iter().filter(|mark| mark.id == held.id && !mark.is_lost);
            let is_kept = candidates.any(|mark| may_grow || mark.drained != Some(held.stamp));
            finished.extend((!is_kept).then_some(held.id));
            is_kept
        });
        let ids: HashSet<_> = files.iter().map(|found| found.id).collect();
        files.extend(
            self.held.iter().map(|(held, _)| held.clone()).filter(|held| !ids.contains(&held.id)),
        );
        files.sort_by(|a, b| {
            (a.stamp.1, a.is_named, &a.path).cmp(&(b.stamp.1, b.is_named, &b.path))
        });
        (files, finished)
    }

    /// For each file, the mark that it continues.
    fn locate(&mut self, marks: &mut [Mark], files: &[Found]) -> Vec<Option<usize>> {
        let by_id: HashMap<_, _> =
            files.iter().enumerate().map(|(at, found)| (found.id, at)).collect();
        let (mut owners, mut strays) = (vec![None; files.len()], Vec::new());
        for (position, mark) in marks.iter_mut().enumerate().filter(|(_, mark)| mark.offset > 0) {
            let same = by_id.get(&mark.id).copied().filter(|&at| {
                // A file that cannot be opened for now keeps its mark.
                !mark.is_lost
                    && (mark.drained == Some(files[at].stamp)
                        || self.open(&files[at]).is_none_or(|file| mark.fits(&file)))
            });
            match same {
                Some(at) => {
                    owners[at] = Some(position);
                    mark.path.clone_from(&files[at].path);
                }
                None => strays.push(position),
            }
        }
        for position in strays.into_iter().rev() {
            let mark = &mut marks[position];
            let is_fresh = !std::mem::replace(&mut mark.is_lost, true);
            for (found, owner) in files.iter().zip(&mut owners).rev().filter(|(_, by)| by.is_none())
            {
                let is_kin = is_rotation(&found.path, &mark.path);
                let is_worth_a_look = found.is_named
                    || found.id == mark.id
                    || is_kin && (is_fresh || !is_gzip(&found.path))
                    || is_fresh && shares_stem(&found.path, &mark.path);
                if is_worth_a_look && self.resume(mark, found) {
                    *owner = Some(position);
                    break;
                }
            }
        }
        // These would fit any file that was given a deleted one's id, so they choose last.
        for (position, mark) in marks.iter_mut().enumerate().filter(|(_, mark)| mark.offset == 0) {
            let is_free =
                |&at: &usize| owners[at].is_none() && shares_stem(&files[at].path, &mark.path);
            let same = by_id.get(&mark.id).copied().filter(is_free);
            mark.is_lost = same.is_none();
            if let Some(at) = same {
                owners[at] = Some(position);
                mark.path.clone_from(&files[at].path);
            }
        }
        owners
    }

    /// Moves a lost mark to this file, if it is the one that was being read.
    fn resume(&mut self, mark: &mut Mark, found: &Found) -> bool {
        let is_same = match mark.offset {
            0 => found.id == mark.id,
            _ => self.open(found).filter(|file| mark.began(file)).is_some_and(|file| {
                let length = file.metadata().map_or(u64::MAX, |about| about.len());
                let is_short_copy = is_rotation(&found.path, &mark.path) && length < mark.offset;
                mark.fits(&file) || (is_short_copy && mark.shorten(&file, length).is_ok())
            }),
        };
        if is_same {
            (mark.path, mark.id) = (found.path.clone(), found.id);
            (mark.is_lost, mark.drained) = (false, None);
        }
        is_same
    }

    /// Gives a mark to each new log, and to each that came and was rotated unseen.
    fn adopt(
        &mut self,
        marks: &mut Vec<Mark>,
        files: &[Found],
        owners: &mut [Option<usize>],
        since: SystemTime,
    ) {
        let live_path = self.folder.join(&self.pattern);
        for at in (0..files.len()).rev() {
            let found = &files[at];
            if owners[at].is_some() || !(found.is_named || found.stamp.1 > since) {
                continue;
            }
            let origin = (0..files.len())
                .filter(|&other| {
                    files[other].is_named && is_rotation(&found.path, &files[other].path)
                })
                .min_by_key(|&other| files[other].path.parent() != found.path.parent());
            if !found.is_named && origin.is_none() && !is_rotation(&found.path, &live_path) {
                continue;
            }
            let Some(file) = self.open(found) else { continue };
            let is_back = |mark: &Mark| mark.is_lost && mark.offset > 0 && mark.fits(&file);
            if let Some(lost) = marks.iter().position(is_back) {
                owners[at] = self.resume(&mut marks[lost], found).then_some(lost);
                continue;
            }
            // Until the original is truncated or let go, its mark stands for the copy too.
            let gone = (0..files.len()).filter(|&other| files[other].is_gone && other != at);
            let is_copy = origin
                .into_iter()
                .chain(gone.filter(|_| is_gzip(&found.path) || !found.is_named))
                .any(|origin| {
                    owners[origin].is_some_and(|by| marks[by].offset > 0 && marks[by].began(&file))
                        || self.open(&files[origin]).is_some_and(|other| start_alike(&file, &other))
                });
            if !is_copy {
                owners[at] = Some(marks.len());
                let mut mark = Mark::default();
                (mark.path, mark.id) = (found.path.clone(), found.id);
                marks.push(mark);
            }
        }
    }

    /// The file's plain content. `None` if it cannot be read, or is no longer the one that was listed.
    fn open(&mut self, found: &Found) -> Option<Rc<File>> {
        let is_same = |held: &Found| {
            // A compressed file is held as a plain copy, which does not keep its id in use.
            let is_plain = !is_gzip(&held.path) && !is_gzip(&found.path);
            held.id == found.id && (is_plain || held.stamp == found.stamp)
        };
        let file = match self.held.iter().position(|(held, _)| is_same(held)) {
            Some(at) => self.held.remove(at).1,
            None => {
                Rc::new(self.open_afresh(found).inspect_err(|cause| self.warn(found, cause)).ok()?)
            }
        };
        self.held.retain(|(held, _)| held.id != found.id);
        self.held.insert(0, (found.clone(), file.clone()));
        self.held.truncate(MOST_HELD);
        Some(file)
    }

    fn open_afresh(&self, found: &Found) -> io::Result<File> {
        let file = File::open(&found.path)?;
        if id_of(&found.path, &file.metadata()?) != found.id {
            return Err(io::ErrorKind::NotFound.into());
        }
        if !is_gzip(&found.path) {
            return Ok(file);
        }
        let mut plain = tempfile::tempfile_in(&self.scratch)?;
        io::copy(&mut evalpipe_ingest::gunzip(file)?, &mut plain)?;
        Ok(plain)
    }

    fn warn(&mut self, found: &Found, cause: &io::Error) {
        if cause.kind() != io::ErrorKind::NotFound && self.warned.insert(found.path.clone()) {
            tracing::warn!("cannot read {} for now: {cause}", found.path.display());
        }
    }
}

/// The marks of the files that have unread rows, or that may still be written to.
fn in_use(marks: &[Mark]) -> Vec<usize> {
    let present = || marks.iter().filter(|mark| !mark.is_lost);
    let newest = present().filter_map(|mark| Some(mark.drained?.1)).max();
    let is_in_use = |mark: &Mark| match mark.drained.zip(newest) {
        Some(((_, written), newest)) => {
            written + SETTLED_AFTER > newest
                && present().all(|other| !is_rotation(&mark.path, &other.path))
        }
        None => true,
    };
    (0..marks.len()).filter(|&at| !marks[at].is_lost && is_in_use(&marks[at])).collect()
}

#[cfg(test)]
#[path = "logs_tests.rs"]
mod tests;
