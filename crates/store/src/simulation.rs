//! What an unfinished simulation has paid for, and which datasets simulations wrote.

use std::fs;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use evalpipe_core::{StableHash, digest};

use crate::error::if_present;
use crate::files::{replace_file, write_json};
use crate::{Error, Journal, Result, Store, new_id};

const UNFINISHED: &str = "simulations";
const WRITTEN: &str = "simulations/written";

/// A simulation's folder, held by the process that is working on it. It lasts until the simulation
/// is finished.
pub struct Simulation {
    pub id: String,
    pub journal: Journal,
    folder: PathBuf,
    lock: File,
}

impl Store {
    /// The ids of the unfinished simulations of a `subject`, oldest first.
    pub fn unfinished_simulations(&self, subject: &str) -> Result<Vec<String>> {
        Ok(self.simulations(subject)?.into_iter().map(|(id, _)| id).collect())
    }

    /// Continues the simulation with this id, or starts a new one.
    pub fn simulation(&self, subject: &str, id: Option<&str>) -> Result<Simulation> {
        let known = self.simulations(subject)?.into_iter().find(|(found, _)| Some(&**found) == id);
        let (id, folder) = match known {
            Some(known) => known,
            None => {
                let (id, now) = (new_id(), jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%6f"));
                let name = format!("{UNFINISHED}/{}-{now}-{id}", digest(subject.as_bytes()));
                (id, self.folder(&name)?)
            }
        };
        let lock = lock(&folder)?.ok_or_else(|| {
            Error::Reference(format!("simulation {id} is still running in another process"))
        })?;
        Ok(Simulation { journal: Journal::open(&folder.join("journal.db"))?, id, folder, lock })
    }

    /// Removes a finished simulation's folder, and those of the older ones that it supersedes.
    pub fn finish_simulation(&self, subject: &str, simulation: Simulation) -> Result<()> {
        let Simulation { folder: newest, journal, lock: held, .. } = simulation;
        drop((journal, held));
        for (_, folder) in self.simulations(subject)? {
            if folder <= newest && lock(&folder).is_ok_and(|free| free.is_some()) {
                // A leftover costs only space.
                let _ = fs::remove_dir_all(folder);
            }
        }
        Ok(())
    }

    /// Copies a simulated dataset to `path`, and notes what gave its replies.
    pub fn write_simulated(
        &self,
        path: &Path,
        mut dataset: File,
        application: &Application,
    ) -> Result<()> {
        let note = dataset.rewind().and_then(|()| self.note_on(&dataset));
        self.folder(WRITTEN)?;
        write_json(&note.map_err(Error::writing(path))?, application)?;
        replace_file(path, |file| dataset.rewind().and_then(|()| io::copy(&mut dataset, file)))
    }

    /// What gave the replies in this file, if a simulation wrote it here.
    pub fn simulated_application(&self, file: &Path) -> Option<Application> {
        let note = self.note_on(&File::open(file).ok()?).ok()?;
        serde_json::from_slice(&fs::read(note).ok()?).ok()
    }

    /// Whether a file is just as a simulation wrote it, so that replacing it loses nobody's work.
    pub fn is_simulated(&self, file: &Path) -> bool {
        File::open(file).and_then(|file| self.note_on(&file)).is_ok_and(|note| note.exists())
    }

    fn note_on(&self, dataset: &File) -> io::Result<PathBuf> {
        Ok(self.root().join(WRITTEN).join(StableHash::of_reader(dataset)?.hex(16)))
    }

    fn simulations(&self, subject: &str) -> Result<Vec<(String, PathBuf)>> {
        let (parent, prefix) = (self.root().join(UNFINISHED), digest(subject.as_bytes()));
        let entries = if_present(fs::read_dir(&parent)).map_err(Error::reading(&parent))?;
        let entries = entries.into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name();
            let (_, id) = name.to_str()?.strip_prefix(&prefix)?.rsplit_once('-')?;
            Some((id.to_owned(), entry.path()))
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.1.cmp(&b.1));
        Ok(entries)
    }
}

/// The variants that a simulation talked to, as digests of their tables and files.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Application {
    tables: String,
    files: Vec<(PathBuf, String)>,
}

impl Application {
    /// `folder` is the pipeline's, to which the files' paths are kept relative.
    pub fn new(
        tables: &impl serde::Serialize,
        folder: &Path,
        files: impl IntoIterator<Item = PathBuf>,
    ) -> Application {
        let folder = Path::new(".").join(folder).canonicalize().unwrap_or_default();
        let read = |file: PathBuf| {
            let file = file.canonicalize().ok()?;
            Some((
                file.strip_prefix(&folder).unwrap_or(&file).to_owned(),
                digest(&fs::read(&file).ok()?),
            ))
        };
        Application {
            tables: digest(serde_json::json!(tables).to_string().as_bytes()),
            files: files.into_iter().filter_map(read).collect(),
        }
    }

    /// A file that is gone tells nothing: the chats may be scored where the application is not.
    pub fn has_changed(&self, tables: &impl serde::Serialize, folder: &Path) -> bool {
        let now =
            Application::new(tables, folder, self.files.iter().map(|(file, _)| folder.join(file)));
        now.tables != self.tables || now.files.iter().any(|file| !self.files.contains(file))
    }
}

/// `None` while another process holds it.
fn lock(folder: &Path) -> Result<Option<File>> {
    let path = folder.join("lock");
    let file = File::create(&path).map_err(Error::writing(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(cause)) => Err(Error::writing(&path)(cause)),
    }
}
