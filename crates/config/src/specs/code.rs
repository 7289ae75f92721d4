//! The user's function or program, as a metric or a variant's step.

use std::time::Duration;

use evalpipe_core::{OptionError, Options};

#[derive(Clone, Debug)]
pub struct CodeSpec {
    pub program: Program,
    /// The deadline of one call.
    pub timeout: Duration,
    pub concurrency: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// `target` is `file.py:name` or `module:name`.
    Python { target: String, args: Options },
    /// A program and its arguments.
    Command(Vec<String>),
}

impl Program {
    pub(super) fn lower(
        python: Option<String>,
        args: Options,
        command: Vec<String>,
    ) -> Result<Program, OptionError> {
        let names_function = |target: &str| {
            target
                .rsplit_once(':')
                .is_some_and(|(source, name)| !source.is_empty() && !name.is_empty())
        };
        match python {
            Some(_) if !command.is_empty() => {
                Err(OptionError::at("command", "give `python` or `command`, not both"))
            }
            Some(target) if names_function(&target) => Ok(Program::Python { target, args }),
            Some(_) => {
                Err(OptionError::at("python", "name a function, as in `metrics.py:my_metric`"))
            }
            None if command.is_empty() => {
                Err(OptionError::at("command", "name a program, as in `[\"node\", \"lint.js\"]`"))
            }
            None if args.is_empty() => Ok(Program::Command(command)),
            None => Err(OptionError::at("args", "a `command` takes its arguments in its own list")),
        }
    }

    /// The key that names it in the pipeline.
    pub fn key(&self) -> &'static str {
        match self {
            Program::Python { .. } => "python",
            Program::Command(_) => "command",
        }
    }
}
