//! Files that may be a log, and how its rotated forms are known.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A file's size and time.
pub(crate) type Stamp = (u64, SystemTime);

#[derive(Clone)]
pub(crate) struct Found {
    pub path: PathBuf,
    pub id: u64,
    pub stamp: Stamp,
    /// Whether the pipeline names it. Others are looked at as the rotated forms of those.
    pub is_named: bool,
    /// It is deleted or elsewhere, but still open.
    pub is_gone: bool,
}

impl Found {
    pub fn at(path: PathBuf, is_named: bool) -> Option<Found> {
        let about = path.metadata().ok().filter(Metadata::is_file)?;
        Some(Found {
            id: id_of(&path, &about),
            stamp: stamp(&about),
            path,
            is_named,
            is_gone: false,
        })
    }
}

pub(crate) fn stamp(about: &Metadata) -> Stamp {
    (about.len(), about.modified().unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH))
}

#[cfg(unix)]
pub(crate) fn id_of(_: &Path, about: &Metadata) -> u64 {
    use std::os::unix::fs::MetadataExt;
    about.ino() ^ about.dev().rotate_left(40)
}

/// Here a renamed file is known by its content alone.
#[cfg(not(unix))]
pub(crate) fn id_of(path: &Path, _: &Metadata) -> u64 {
    evalpipe_core::StableHash::of_json(&path).number()
}

pub(crate) fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "gz")
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default().trim_end_matches(".gz")
}

pub(crate) fn shares_stem(path: &Path, original: &Path) -> bool {
    let stem = name(original).split('.').next().unwrap_or_default();
    name(path).starts_with(stem)
}

/// Whether `path` is named as a rotated `app.jsonl` is: `app.jsonl.1`, `app.jsonl-20270102.gz`,
/// `app.1.jsonl` or `app-2027-01-02.jsonl`, but not `app-2.jsonl`, which may be another program's.
pub(crate) fn is_rotation(path: &Path, original: &Path) -> bool {
    let (this_name, original_name) = (name(path), name(original));
    let (stem, ending) = original_name.split_at(original_name.rfind('.').unwrap_or(0));
    let is_counter = |added: &str| {
        added.contains(|c: char| c.is_ascii_digit())
            && added.chars().all(|c| c.is_ascii_digit() || ".-_T:".contains(c))
    };
    let within = || this_name.strip_prefix(stem)?.strip_suffix(ending);
    this_name.strip_prefix(original_name).is_some_and(is_counter)
        || within()
            .is_some_and(|added| is_counter(added) && (added.starts_with('.') || added.len() > 8))
}

/// Whether an open file still has a name somewhere.
#[cfg(unix)]
pub(crate) fn is_linked(about: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(about) > 0
}

#[cfg(not(unix))]
pub(crate) fn is_linked(_: &Metadata) -> bool {
    false
}
