//! Why a command could not do its work, and how any command ends.

use crate::Problems;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Mistakes in the pipeline, each with its place.
    #[error(transparent)]
    Pipeline(#[from] Problems),
    /// A bad command, data or credentials.
    #[error("{0}")]
    Input(String),
    /// A server that the command needs did not answer.
    #[error("{0}")]
    Unreachable(String),
    /// evalpipe itself failed, or could not write its files.
    #[error("{0}")]
    Internal(String),
    /// With the id of the run to resume, if one had begun.
    #[error("stopped before the end")]
    Stopped(Option<String>),
}

/// The exit codes of `docs/commands.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    Success = 0,
    GateFailed = 1,
    BadInput = 2,
    Incomplete = 3,
    NotTracked = 4,
    Failure = 70,
    Interrupted = 130,
    Terminated = 143,
}

impl Error {
    pub fn ending(&self) -> Ending {
        match self {
            Error::Pipeline(_) | Error::Input(_) => Ending::BadInput,
            Error::Unreachable(_) => Ending::Incomplete,
            Error::Internal(_) => Ending::Failure,
            Error::Stopped(_) => Ending::Interrupted,
        }
    }
}

impl From<evalpipe_ingest::DataError> for Error {
    fn from(error: evalpipe_ingest::DataError) -> Self {
        Error::Input(error.to_string())
    }
}

impl From<evalpipe_ingest::Error> for Error {
    fn from(error: evalpipe_ingest::Error) -> Self {
        match error {
            evalpipe_ingest::Error::Data(error) => error.into(),
            evalpipe_ingest::Error::Io(cause)
                if cause.kind() == std::io::ErrorKind::Interrupted =>
            {
                Error::Stopped(None)
            }
            evalpipe_ingest::Error::Io(_) => Error::Internal(error.to_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        evalpipe_ingest::Error::Io(error).into()
    }
}

impl From<evalpipe_store::Error> for Error {
    fn from(error: evalpipe_store::Error) -> Self {
        match error {
            evalpipe_store::Error::Write { .. } => Error::Internal(error.to_string()),
            _ => Error::Input(error.to_string()),
        }
    }
}
