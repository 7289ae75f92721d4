//! Changes that no commit holds: keeping them with a run, and finding them again.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use evalpipe_core::{Env, Result, Secrets, digest, mask_secrets};
use evalpipe_store::{RESPONSES_SETTING, Run, SOURCES, Summary, write_atomically};

use crate::repository::{Repository, file_version};

/// A run's folder for them. It stays in the store, and goes to no server.
const FOLDER: &str = "edits";
const MOST_BYTES: u64 = 1 << 20;
const CODE: [&str; 7] = ["py", "js", "mjs", "cjs", "ts", "mts", "sh"];
const NOT_OWN_CODE: [&str; 3] = ["node_modules", "site-packages", "__pycache__"];
const MOST_ENTRIES: usize = 20_000;

/// Whether a run asked an application that can be asked again.
pub(crate) fn has_application(run: &Summary) -> bool {
    let settings = &run.origin.settings;
    let is_of_step = |name: &String| name.starts_with("variant.") && name != "variant.column";
    settings.keys().any(is_of_step) && !settings.contains_key(RESPONSES_SETTING)
}

/// Whether no secret was taken out of a stored text.
pub(crate) fn is_whole(text: &str) -> bool {
    !text.contains("****") && !text.contains(Secrets::REMOVED)
}

/// Copies a starting run's uncommitted text files, so that `why` can rebuild its version after
/// further edits. A file that holds a secret is left out. `folder` is its pipeline's.
pub fn keep_edits(run: &Run, folder: &Path, env: &Env) -> Result<()> {
    let Some(git) = run.summary.origin.git.as_ref().filter(|_| has_application(&run.summary))
    else {
        return Ok(());
    };
    let Some(repository) = Repository::around(folder) else { return Ok(()) };
    let mut room = MOST_BYTES;
    for name in git.uncommitted.keys().filter(|name| !name.contains(".env")) {
        let file = repository.root.join(name);
        let Some(left) = file.metadata().ok().and_then(|about| room.checked_sub(about.len()))
        else {
            continue;
        };
        if let Ok(text) = fs::read_to_string(&file)
            && env.redact(&mask_secrets(&text)) == text
        {
            fs::create_dir_all(run.folder.join(FOLDER))?;
            write_atomically(
                &run.folder.join(FOLDER).join(digest(text.as_bytes())),
                text.as_bytes(),
            )?;
            room = left;
        }
    }
    Ok(())
}

/// The content of a file that a run had in this `version`: as it is `today`, or as the run kept it.
pub(crate) fn find_edit(today: PathBuf, version: &str, run: Option<&Run>) -> Option<Vec<u8>> {
    let kept =
        run.into_iter().flat_map(|run| fs::read_dir(run.folder.join(FOLDER))).flatten().flatten();
    let mut files = std::iter::once(today).chain(kept.map(|entry| entry.path()));
    fs::read(files.find(|file| file_version(file) == version)?).ok()
}

/// The variant's source files that the run kept whole, and that are different in `folder`.
pub(crate) fn outdated_sources(run: &Run, folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let outdated = |name: &Path| {
        let kept = fs::read_to_string(run.folder.join(SOURCES).join(name.file_name()?)).ok()?;
        let is_inside = name.is_relative() && !name.starts_with("..");
        let differs = file_version(&folder.join(name)) != digest(kept.as_bytes());
        (is_whole(&kept) && is_inside && differs).then(|| (name.to_owned(), kept.into_bytes()))
    };
    program_files(&run.summary).filter_map(outdated).collect()
}

/// The names of the source files at or below `places` that were written after the run began, apart
/// from those that it kept. A function may have imported any of them.
pub(crate) fn code_changed_since(run: &Run, mut places: Vec<PathBuf>) -> Vec<String> {
    let runs_code = |name: &String| {
        name.starts_with("variant.") && (name.ends_with(".program") || name.ends_with(".tools"))
    };
    if !run.summary.origin.settings.keys().any(runs_code) {
        return Vec::new();
    }
    let started =
        UNIX_EPOCH + Duration::from_millis(run.summary.started.as_millisecond().unsigned_abs());
    let mut changed = Vec::new();
    for _ in 0..MOST_ENTRIES {
        let Some(path) = places.pop() else { break };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let Ok(about) = path.symlink_metadata() else { continue };
        if name.starts_with('.')
            || NOT_OWN_CODE.contains(&name.as_str())
            || path.join("pyvenv.cfg").exists()
        {
            continue;
        }
        if about.is_dir() {
            places.extend(
                fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
            );
        } else if path.extension().is_some_and(|ending| CODE.iter().any(|code| ending == *code))
            && about.modified().is_ok_and(|written| written > started)
            && !program_files(&run.summary).any(|file| path.ends_with(file))
        {
            changed.push(name);
        }
    }
    changed.sort();
    changed
}

/// The words of the variant's commands and functions, some of which name its files.
fn program_files(run: &Summary) -> impl Iterator<Item = &Path> {
    let programs = run
        .origin
        .settings
        .iter()
        .filter(|(name, _)| name.starts_with("variant.") && name.ends_with(".program"));
    programs
        .flat_map(|(_, program)| program.split([' ', ':']))
        .filter(|word| !word.is_empty())
        .map(Path::new)
}
