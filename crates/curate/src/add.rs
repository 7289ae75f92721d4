//! Choosing the writer for a destination: a file, or a dataset on the tracking server.

use std::path::Path;

use evalpipe_core::{Error, Result};

use crate::{Added, Case, Destination, file, mlflow};

impl Destination<'_> {
    /// Adds the cases that the dataset lacks. Needs a multi-threaded runtime.
    pub async fn add(&self, cases: &[Case]) -> Result<Added> {
        match evalpipe_sources::mlflow_dataset(self.name) {
            Some(name) => mlflow::add(self, name, cases).await,
            None => tokio::task::block_in_place(|| self.add_to_file(cases)),
        }
    }

    /// As [`Destination::add`] for a file. It blocks, and the file changes whole or not at all.
    pub fn add_to_file(&self, cases: &[Case]) -> Result<Added> {
        if evalpipe_sources::is_remote(self.name) || self.name == "-" {
            let name = self.env.redact(self.name);
            return Err(Error::Input(format!(
                "rows cannot be added to {name}. Name a file on this machine, or `mlflow:NAME`"
            )));
        }
        file::add(self, Path::new(self.name), cases)
    }
}
