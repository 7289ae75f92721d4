//! Temporary copies of a project, in which its old versions run.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::repository::Repository;

/// A file or folder that git lacks is copied up to this size, and linked beyond it.
const LARGEST_COPY: u64 = 32 << 20;
/// Each file counts for at least this much, so that a folder of many small ones is linked too.
const SMALLEST_FILE: u64 = 16 << 10;
const LEFT_OUT: [&str; 3] = ["__pycache__", ".evalpipe", ".git"];

/// A copy of a project's folder, outside it. It is removed when this is dropped.
pub(crate) struct Checkout {
    pub root: PathBuf,
    folder: TempDir,
}

impl Checkout {
    /// The commit's files, and beside them those that git does not track, as they are today.
    pub fn of_commit(repository: &Repository, hash: &str, store: &Path) -> io::Result<Checkout> {
        let checkout = Checkout::empty(&repository.root)?;
        if !repository.write_tree(hash, &checkout.folder.path().join("index"), &checkout.root) {
            return Err(io::Error::other("git cannot check it out"));
        }
        for name in repository.untracked() {
            bring(&repository.root.join(&name), &checkout.root.join(&name), store)?;
        }
        Ok(checkout)
    }

    /// A folder that is in no repository, as it is today.
    pub fn of_folder(folder: &Path, store: &Path) -> io::Result<Checkout> {
        let checkout = Checkout::empty(folder)?;
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            bring(&folder.join(&name), &checkout.root.join(&name), store)?;
        }
        Ok(checkout)
    }

    fn empty(original: &Path) -> io::Result<Checkout> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("evalpipe-why-").tempdir()?;
        let root =
            folder.path().canonicalize()?.join(original.file_name().unwrap_or("project".as_ref()));
        fs::create_dir(&root)?;
        Ok(Checkout { root, folder })
    }

    /// Replaces one file, or with no `content` removes it. Nothing is written through a link.
    pub fn put(&self, name: &Path, content: Option<&[u8]>) -> io::Result<()> {
        let file = self.root.join(name);
        let is_plain = name.components().all(|part| {
            matches!(part, std::path::Component::Normal(_) | std::path::Component::CurDir)
        });
        let existing = file.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok());
        if !is_plain || !existing.is_some_and(|folder| folder.starts_with(&self.root)) {
            return Err(io::Error::other(format!("{} lies outside the project", name.display())));
        }
        let permissions = file.metadata().map(|about| about.permissions());
        // There may be none.
        let _ = fs::remove_file(&file);
        let Some(content) = content else { return Ok(()) };
        fs::create_dir_all(file.parent().unwrap_or(&self.root))?;
        fs::write(&file, content)?;
        permissions.map_or(Ok(()), |permissions| fs::set_permissions(&file, permissions))
    }
}

/// Puts a file or folder into the copy, unless the commit has its own.
fn bring(from: &Path, to: &Path, store: &Path) -> io::Result<()> {
    let name = from.file_name().unwrap_or_default();
    if from == store || LEFT_OUT.iter().any(|left_out| name == *left_out) {
        return Ok(());
    }
    // A submodule is an empty folder here. Any other stays.
    let _ = fs::remove_dir(to);
    let is_taken = to.symlink_metadata().is_ok();
    let Ok(about) = from.symlink_metadata() else { return Ok(()) };
    if is_taken && !(about.is_dir() && to.is_dir() && !to.is_symlink()) {
        return Ok(());
    }
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    // An environment holds its own path, and a key is not to be copied.
    let stays = about.is_symlink() || name == ".env" || from.join("pyvenv.cfg").exists();
    if !is_taken && (stays || room_after(from, LARGEST_COPY).is_none()) {
        return link(from, to);
    }
    if about.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from).into_iter().flatten().flatten() {
            bring(&entry.path(), &to.join(entry.file_name()), store)?;
        }
    } else if about.is_file() {
        // A file that cannot be read is one that the application cannot need.
        let _ = fs::copy(from, to);
    }
    Ok(())
}

/// What is left of `room` after this file or folder, if it fits.
fn room_after(path: &Path, room: u64) -> Option<u64> {
    let about = path.symlink_metadata().ok()?;
    let room = room.checked_sub(about.len().max(SMALLEST_FILE))?;
    if !about.is_dir() {
        return Some(room);
    }
    fs::read_dir(path).ok()?.flatten().try_fold(room, |room, entry| room_after(&entry.path(), room))
}

#[cfg(unix)]
fn link(from: &Path, to: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(from, to)
}

#[cfg(windows)]
fn link(from: &Path, to: &Path) -> io::Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};
    if from.is_dir() { symlink_dir(from, to) } else { symlink_file(from, to) }
}
