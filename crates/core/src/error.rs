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
pub enum ExitCode {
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
    /// What `--json` calls this kind of error.
    pub fn code(&self) -> &'static str {
        match self {
            Error::Pipeline(_) => "invalid_pipeline",
            Error::Input(_) => "bad_input",
            Error::Unreachable(_) => "unreachable",
            Error::Internal(_) => "internal",
            Error::Stopped(_) => "stopped",
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        match self {
            Error::Pipeline(_) | Error::Input(_) => ExitCode::BadInput,
            Error::Unreachable(_) => ExitCode::Incomplete,
            Error::Internal(_) => ExitCode::Failure,
            Error::Stopped(_) => ExitCode::Interrupted,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::Interrupted => Error::Stopped(None),
            _ => Error::Internal(format!(
                "cannot use a working file in the store: {error}. Make room, or set EVALPIPE_STORE"
            )),
        }
    }
}
