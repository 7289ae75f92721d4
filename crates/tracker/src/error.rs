pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Credentials or configuration: trying again will not help until the user changes something.
    #[error("{0}")]
    Refused(String),
    /// The server has no such run, prompt, file or route.
    #[error("{0}")]
    NotFound(String),
    /// The server is down, overloaded or out of reach. Trying later may work.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Store(#[from] evalpipe_store::Error),
}

impl Error {
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Error::Unreachable(_))
    }
}

/// `None` in place of "not found".
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl From<Error> for evalpipe_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) => error.into(),
            _ if error.is_unreachable() => Self::Unreachable(error.to_string()),
            _ => Self::Input(error.to_string()),
        }
    }
}
