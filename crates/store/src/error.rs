use std::path::{Path, PathBuf};
use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user named something that is not there, or cannot be used.
    #[error("{0}")]
    Reference(String),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: String },
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: String },
}

impl Error {
    pub fn writing<E: fmt::Display>(path: &Path) -> impl Fn(E) -> Error + use<'_, E> {
        move |cause| Error::Write { path: path.to_owned(), cause: cause.to_string() }
    }

    pub fn reading<E: fmt::Display>(path: &Path) -> impl Fn(E) -> Error + use<'_, E> {
        move |cause| Error::Read { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// `None` in place of "not found".
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl From<Error> for evalpipe_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Write { .. } => Self::Internal(error.to_string()),
            _ => Self::Input(error.to_string()),
        }
    }
}
