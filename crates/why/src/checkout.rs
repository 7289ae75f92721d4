//! Temporary copies of a project, in which its old versions run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::repository::Repository;

/// Each version gets its own copy of a file or folder that git lacks, up to this size.
const LARGEST_OWN_COPY: u64 = 32 << 20;
/// Larger ones are copied once for all versions. A link would let old code write to the user's.
const LARGEST_SHARED_COPY: u64 = 2 << 30;
/// Each file counts for at least this much, which bounds their number too.
const SMALLEST_FILE: u64 = 16 << 10;
const LEFT_OUT: [&str; 3] = ["__pycache__", ".evalpipe", ".git"];

/// A copy of a project's folder, outside it. It is removed when this is dropped.
pub(crate) struct Checkout {
    pub root: PathBuf,
    /// The files and folders that were too large to copy.
    pub too_large: Vec<PathBuf>,
    folder: TempDir,
}

/// What all the checkouts of one search have in common.
pub(crate) struct Shared {
    /// The store's folder, which none gets.
    store: PathBuf,
    large_files: TempDir,
}

impl Shared {
    pub fn new(store: &Path) -> io::Result<Shared> {
        Ok(Shared { store: store.canonicalize()?, large_files: private_folder()? })
    }

    fn leaves_out(&self, path: &Path) -> bool {
        path == self.store || LEFT_OUT.iter().any(|name| path.ends_with(name))
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.leaves_out(from) {
            return Ok(());
        }
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        if is_linked(from) {
            return link(from, to);
        }
        if from.is_dir() {
            fs::create_dir_all(to)?;
            for entry in fs::read_dir(from).into_iter().flatten().flatten() {
                self.copy(&entry.path(), &to.join(entry.file_name()))?;
            }
        // A file that cannot be read is one that the application cannot need.
        } else if from.is_file() && fs::File::open(from).is_ok() {
            fs::copy(from, to)?;
        }
        Ok(())
    }
}

impl Checkout {
    /// The commit's files, and beside them those that git does not track, as they are today.
    pub fn of_commit(repository: &Repository, hash: &str, shared: &Shared) -> io::Result<Checkout> {
        let mut checkout = Checkout::empty(&repository.root)?;
        if !repository.write_tree(hash, &checkout.folder.path().join("index"), &checkout.root) {
            return Err(io::Error::other("git cannot check it out"));
        }
        for name in repository.untracked() {
            checkout.bring(&repository.root.join(&name), Path::new(&name), shared)?;
        }
        Ok(checkout)
    }

    /// A folder that is in no repository, as it is today.
    pub fn of_folder(folder: &Path, shared: &Shared) -> io::Result<Checkout> {
        let mut checkout = Checkout::empty(folder)?;
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            checkout.bring(&folder.join(&name), Path::new(&name), shared)?;
        }
        Ok(checkout)
    }

    fn empty(original: &Path) -> io::Result<Checkout> {
        let folder = private_folder()?;
        let root =
            folder.path().canonicalize()?.join(original.file_name().unwrap_or("project".as_ref()));
        fs::create_dir(&root)?;
        Ok(Checkout { root, too_large: Vec::new(), folder })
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

    /// Puts a file or folder into the copy under `name`, unless the commit has its own.
    fn bring(&mut self, from: &Path, name: &Path, shared: &Shared) -> io::Result<()> {
        let to = &self.root.join(name);
        if shared.leaves_out(from) || from.symlink_metadata().is_err() {
            return Ok(());
        }
        // A submodule is an empty folder here. Any other stays.
        let _ = fs::remove_dir(to);
        if let Ok(own) = to.symlink_metadata() {
            if own.is_dir() && !from.is_symlink() {
                for entry in fs::read_dir(from).into_iter().flatten().flatten() {
                    self.bring(&entry.path(), &name.join(entry.file_name()), shared)?;
                }
            }
            return Ok(());
        }
        if room_after(from, LARGEST_OWN_COPY).is_some() {
            return shared.copy(from, to);
        }
        let copy = &shared.large_files.path().join(name);
        if !copy.exists() {
            if room_after(from, LARGEST_SHARED_COPY).is_none() {
                self.too_large.push(name.to_owned());
                return Ok(());
            }
            shared.copy(from, copy)?;
        }
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        link(copy, to)
    }
}

fn private_folder() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("evalpipe-why-").tempdir()
}

/// A key is not to be copied. Installed packages and caches hold their own paths, and nobody's work.
fn is_linked(path: &Path) -> bool {
    path.is_symlink()
        || [".env", "node_modules"].iter().any(|name| path.ends_with(name))
        || ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|mark| path.join(mark).exists())
}

/// What is left of `room` after this file or folder, if it fits.
fn room_after(path: &Path, room: u64) -> Option<u64> {
    let about = path.symlink_metadata().ok()?;
    let room = room.checked_sub(about.len().max(SMALLEST_FILE))?;
    if !about.is_dir() || is_linked(path) {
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
