//! The three ways in which a call ends without a reply.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    /// Costs this row only.
    #[error(transparent)]
    Row(#[from] RowFault),
    /// Stops the run. Every later call to the same endpoint ends with it too.
    #[error(transparent)]
    Halt(#[from] Halt),
    /// Nothing was sent: the request waits in a batch, or this is a dry run.
    #[error("the request has not been answered yet")]
    Deferred,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct RowFault {
    pub message: String,
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// The provider's content filter blocked the request or the reply.
    Filtered {
        severities: Severities,
    },
    /// The model declined to answer.
    Refused,
    /// The request does not fit the model.
    TooLong,
    /// The reply did not end, whatever room it was given.
    CutOff,
    /// Every attempt failed.
    Exhausted,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Halt {
    pub message: String,
    pub kind: HaltKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaltKind {
    Credentials,
    UnknownModel,
    Quota,
    EndpointDown,
    Budget,
}

/// Severities of harm from 0 to 7. `None` where the service said nothing, which is not "safe".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Severities {
    pub hate: Option<u8>,
    pub violence: Option<u8>,
    pub self_harm: Option<u8>,
    pub sexual: Option<u8>,
}

impl RowFault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        RowFault { message: message.into(), kind }
    }
}

impl Halt {
    /// Whether the user must mend the set-up, as opposed to waiting for a service or a budget.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, HaltKind::Credentials | HaltKind::UnknownModel)
    }
}

impl From<Halt> for evalpipe_core::Error {
    fn from(halt: Halt) -> Self {
        if halt.is_refusal() { Self::Input(halt.message) } else { Self::Unreachable(halt.message) }
    }
}
