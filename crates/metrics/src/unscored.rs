//! The two ways in which a row goes without a score.

/// Why a row gets no score.
#[derive(Debug, PartialEq)]
pub(crate) enum Unscored {
    Skipped,
    Failed(String),
}

impl From<String> for Unscored {
    fn from(cause: String) -> Self {
        Unscored::Failed(cause)
    }
}
