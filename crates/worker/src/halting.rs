//! When one function, program or endpoint is called no more.

use std::sync::{Arc, OnceLock};

use evalpipe_llm::Halt;

use crate::Failure;

/// It halts by itself when it is found to be down, and with all others when the executor stops.
pub struct Halting {
    alone: OnceLock<Halt>,
    together: Arc<OnceLock<Halt>>,
}

impl Halting {
    pub fn new(together: Arc<OnceLock<Halt>>) -> Halting {
        Halting { alone: OnceLock::new(), together }
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.alone
            .get()
            .or(self.together.get())
            .cloned()
            .map_or(Ok(()), |halt| Err(Failure::Halt(halt)))
    }

    /// Rows that have not been sent yet end with this.
    pub fn halt(&self, halt: Halt) -> Failure {
        Failure::Halt(self.alone.get_or_init(|| halt).clone())
    }
}
