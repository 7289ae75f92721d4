use std::{fmt, io};

use evalpipe_core::interface;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Data(#[from] DataError),
    /// Our own working files failed, which is no fault of the data.
    #[error("cannot use a working file in the store: {0}. Make room, or set EVALPIPE_STORE")]
    Io(#[from] io::Error),
}

/// A fault in the user's data, with its place and remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct DataError {
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

impl DataError {
    pub fn in_file(file: &str, message: impl Into<String>) -> Self {
        DataError { file: file.to_owned(), line: None, message: message.into() }
    }

    pub fn at(file: &str, line: u64, message: impl Into<String>) -> Self {
        DataError { line: Some(line), ..DataError::in_file(file, message) }
    }

    pub(crate) fn unreadable(file: &str, cause: impl fmt::Display) -> Self {
        DataError::in_file(file, format!("cannot be read: {cause}"))
    }

    pub(crate) fn damaged(file: &str, cause: impl fmt::Display) -> Self {
        let remedy = "The file is damaged or cut short; copy or export it again";
        DataError::unreadable(file, format!("{cause}. {remedy}"))
    }

    pub(crate) fn not_utf8(file: &str, line: u64) -> Self {
        let remedy = "Save the file with the UTF-8 encoding (in Excel: \"CSV UTF-8\")";
        DataError::at(file, line, format!("this is not UTF-8 text. {remedy}"))
    }

    pub(crate) fn row_too_large(file: &str, line: u64) -> Self {
        let limit = crate::MAX_ROW_BYTES >> 20;
        let remedy = "Look for a quote or bracket that is never closed";
        DataError::at(file, line, format!("the row is over the limit of {limit} MiB. {remedy}"))
    }
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, word) = (interface::shown_path(&self.file), interface::line_word(&self.file));
        match self.line {
            Some(line) => write!(f, "{file}, {word} {line}: {}", self.message),
            None => write!(f, "{file}: {}", self.message),
        }
    }
}

impl From<DataError> for evalpipe_core::Error {
    fn from(error: DataError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<Error> for evalpipe_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Data(error) => error.into(),
            Error::Io(cause) => cause.into(),
        }
    }
}
