//! The ways in which a paid call ends without a result.

use evalpipe_llm::{CallError, FaultKind, Halt};

/// How a paid call ends without a result.
pub enum Failure {
    /// The code that was called is at fault.
    Row(String),
    /// It raised an error which says that a service was out of reach.
    Disconnected(String),
    /// A model or an endpoint could not serve this row.
    Unavailable(String),
    Halt(Halt),
    /// The request waits in a batch, or this is a dry run.
    Deferred,
}

/// Why a row's work is not complete. It has no entry in the journal, so the next pass takes it up.
#[derive(Clone)]
pub enum Unfinished {
    Deferred,
    Halt(Halt),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Row(fault) if fault.kind == FaultKind::CutOff => Failure::Row(fault.message),
            CallError::Row(fault) => Failure::Unavailable(fault.message),
            CallError::Halt(halt) => Failure::Halt(halt),
            CallError::Deferred => Failure::Deferred,
        }
    }
}

/// All the values, or else why some are missing. A halt matters more than a deferral.
pub fn first_halt<T>(results: Vec<Result<T, Unfinished>>) -> Result<Vec<T>, Unfinished> {
    let halt = results.iter().find_map(|result| {
        result.as_ref().err().filter(|error| matches!(error, Unfinished::Halt(_)))
    });
    match halt {
        Some(halt) => Err(halt.clone()),
        None => results.into_iter().collect(),
    }
}
